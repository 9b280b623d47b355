//! Resolution: a path, else the cache, else the network.

use std::fs;
use std::path::{Path, PathBuf};

use crate::cache::RepoCache;
use crate::client::Client;
use crate::download::download;
use crate::model_id::ModelId;
use crate::select::{Need, Selection};
use crate::{Error, Hub, Progress};

/// A model found in the cache.
struct Cached {
    path: PathBuf,
    /// What else the repository might hold, when the cache does not say.
    doubt: Option<&'static str>,
}

impl Hub {
    /// The folder or `.gguf` file that `model` names, downloaded first if need be.
    pub fn resolve(
        &self,
        model: &str,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<PathBuf, Error> {
        self.find(model, Need::Model, progress)
    }

    /// Like [`Hub::resolve`], but leaves out safetensors weights. A GGUF file still comes whole.
    pub fn resolve_text(
        &self,
        model: &str,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<PathBuf, Error> {
        self.find(model, Need::Text, progress)
    }

    fn find(
        &self,
        model: &str,
        need: Need,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<PathBuf, Error> {
        let id = match fs::metadata(model) {
            Ok(_) => return Ok(model.into()),
            Err(cause) => ModelId::parse(model).ok_or(Error::Path { path: model.into(), cause })?,
        };
        let cache = RepoCache::new(&self.cache, id);
        // `models/lama` beside a folder `models` is a slip, though it has the shape of a hub id.
        if id.tag.is_none() && Path::new(id.owner).is_dir() && !cache.exists() {
            return Err(Error::NotInFolder { folder: id.owner.into(), name: id.name.into() });
        }

        let unconfirmed = match self.cached(model, id, need, &cache) {
            Ok(Cached { path, doubt: None }) => return Ok(path),
            Ok(Cached { path, doubt: Some(doubt) }) => Some((path, doubt)),
            Err(error) if self.offline => return Err(error),
            Err(_) => None,
        };
        let fetched = if self.offline {
            Err(self.not_cached(model.into()))
        } else {
            self.fetch(id, need, &cache, progress)
        };
        // A failed fetch may have stored a listing that proves the snapshot partial: look again.
        match (fetched, unconfirmed) {
            (Err(_), Some((path, doubt))) if self.cached(model, id, need, &cache).is_ok() => {
                tracing::warn!("using the cached {model}; could not ask the hub if it has {doubt}");
                Ok(path)
            }
            (fetched, _) => fetched,
        }
    }

    fn cached(
        &self,
        model: &str,
        id: ModelId<'_>,
        need: Need,
        cache: &RepoCache,
    ) -> Result<Cached, Error> {
        let snapshot = cache.main().ok_or_else(|| self.not_cached(model.into()))?;
        if let Some(listing) = snapshot.listing() {
            let path = Selection::new(id, need, &listing.names())?.gather(&snapshot, |file| {
                let missing = || self.not_cached(format!("{file} of {}", id.repo));
                snapshot.holds(file, &listing.files[file]).then_some(()).ok_or_else(missing)
            })?;
            return Ok(Cached { path, doubt: None });
        }
        // Python's single-file downloads leave no listing, so the files present stand in for it.
        let names = snapshot.names();
        let found = Selection::new(id, need, &names).and_then(|selection| {
            let path = selection.gather(&snapshot, |_| Ok(()))?;
            Ok(Cached { path, doubt: selection.doubt(id, &snapshot) })
        });
        found.map_err(|error| match error {
            Error::MissingFile { repo, file } => self.not_cached(format!("{file} of {repo}")),
            Error::Ambiguous { .. } | Error::BadIndex { .. } => error,
            _ => self.not_cached(model.into()),
        })
    }

    fn fetch(
        &self,
        id: ModelId<'_>,
        need: Need,
        cache: &RepoCache,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<PathBuf, Error> {
        let client = Client::new(self, id.repo)?;
        let commit = client.newest_commit()?;
        let snapshot = cache.snapshot(&commit)?;
        let listing = client.listing(&commit)?;
        let names = listing.names();
        let selection = Selection::new(id, need, &names)?;
        snapshot.prepare(&listing)?;
        let path = selection.gather(&snapshot, |file| {
            download(&client, &snapshot, file, &listing.files[file], progress)
        })?;
        snapshot.make_main()?;
        Ok(path)
    }

    fn not_cached(&self, missing: String) -> Error {
        Error::Offline { missing, cache: self.cache.clone() }
    }
}
