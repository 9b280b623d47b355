//! A vision encoder's files: downloaded after the model, and quantised with it.
//!
//! Whatever goes wrong here costs only the pictures. [`Files::encoder_problem`] keeps the reason for when one comes.

use std::cell::OnceCell;
use std::io;
use std::path::Path;

use reprise_formats::export::MmprojExport;
use reprise_formats::{Checkpoint, Remote, Vision, is_model, mmproj_candidates, own_mmproj};
use reprise_hub::{EncoderQuery, Error as HubError, Hub, Query, Slot, identity};
use reprise_models::VisionEncoder;
use reprise_quantize::quantize_mmproj;

use super::admission::refusal_of_file;
use super::files::Files;
use super::new_file::NewFile;
use super::preview::Weightless;
use super::progress::downloading;
use crate::vision::Source;
use crate::{Error, Result};

impl Files<'_> {
    /// Downloads the encoder of the model at `path`, if that came from the hub. A model that was in the cache starts
    /// without the network, unless its encoder is asked for.
    pub(super) fn fetch_encoder(&mut self, hub: &Hub, path: &Path, is_new: bool) -> Result<()> {
        let (Source::Found, Some(query)) = (&self.encoder, self.name.query()) else {
            return Ok(());
        };
        let model = OnceCell::new();
        let model = || model.get_or_init(|| Checkpoint::open(path)).as_ref().ok();
        // Whether a listed file is of use is for its header to say, unless the model itself is of none.
        let may_see =
            &|is_listed| if is_listed { model().is_some() } else { Vision::may_exist(path) };
        let refusal = &|file: &Path, remote: Remote<'_>| {
            let model = model()?;
            let vision = Vision::preview(path, model, file, remote).map_err(Error::model);
            let error = match model.pooler {
                Some(_) => Error::Model("an embedder or a reranker takes no pictures".into()),
                None => vision.and_then(|vision| check(&vision)).err()?,
            };
            Some(refusal_of_file(error, file))
        };
        // A folder's encoder is among its weights, and lacks only some settings.
        let is_wanted = self.wants_encoder.unwrap_or(is_new) || is_new && path.is_dir();
        let encoder = EncoderQuery { mmprojs: &mmproj_candidates, is_wanted, may_see, refusal };
        let query = Query { is_model: &is_model, ..query };
        let refusal = hub.resolve_encoder(query, encoder, &mut downloading(&mut self.progress));
        self.cancel.check()?;
        self.encoder_problem = match refusal {
            Ok(refusal) => refusal.map(|refusal| format!("reads only text, since {refusal}")),
            Err(_) if !is_wanted => {
                Some(format!("lacks its vision encoder; run `reprise pull {}`", self.name))
            }
            Err(error) => {
                let name = &self.name;
                let problem = format!(
                    "lacks its vision encoder until `reprise pull {name}` can download it: {error}"
                );
                tracing::warn!("{name} {problem}");
                Some(problem)
            }
        };
        Ok(())
    }

    /// Gives the kept `model` in `slot` the encoder of its `source`, unless it has that already. One that was kept
    /// without an encoder stays so until that is asked for.
    pub(super) fn keep_encoder(
        &mut self,
        slot: &Slot,
        model: &Path,
        source: &Path,
        is_new: bool,
        threads: usize,
    ) -> Result<()> {
        let (path, beside) = (own_mmproj(model), Vision::files_beside(source));
        let may_change = self.wants_encoder == Some(true) || path.exists();
        // An encoder within a GGUF file is looked for only once, since that takes a reading of its header.
        let is_due = is_new || may_change && !beside.is_empty();
        if !is_due || !matches!(self.encoder, Source::Found) {
            return Ok(());
        }
        let origin = String::from_iter(beside.iter().map(|file| identity(file)));
        let is_current = || path.exists() && slot.encoder_origin().as_ref() == Some(&origin);
        if is_current() {
            return Ok(());
        }
        let encoder = match self.open_encoder(source) {
            Ok(Some(encoder)) => encoder,
            Ok(None) => return Ok(()),
            Err(error) => {
                if path.exists() {
                    tracing::warn!("{} keeps its earlier vision encoder: {error}", self.name);
                }
                self.encoder_problem
                    .get_or_insert(format!("cannot use its vision encoder: {error}"));
                return Ok(());
            }
        };
        let written = slot.claim(&self.cancel.0).map_err(Error::hub).and_then(|claim| {
            // Another process may have made it while this one waited.
            if is_current() {
                return Ok(());
            }
            let failed = |cause| Error::hub(HubError::in_home(&path)(cause));
            let mut out = NewFile::create(&path).map_err(failed)?;
            self.quantize_encoder(&encoder, threads, &mut out, failed)?;
            out.finish().map_err(failed)?;
            claim.set_encoder_origin(&origin).map_err(Error::hub)
        });
        self.cancel.check()?;
        if let Err(error) = written {
            let problem = format!("could not have its vision encoder quantised: {error}");
            tracing::warn!("{} {problem}", self.name);
            self.encoder_problem = Some(problem);
        }
        Ok(())
    }

    /// The encoder that the model at `source` would load with.
    pub(super) fn open_encoder(&self, source: &Path) -> Result<Option<MmprojExport>> {
        let named = match &self.encoder {
            Source::Off => return Ok(None),
            Source::Found => None,
            Source::Named(file) => Some(file.as_path()),
        };
        let model = Checkpoint::open(source).map_err(Error::model)?;
        let Some(vision) = Vision::open(source, &model, named).map_err(Error::model)? else {
            return Ok(None);
        };
        check(&vision)?;
        MmprojExport::new(vision, &model).map(Some).map_err(Error::model)
    }

    pub(super) fn quantize_encoder(
        &mut self,
        encoder: &MmprojExport,
        threads: usize,
        out: &mut NewFile,
        failed: impl Fn(io::Error) -> Error,
    ) -> Result<()> {
        let name = format!("the vision encoder of {}", self.name);
        self.write(&name, out, failed, |out, progress| {
            quantize_mmproj(encoder, out, threads, progress)
        })
    }
}

/// Makes the checks that would otherwise wait for the first picture, such as those of the tensors' shapes.
fn check(vision: &Vision) -> Result<()> {
    VisionEncoder::load(vision, &mut Weightless::default()).map(drop).map_err(Error::model)
}
