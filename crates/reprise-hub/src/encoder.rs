//! The files that let a model see: its mmproj file, or its image processor's settings.
//!
//! They come after the model and from its own commit. So a model works without them, and one that was downloaded
//! without them gains them and stays the same model.

use std::path::Path;

use crate::cache::{RepoCache, Snapshot};
use crate::gguf::Gguf;
use crate::listing::Names;
use crate::model_id::ModelId;
use crate::query::Target;
use crate::{Error, Hub, Progress, Query, Remote};

/// Where transformers 4 and 5 keep the image processor's settings. They are no part of a model's
/// [`identity`](crate::identity), which must stay what it was before they were fetched.
pub(crate) const PROCESSOR: [&str; 2] = ["preprocessor_config.json", "processor_config.json"];

/// Gives those of a repository's files that could be the vision encoder of one of its GGUF models, best first.
pub type Mmprojs<'a> = &'a dyn Fn(&str, &[&str]) -> Vec<String>;

/// Looks at a file's header, and says why it is not worth its download, if so.
pub type Refusal<'a> = &'a dyn Fn(&Path, Remote<'_>) -> Option<String>;

/// What the caller knows about vision encoders.
#[derive(Clone, Copy)]
pub struct EncoderQuery<'a> {
    /// Picks mmproj files by their names.
    pub mmprojs: Mmprojs<'a>,
    /// Whether the hub may be asked. If not, what the cache lacks is [`Error::Offline`].
    pub is_wanted: bool,
    /// Whether the model is worth a request. It is told whether its repository is known to have an mmproj file for it.
    pub may_see: &'a dyn Fn(bool) -> bool,
    /// Says why an mmproj file is not worth its download, if so.
    pub refusal: Refusal<'a>,
}

/// A model that is whole in the cache.
pub(crate) struct CachedModel<'a> {
    pub id: ModelId<'a>,
    pub snapshot: &'a Snapshot<'a>,
    /// Its folder or first file in the repository.
    pub name: String,
    pub is_folder: bool,
    pub mmprojs: Mmprojs<'a>,
}

impl Hub {
    /// Downloads what the cached model of `query` needs for pictures. It makes no request if the cache has that, or
    /// knows that there is nothing to get. Says why the repository's mmproj file was left, if it was.
    pub fn resolve_encoder(
        &self,
        query: Query<'_>,
        encoder: EncoderQuery<'_>,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Option<String>, Error> {
        self.with_cached_model(query, encoder.mmprojs, |model| {
            self.complete_encoder(query, model, encoder, progress)
        })
    }

    /// Has `complete` look at the model of `query`, if that is whole in the cache. `mmprojs` picks its companions.
    pub(crate) fn with_cached_model(
        &self,
        query: Query<'_>,
        mmprojs: Mmprojs<'_>,
        complete: impl FnOnce(&CachedModel<'_>) -> Result<Option<String>, Error>,
    ) -> Result<Option<String>, Error> {
        let Ok(Target::Repository(id)) = query.target() else { return Ok(None) };
        let cache = RepoCache::new(&self.cache, id);
        let (Ok(cached), Some(snapshot)) = (self.cached(query, id), cache.at(id.revision)) else {
            return Ok(None);
        };
        let path = &cached.found.path;
        let Some(name) = snapshot.name_of(path) else { return Ok(None) };
        complete(&CachedModel { id, snapshot: &snapshot, name, is_folder: path.is_dir(), mmprojs })
    }

    fn complete_encoder(
        &self,
        query: Query<'_>,
        model: &CachedModel<'_>,
        encoder: EncoderQuery<'_>,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Option<String>, Error> {
        let CachedModel { id, snapshot, .. } = *model;
        let (missing, is_listed) = match snapshot.listing().map(|listing| listing.names()) {
            Some(names) if model.files(&names).is_empty() => return Ok(model.passed_over(&names)),
            Some(names) => (model.missing(&names), !model.is_folder),
            None => {
                let is_missing = model.files(&snapshot.known_names(None)).is_empty();
                (is_missing.then(|| "the vision encoder".into()), false)
            }
        };
        let Some(missing) = missing.filter(|_| (encoder.may_see)(is_listed)) else {
            return Ok(None);
        };
        if self.offline || !encoder.is_wanted {
            return Err(self.not_cached(format!("{missing} of {}", id.repo)));
        }
        let refusal = self.fetch_companion(model, encoder.refusal, progress);
        Error::check(&self.cancel)?;
        if let Ok(Some(refusal)) = &refusal {
            tracing::warn!("{} will read only text, since {refusal}", query.model);
        }
        refusal
    }

    #[cfg(not(feature = "download"))]
    pub(crate) fn fetch_companion(
        &self,
        model: &CachedModel<'_>,
        _: Refusal<'_>,
        _: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Option<String>, Error> {
        let model = format!("the vision encoder or draft head of {}", model.id.repo);
        Err(Error::NoDownloads { model, cache: self.cache.clone() })
    }
}

impl CachedModel<'_> {
    pub fn has(&self, file: &str) -> bool {
        self.snapshot.file(file).is_file()
    }

    /// Among `names`: all that a folder needs, or those of which a GGUF model needs one.
    pub fn files(&self, names: &Names) -> Vec<String> {
        match self.is_folder {
            true => processor_files(self.id.folder).filter(|it| names.contains(it)).collect(),
            false => candidates(self.mmprojs, &self.name, names),
        }
    }

    /// For a model that has no [`files`](Self::files) among `names`, the refusal of an mmproj file there.
    pub fn passed_over(&self, names: &Names) -> Option<String> {
        let is_mmproj = |file: &&String| {
            Gguf::parse(file).is_some()
                && file.to_lowercase().contains("mmproj")
                && **file != self.name
        };
        let file = names.iter().find(is_mmproj).filter(|_| !self.is_folder)?;
        Some(format!(
            "{file} was passed over for its name; if that is its encoder, download it and name it with --mmproj"
        ))
    }

    /// The first that is to be downloaded. The best mmproj file is not, if the cache has it in another number type.
    fn missing(&self, names: &Names) -> Option<String> {
        let files = self.files(names);
        if self.is_folder {
            return files.into_iter().find(|file| !self.has(file));
        }
        let (best, series) = (files.first()?, |file| Gguf::parse(file).map(Gguf::series));
        let is_here = files.iter().any(|file| self.has(file) && series(file) == series(best));
        (!is_here).then(|| best.clone())
    }
}

/// `folder` is empty, or ends with a slash.
pub(crate) fn processor_files(folder: &str) -> impl Iterator<Item = String> {
    PROCESSOR.iter().map(move |file| format!("{folder}{file}"))
}

pub(crate) fn candidates(mmprojs: Mmprojs<'_>, model: &str, names: &Names) -> Vec<String> {
    mmprojs(model, &Vec::from_iter(names.iter().map(String::as_str)))
}
