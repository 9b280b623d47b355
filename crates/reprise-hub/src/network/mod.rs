//! All that talks to the hub, and so needs the feature `download`.

mod client;
mod download;
mod encoder;
mod heads;
mod rate_limit;
mod url;

use std::cell::Cell;
use std::path::Path;

use self::client::Client;
use self::download::download;
use self::heads::Heads;
use crate::cache::RepoCache;
use crate::catalog::Catalog;
use crate::hub::Patience;
use crate::listing::Listing;
use crate::model_id::ModelId;
use crate::select::Selection;
use crate::{Error, Found, Hub, Offer, Progress, Query};

impl Hub {
    /// Brings the model's files into the cache, from its revision's newest commit.
    pub(crate) fn fetch(
        &self,
        query: Query<'_>,
        id: ModelId<'_>,
        cache: &RepoCache,
        patience: Patience,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Found, Error> {
        let client = Client::new(self, id.repo)?;
        let commit = client.newest_commit(id.revision, patience)?;
        let snapshot = cache.snapshot(&commit)?;
        let listing = client.listing_of(id.revision, &commit)?;
        let names = listing.names();
        let heads = Heads::new(&client, &snapshot, &listing);
        let remote = |path: &Path| heads.open(path);
        let catalog =
            Catalog::new(&names, &snapshot, Some(&listing), query.is_model).asking(&remote);
        let selection = Selection::new(query, id, &catalog);
        heads.check()?;
        let selection = selection?;
        let found = selection.found(&snapshot);
        snapshot.prepare(&listing, id.revision)?;
        catalog.store_verdicts()?;

        // Whether the offer's own headers arrived. Those that are read after them only serve for advice.
        let arrival = Cell::new(None);
        let others = || {
            arrival.set(Some(heads.check()));
            let models = catalog.models().into_iter();
            let offers = models.map(|(suffix, gguf)| Offer {
                name: ModelId { folder: "", tag: Some(&suffix), ..id }.to_string(),
                found: Found { path: snapshot.file(&gguf.file(1)), is_source: false },
                bytes: size_of(&gguf.files(), &listing),
            });
            offers.filter(|other| other.found.path != found.path).collect()
        };
        selection.gather(&snapshot, |files, are_weights| {
            if are_weights {
                let (name, bytes) = (id.to_string(), size_of(files, &listing));
                let offer = Offer { name, found: found.clone(), bytes };
                let verdict = (query.admit)(&offer, &others, &remote);
                // A header that did not arrive says nothing about the model.
                let latest = heads.finish();
                arrival.take().unwrap_or(latest)?;
                verdict.map_err(Error::Declined)?;
            }
            let mut entries = files.iter().map(|file| (file, &listing.files[file]));
            entries
                .try_for_each(|(file, entry)| download(&client, &snapshot, file, entry, progress))
        })?;
        snapshot.make_newest(id.revision)?;
        Ok(found)
    }
}

fn size_of(files: &[String], listing: &Listing) -> u64 {
    let entries = files.iter().filter_map(|file| listing.files.get(file));
    entries.map(|entry| entry.size).fold(0, u64::saturating_add)
}
