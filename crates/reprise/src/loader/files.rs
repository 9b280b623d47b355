//! From a model's name to its files: on this machine, in Ollama's store, downloaded, or quantised.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use reprise_formats::{Checkpoint, SuppressedTokens, Task, is_model, own_mmproj};
use reprise_hub::{
    Admit, Error as HubError, Found, Hub, OllamaStore, Query, Slot, Store, files_of, identity,
};
use reprise_models::Body;
use reprise_quantize::{Error as QuantizeError, Scheme, VERSION, quantize};

use super::admission::Admission;
use super::draft_head::HeadFiles;
use super::fit::WeightSize;
use super::name::Name;
use super::new_file::NewFile;
use super::progress::downloading;
use super::{Activity, Cancel, Cancellable, Progress};
use crate::vision;
use crate::{Error, Result};

/// What the files are wanted for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The weights must fit in memory.
    Load,
    Keep,
    /// Any file with the tokenizer will do.
    Text,
}

/// A model, or what it is to be made from.
pub(super) enum Located {
    Ready(PathBuf),
    /// A quantised file in the store, whose source is at hand.
    Kept {
        file: PathBuf,
        source: PathBuf,
        slot: Slot,
    },
    Source(PathBuf, Scheme),
}

impl Located {
    /// The model, or its source if it is yet to be made.
    pub fn path(&self) -> &Path {
        let (Self::Ready(path) | Self::Kept { file: path, .. } | Self::Source(path, _)) = self;
        path
    }

    /// The source, or the model if that is all there is.
    pub fn source(&self) -> &Path {
        let (Self::Ready(path) | Self::Kept { source: path, .. } | Self::Source(path, _)) = self;
        path
    }
}

pub struct Files<'a> {
    pub name: Name,
    pub progress: Box<dyn FnMut(Progress<'_>) + 'a>,
    pub cancel: Cancel,
    pub encoder: vision::Source,
    /// Whether a missing vision encoder is fetched. By default it comes only with the model itself.
    pub wants_encoder: Option<bool>,
    /// What kept the model from getting its vision encoder. It goes on from "this model".
    pub encoder_problem: Option<String>,
    pub draft_head: HeadFiles,
    /// Whether the device can leave experts on disk.
    pub can_stream: bool,
}

impl Files<'_> {
    pub fn new(model: &Path) -> Self {
        Self {
            name: Name(model.into()),
            progress: Box::new(|_| ()),
            cancel: Cancel::default(),
            encoder: vision::Source::default(),
            wants_encoder: None,
            encoder_problem: None,
            draft_head: HeadFiles::default(),
            can_stream: false,
        }
    }

    /// The folder or file with the model's tokenizer. Nothing is quantised for it.
    pub fn text(&mut self) -> Result<PathBuf> {
        Ok(self.locate(Purpose::Text)?.path().into())
    }

    /// The model's folder or file.
    pub fn model(&mut self, purpose: Purpose, threads: usize) -> Result<PathBuf> {
        let (source, scheme) = match self.locate(purpose)? {
            Located::Ready(path) => return Ok(path),
            Located::Kept { file, source, slot } => {
                self.keep_encoder(&slot, &file, &source, false, threads)?;
                return Ok(file);
            }
            Located::Source(path, scheme) => (path, scheme),
        };
        if purpose == Purpose::Load {
            let weights =
                WeightSize::of(&Checkpoint::open(&source).map_err(Error::model)?, self.can_stream);
            weights.check(&self.name, Some(scheme))?;
        }
        let slot = self.slot(scheme)?;
        let claim = slot.claim(&self.cancel.0).map_err(Error::hub)?;
        let path = kept_file(&slot, &source);
        // Another process may have made it while this one waited.
        if !path.exists() {
            let failed = |cause| Error::hub(HubError::in_home(&path)(cause));
            let mut out = NewFile::create(&path).map_err(failed)?;
            self.quantize(&source, scheme, threads, &mut out, failed)?;
            out.finish().map_err(failed)?;
        }
        claim.keep_only(&[&path, &own_mmproj(&path)]);
        self.keep_encoder(&slot, &path, &source, true, threads)?;
        Ok(path)
    }

    /// Ollama's store comes after all else that is on this machine, and before the network.
    pub(super) fn locate(&mut self, purpose: Purpose) -> Result<Located> {
        self.cancel.check()?;
        let mut hub = Hub::from_env();
        hub.cancel = self.cancel.0.clone();
        if self.name.0.exists() {
            return self.locate_own(&hub, purpose);
        }
        let (ollama, typed) = (OllamaStore::from_env(), self.name.to_string());
        if let Some(manifest) = ollama.find(&typed)
            && !self.is_at_hand(&hub)
        {
            return Ok(Located::Ready(manifest));
        }
        if let Some((source, scheme)) = self.name.split() {
            refuse_quantising_manifest(Path::new(source), scheme)?;
        }
        let located = self.locate_own(&hub, purpose);
        // What could be neither a path nor a hub id may have been meant for Ollama.
        if located.is_err() && !typed.contains(['/', '\\']) && !self.is_at_hand(&hub) {
            if let Some((source, scheme)) = self.name.split().filter(|it| it.0.contains(':'))
                && let Some(manifest) = ollama.find(source)
            {
                refuse_quantising_manifest(&manifest, scheme)?;
            }
            if let tags @ [_, ..] = &ollama.other_tags(&typed)[..] {
                let tags = tags.join(" or ");
                let problem = format!("Ollama's store has no {typed}; did you mean {tags}?");
                return Err(Error::Model(problem.into()));
            }
        }
        located
    }

    /// Whether the name leads to a local source, a download or a quantised file.
    fn is_at_hand(&self, hub: &Hub) -> bool {
        let mut name = Name(self.name.0.clone());
        let is_quantised = |(source, scheme): (&str, Scheme)| {
            Store::from_env()
                .is_ok_and(|it| it.slot(source, scheme.name()).any_file(VERSION).is_some())
        };
        let is_found = |query| hub.at_hand(Query { is_model: &is_model, ..query }).is_some();
        name.read_address(hub).is_ok()
            && (name.query().is_some_and(is_found) || name.split().is_some_and(is_quantised))
    }

    fn locate_own(&mut self, hub: &Hub, purpose: Purpose) -> Result<Located> {
        let is_new = !self.is_at_hand(hub);
        let located = self.locate_language_model(hub, purpose)?;
        if purpose != Purpose::Text {
            self.fetch_encoder(hub, located.source(), is_new)?;
            self.fetch_draft_head(hub, located.source(), is_new)?;
        }
        Ok(located)
    }

    /// Looks on this machine first, so that what was quantised once needs neither network nor source.
    fn locate_language_model(&mut self, hub: &Hub, purpose: Purpose) -> Result<Located> {
        self.name.read_address(hub)?;
        self.name.check()?;
        let Some(query) = self.name.query() else { return Ok(Located::Ready(self.name.0.clone())) };
        let scheme = self.name.split().map(|(_, scheme)| scheme);
        let admit: Admit<'_> = &|offer, others, remote| {
            Ok(Admission { name: &self.name, purpose, can_stream: self.can_stream, remote }
                .admit(offer, others)?)
        };
        let query =
            Query { text_only: purpose == Purpose::Text, is_model: &is_model, admit, ..query };

        if let Some(slot) = scheme.and_then(|scheme| self.slot(scheme).ok())
            && !hub.may_lack_pooling(query)
        {
            let stored = match hub.at_hand(query) {
                Some(Found { is_source: false, .. }) => None,
                Some(Found { path, .. }) if has_weights(&path) => {
                    Some(Located::Kept { file: kept_file(&slot, &path), source: path, slot })
                }
                _ => slot.any_file(VERSION).map(Located::Ready),
            };
            if let Some(located) = stored.filter(|it| it.path().exists()) {
                return Ok(located);
            }
        }
        let found = hub.resolve(query, &mut downloading(&mut self.progress));
        let Found { path, is_source } = found.map_err(Error::hub)?;
        if hub.may_lack_pooling(query) && is_embedding_encoder(&path) {
            let problem = format!(
                "the cache has {} without the files that say how it pools, such as modules.json, so its \
                 vectors could be wrong; load it once where the hub can be reached",
                self.name.without_suffix()
            );
            return Err(Error::Model(problem.into()));
        }
        Ok(match scheme {
            Some(scheme) if is_source => Located::Source(path, scheme),
            _ => Located::Ready(path),
        })
    }

    fn slot(&self, scheme: Scheme) -> Result<Slot> {
        Ok(Store::from_env().map_err(Error::hub)?.slot(&self.name.without_suffix(), scheme.name()))
    }

    pub(super) fn quantize(
        &mut self,
        source: &Path,
        scheme: Scheme,
        threads: usize,
        out: &mut NewFile,
        failed: impl Fn(io::Error) -> Error,
    ) -> Result<()> {
        Body::check(&Checkpoint::open(source).map_err(Error::model)?).map_err(Error::model)?;
        let name = self.name.to_string();
        self.write(&name, out, failed, |out, progress| {
            quantize(source, scheme, out, threads, progress)
        })
    }

    /// Lets `quantize` fill `out`, with progress under this name, until it is done or cancelled.
    pub(super) fn write(
        &mut self,
        file: &str,
        out: &mut NewFile,
        failed: impl Fn(io::Error) -> Error,
        quantize: impl FnOnce(&mut dyn Write, &mut dyn FnMut(u64, u64)) -> Result<(), QuantizeError>,
    ) -> Result<()> {
        let mut writer = Cancellable { inner: &mut out.file, cancel: &self.cancel };
        let result = quantize(&mut writer, &mut |done, total| {
            (self.progress)(Progress { activity: Activity::Quantizing, file, done, total });
        });
        self.cancel.check()?;
        result.map_err(|error| match error {
            QuantizeError::Write(cause) => failed(cause),
            other => Error::model(other),
        })
    }
}

/// The new file would have neither the model's parameters nor its system text.
fn refuse_quantising_manifest(source: &Path, scheme: Scheme) -> Result<()> {
    let Some(weights) = Checkpoint::weights_of_manifest(source).map_err(Error::model)? else {
        return Ok(());
    };
    let problem = format!(
        "a quantised copy of Ollama's model would lack its Modelfile; to quantise the weights alone, write {}:{}",
        weights.display(),
        scheme.name()
    );
    Err(Error::Model(problem.into()))
}

/// Where the quantised form of `source` belongs. The first release left out the suppressed tokens, so a model that has
/// any gets another name, and is quantised again while its source is at hand. All other files stay valid.
fn kept_file(slot: &Slot, source: &Path) -> PathBuf {
    let mark = if SuppressedTokens::are_listed_in(source) { "-suppressing" } else { "" };
    slot.file(VERSION, &(identity(source) + mark))
}

/// Such a model opens without the files of sentence-transformers, and then takes the mean.
fn is_embedding_encoder(path: &Path) -> bool {
    Checkpoint::open(path).is_ok_and(|Checkpoint { config, pooler, .. }| {
        config.encoder.is_some() && pooler.is_some_and(|pooler| pooler.task == Task::Embed)
    })
}

/// A folder may have lost its weights to make room, and kept its small files.
fn has_weights(source: &Path) -> bool {
    let is_small = |file: &Path| file.extension().is_some_and(|it| it == "json" || it == "jinja");
    let is_own = |file: &Path| !source.is_dir() || file.parent() == Some(source);
    files_of(source).iter().any(|file| !is_small(file) && is_own(file) && file.exists())
}
