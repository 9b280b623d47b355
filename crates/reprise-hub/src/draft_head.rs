//! A GGUF model's draft head, where that is another file of its repository. It comes from the model's own commit.

use crate::{Error, Hub, Mmprojs, Progress, Query, Refusal};

/// What the caller knows about draft heads.
#[derive(Clone, Copy)]
pub struct DraftHeadQuery<'a> {
    /// Picks a model's heads by their names, best first.
    pub names: Mmprojs<'a>,
    /// Says why a file is not worth its download, if so.
    pub refusal: Refusal<'a>,
}

impl Hub {
    /// Downloads the head of the cached model of `query`. It makes no request unless the repository is known to have one
    /// that the cache lacks. Says why that was left, if it was.
    pub fn resolve_draft_head(
        &self,
        query: Query<'_>,
        heads: DraftHeadQuery<'_>,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Option<String>, Error> {
        self.with_cached_model(query, heads.names, |model| {
            let listing = model.snapshot.listing().filter(|_| !model.is_folder && !self.offline);
            let files = listing.map(|listing| model.files(&listing.names())).unwrap_or_default();
            match files.is_empty() || files.iter().any(|file| model.has(file)) {
                true => Ok(None),
                false => self.fetch_companion(model, heads.refusal, progress),
            }
        })
    }
}
