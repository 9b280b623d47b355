//! Brings a cached model's vision encoder or draft head into the cache.

use std::path::Path;

use super::client::Client;
use super::download::download;
use super::heads::Heads;
use crate::encoder::CachedModel;
use crate::hub::Patience;
use crate::listing::Listing;
use crate::select::PROCESSOR_TEMPLATE;
use crate::{Error, Hub, Progress, Refusal};

/// How many files have their headers read. A repository has one in each of up to four number types.
const MAX_HEADERS: usize = 4;

impl Hub {
    /// Says why no file was downloaded, if one was refused.
    pub(crate) fn fetch_companion(
        &self,
        model: &CachedModel<'_>,
        judge: Refusal<'_>,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Option<String>, Error> {
        let (id, snapshot) = (model.id, model.snapshot);
        let client = Client::new(self, id.repo)?;
        // Text need not wait for a hub that is out of reach or that limits requests.
        client.newest_commit(id.revision, Patience::GiveUp)?;
        // A new listing is not stored: it could show files that the model has so far done without.
        let listing = match snapshot.listing() {
            Some(listing) => listing,
            None => client.listing_of(id.revision, snapshot.commit())?,
        };
        let names = listing.names();
        let mut files = model.files(&names);
        if model.is_folder {
            let template = format!("{}{PROCESSOR_TEMPLATE}", id.folder);
            files.extend(names.contains(&template).then_some(template));
        } else {
            match choose(files, model, &listing, &client, judge)? {
                Ok(file) => files = vec![file],
                Err(refusal) => return Ok(refusal.or_else(|| model.passed_over(&names))),
            }
        }
        snapshot.create_folders()?;
        for file in &files {
            download(&client, snapshot, file, &listing.files[file], progress)?;
        }
        Ok(None)
    }
}

/// The first of the `candidates` whose header passes, or else the refusal of the best, if there are any.
fn choose(
    candidates: Vec<String>,
    model: &CachedModel<'_>,
    listing: &Listing,
    client: &Client,
    judge: Refusal<'_>,
) -> Result<Result<String, Option<String>>, Error> {
    let (heads, mut refusal) = (Heads::new(client, model.snapshot, listing), None);
    for file in candidates.into_iter().take(MAX_HEADERS) {
        let problem = judge(&model.snapshot.file(&file), &|path: &Path| heads.open(path));
        // A header that did not arrive says nothing about the file.
        heads.finish()?;
        let Some(problem) = problem else {
            return Ok(Ok(file));
        };
        refusal.get_or_insert_with(|| format!("{file} was not downloaded: {problem}"));
    }
    Ok(Err(refusal))
}
