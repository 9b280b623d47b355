//! All that talks to the hub, and so needs the feature `download`.

mod client;
mod download;

use self::client::Client;
use self::download::download;
use crate::cache::RepoCache;
use crate::model_id::ModelId;
use crate::select::Selection;
use crate::{Error, Found, Hub, Progress, Query};

impl Hub {
    /// Brings the model's files into the cache, from the newest commit.
    pub(crate) fn fetch(
        &self,
        query: Query<'_>,
        id: ModelId<'_>,
        cache: &RepoCache,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Found, Error> {
        let client = Client::new(self, id.repo)?;
        let commit = client.newest_commit()?;
        let snapshot = cache.snapshot(&commit)?;
        let listing = client.listing(&commit)?;
        let names = listing.names();
        let selection = Selection::new(query, id, &names)?;
        let found = selection.found(&snapshot);
        snapshot.prepare(&listing)?;
        selection.gather(&snapshot, |files, are_weights| {
            let mut entries = files.iter().map(|file| (file, &listing.files[file]));
            if are_weights {
                let sizes = entries.clone().map(|(_, entry)| entry.size);
                (query.admit)(&found, sizes.fold(0, u64::saturating_add))
                    .map_err(Error::Declined)?;
            }
            entries
                .try_for_each(|(file, entry)| download(&client, &snapshot, file, entry, progress))
        })?;
        snapshot.make_main()?;
        Ok(found)
    }
}
