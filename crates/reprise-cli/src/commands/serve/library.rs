//! The models that `reprise list` shows, as a server's library.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use reprise::Progress;
use reprise_hub::{Hub, Kept, Query};
use reprise_server::{Cause, Description, Library, Loaded, Offer, Source};

use super::config::Entry;
use super::source::{Configured, Resources, Settings};
use crate::commands::{list, rm};

/// With this before it, a hub id cannot be taken for a folder of that name.
const HUB: &str = "hf.co/";

pub struct LocalLibrary {
    settings: Arc<Settings>,
    resources: Resources,
    /// What the last scan found, so that only new files are opened.
    found: Mutex<HashMap<Version, Found>>,
}

/// A model's name, its digest, and when its path was last written.
type Version = (String, String, Option<SystemTime>);

struct Found {
    offer: Arc<Offer>,
    is_ollamas: bool,
}

impl LocalLibrary {
    pub fn new(settings: Arc<Settings>, resources: Resources) -> Self {
        Self { settings, resources, found: Mutex::default() }
    }

    fn examine(&self, kept: Kept) -> Found {
        let is_listed = list::can_run(&kept);
        let Kept { name, path, modified, digest, is_ollamas, .. } = kept;
        // By its path, a model is loaded without the network.
        let entry =
            Entry { name, aliases: Vec::new(), model: path, settings: Arc::clone(&self.settings) };
        let source = Listed {
            name: entry.name.clone(),
            written: (entry.model.clone(), time_of(&entry.model)),
            source: self.resources.source(&entry),
        };
        let mut offer = self.resources.offer_from(&entry, source);
        (offer.modified, offer.digest, offer.is_listed) = (Some(modified), Some(digest), is_listed);
        Found { offer: Arc::new(offer), is_ollamas }
    }
}

impl Library for LocalLibrary {
    fn offers(&self) -> Vec<Arc<Offer>> {
        let mut found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut earlier, mut offers) = (std::mem::take(&mut *found), Vec::new());
        for kept in list::candidates() {
            let key = (kept.name.clone(), kept.digest.clone(), time_of(&kept.path));
            let model = earlier.remove(&key).unwrap_or_else(|| self.examine(kept));
            if model.offer.is_listed || model.is_ollamas {
                offers.push(Arc::clone(&model.offer));
            }
            found.insert(key, model);
        }
        offers
    }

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
        let Settings { hardware, runtime, .. } = &*self.settings;
        let loader = runtime.vision.encoder.apply(hardware.threads.loader(Path::new(&address)));
        Ok(loader.cancel_on(cancel).on_progress(progress).fetch().map(drop)?)
    }

    fn delete(&self, offer: &Offer) -> Result<(), Cause> {
        let found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        // Its name may also be that of a download, which `rm` would remove in its place.
        if found.values().any(|it| it.is_ollamas && std::ptr::eq(&*it.offer, offer)) {
            return Err(rm::refusal_of_ollamas(&offer.name).into());
        }
        Ok(rm::remove(&offer.name).map(drop)?)
    }
}

fn time_of(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

struct Listed {
    name: String,
    /// Its file, folder or manifest, and when that had last been written.
    written: (PathBuf, Option<SystemTime>),
    source: Configured,
}

impl Source for Listed {
    fn has_changed(&self) -> bool {
        time_of(&self.written.0) != self.written.1
    }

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
