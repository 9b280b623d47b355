//! Resolution: a path, else the cache, else the network.

use std::path::{Path, PathBuf};

use crate::cache::RepoCache;
use crate::catalog::Catalog;
use crate::model_id::ModelId;
use crate::query::Target;
use crate::select::{ADAPTER_CONFIG, POOLING_DOUBT, Selection};
use crate::{Error, Found, Hub, Progress, Query};

/// A model that is whole in the cache.
pub(crate) struct Cached {
    pub found: Found,
    pub files: Vec<PathBuf>,
    /// What else the repository might hold, when the cache does not say.
    doubt: Option<&'static str>,
}

/// What to do if the first request meets the hub's limit on requests.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    Wait,
    /// The cache has a model that will do.
    GiveUp,
}

impl Hub {
    /// The model that `query` names, downloaded first if need be.
    pub fn resolve(
        &self,
        query: Query<'_>,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Found, Error> {
        let id = match query.target()? {
            Target::Local(found) => return Ok(found),
            Target::Repository(id) => id,
        };
        let (cache, model) = (RepoCache::new(&self.cache, id), query.model);
        // `models/lama` beside a folder `models` is a slip, though it has the shape of a hub id.
        if model == id.repo && Path::new(id.owner).is_dir() && !cache.exists() {
            return Err(Error::NotInFolder { folder: id.owner.into(), name: id.name.into() });
        }

        let unconfirmed = match self.cached(query, id) {
            Ok(Cached { found, doubt: None, .. }) => return Ok(found),
            Ok(Cached { found, doubt: Some(doubt), .. }) => Some((found, doubt)),
            Err(error) if self.offline => return Err(error),
            Err(_) => None,
        };
        let fetched = if self.offline {
            Err(self.not_cached(model.into()))
        } else {
            let patience = if unconfirmed.is_some() { Patience::GiveUp } else { Patience::Wait };
            self.fetch(query, id, &cache, patience, progress)
        };
        Error::check(&self.cancel)?;
        // A failed fetch may have stored a listing that proves the snapshot partial: look again.
        match (fetched, unconfirmed) {
            (Err(_), Some((found, doubt))) if self.cached(query, id).is_ok() => {
                tracing::warn!("using the cached {model}; could not ask the hub if it has {doubt}");
                Ok(found)
            }
            (fetched, _) => fetched,
        }
    }

    /// The model that `query` names, if it is on this machine.
    pub fn at_hand(&self, query: Query<'_>) -> Option<Found> {
        match query.target().ok()? {
            Target::Local(found) => Some(found),
            Target::Repository(id) => Some(self.cached(query, id).ok()?.found),
        }
    }

    /// Whether the cache has the model that `query` names, but perhaps not the files that say how it pools.
    pub fn may_lack_pooling(&self, query: Query<'_>) -> bool {
        let Ok(Target::Repository(id)) = query.target() else { return false };
        self.cached(query, id).is_ok_and(|cached| cached.doubt == Some(POOLING_DOUBT))
    }

    /// Whether `model` is a hub id, and the cache knows of PEFT's config among its files.
    pub fn has_adapter(&self, model: &str) -> bool {
        let Ok(Target::Repository(id)) = Query::new(model).target() else { return false };
        let cache = RepoCache::new(&self.cache, id);
        cache.at(id.revision).is_some_and(|snapshot| {
            let names = snapshot.known_names(snapshot.listing().as_ref());
            names.contains(&format!("{}{ADAPTER_CONFIG}", id.folder))
        })
    }

    pub(crate) fn cached(&self, query: Query<'_>, id: ModelId<'_>) -> Result<Cached, Error> {
        let cache = RepoCache::new(&self.cache, id);
        let snapshot = cache.at(id.revision).ok_or_else(|| self.not_cached(query.model.into()))?;
        let whole = |selection: Selection<'_>, doubt| Cached {
            found: selection.found(&snapshot),
            files: selection.files(&snapshot).iter().map(|file| snapshot.file(file)).collect(),
            doubt,
        };
        let listing = snapshot.listing();
        let names = snapshot.known_names(listing.as_ref());
        let catalog = Catalog::new(&names, &snapshot, listing.as_ref(), query.is_model);
        let selection = Selection::new(query, id, &catalog);
        if let Some(listing) = &listing {
            let selection = selection?;
            let mut doubt = None;
            selection.gather(&snapshot, |files, _| {
                for file in files.iter().filter(|&file| !snapshot.holds(file, &listing.files[file]))
                {
                    if !selection.is_for_pooling(file) {
                        return Err(self.not_cached(format!("{file} of {}", id.repo)));
                    }
                    // The first release did not fetch these, and what it fetched must still open.
                    doubt = Some(POOLING_DOUBT);
                }
                Ok(())
            })?;
            return Ok(whole(selection, doubt));
        }
        let found = selection.and_then(|selection| {
            selection.gather(&snapshot, |_, _| Ok(()))?;
            Ok(whole(selection, selection.doubt(id, &snapshot)))
        });
        found.map_err(|error| match error {
            Error::MissingFile { repo, file } => self.not_cached(format!("{file} of {repo}")),
            Error::Ambiguous { .. } | Error::BadIndex { .. } => error,
            _ => self.not_cached(query.model.into()),
        })
    }

    #[cfg(not(feature = "download"))]
    fn fetch(
        &self,
        query: Query<'_>,
        _: ModelId<'_>,
        _: &RepoCache,
        _: Patience,
        _: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Found, Error> {
        Err(Error::NoDownloads { model: query.model.into(), cache: self.cache.clone() })
    }

    pub(crate) fn not_cached(&self, missing: String) -> Error {
        Error::Offline { missing, cache: self.cache.clone() }
    }
}
