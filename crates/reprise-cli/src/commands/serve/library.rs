//! The models that `reprise list` shows, as a server's catalog.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use reprise::Progress;
use reprise_hub::{Hub, Kept, Query};
use reprise_server::{Catalog, Cause, Description, Loaded, Offer, Source, Store};

use super::config::Entry;
use super::source::{Configured, Resources, Settings};
use crate::commands::{list, rm};

/// With this before it, a hub id cannot be taken for a folder of that name.
const HUB: &str = "hf.co/";

pub struct Library {
    pub settings: Arc<Settings>,
    pub resources: Resources,
}

impl Catalog for Library {
    fn offers(&self) -> Vec<Arc<Offer>> {
        let offer = |Kept { name, path, modified, digest, .. }| {
            // By its path, a model is loaded without the network.
            let entry = Entry {
                name,
                aliases: Vec::new(),
                model: path,
                settings: Arc::clone(&self.settings),
            };
            let source = Listed { name: entry.name.clone(), source: self.resources.source(&entry) };
            let mut offer = self.resources.offer_from(&entry, source);
            (offer.modified, offer.digest) = (modified, Some(digest));
            Arc::new(offer)
        };
        list::models().into_iter().map(offer).collect()
    }

    fn store(&self) -> Option<&dyn Store> {
        Some(self)
    }
}

impl Store for Library {
    fn pull(
        &self,
        name: &str,
        cancel: Arc<AtomicBool>,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<(), Cause> {
        let id = [HUB, "huggingface.co/"]
            .iter()
            .find_map(|host| name.strip_prefix(host))
            .unwrap_or(name);
        let (repository, address) =
            (id.split([':', '@']).next().unwrap_or(id), format!("{HUB}{id}"));
        let parts: Vec<_> = repository.split('/').collect();
        let is_id =
            parts.len() == 2 && parts.iter().all(|part| !part.is_empty() && !part.starts_with('.'));
        if !is_id || Path::new(HUB).join(repository).exists() {
            let remedy = "give one like hf.co/owner/repo:Q4_K_M, or get a model of Ollama's library with `ollama pull`";
            return Err(
                format!("'{name:.100}' is not a name on the Hugging Face hub; {remedy}").into()
            );
        }
        let loader = self.settings.hardware.threads.loader(Path::new(&address));
        Ok(loader.cancel_on(cancel).on_progress(progress).fetch().map(drop)?)
    }

    fn delete(&self, name: &str) -> Result<(), Cause> {
        Ok(rm::remove(name).map(drop)?)
    }
}

struct Listed {
    name: String,
    source: Configured,
}

impl Source for Listed {
    fn describe(&self) -> Result<Description, Cause> {
        let (description, name) = (self.source.describe()?, &self.name);
        // A load by name would ask the hub for these.
        if description.task() == "embed" && Hub::from_env().may_lack_pooling(Query::new(name)) {
            return Err(format!(
                "the cache may lack the files that say how it pools; run `reprise pull {name}`"
            )
            .into());
        }
        Ok(description)
    }

    fn load(&self, cancel: Arc<AtomicBool>) -> Result<Loaded, Cause> {
        self.source.load(cancel)
    }
}
