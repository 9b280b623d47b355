//! The server's models: which there are, which a request means, and which are in memory.

mod names;
mod offer;
mod residency;
mod roster;

use std::sync::{Arc, Mutex, Once, PoisonError};
use std::time::Instant;

pub use self::names::Named;
pub use self::offer::{Catalog, Cause, Defaults, Description, Loaded, Offer, Source, Store};
pub use self::residency::{Lease, Residency, Totals};
use crate::error::{Error, Result};

/// Names that a refusal lists.
const MAX_CHOICES: usize = 100;
/// No model's name is longer, so no more of a client's is compared or quoted.
const MAX_NAME_BYTES: usize = 1024;

/// What a server runs.
pub struct Models {
    catalog: Arc<dyn Catalog>,
    /// The catalog's offers, when it was last asked.
    names: Mutex<Arc<[Named]>>,
    /// Is held while files are looked at, so that this takes one thread at most. It holds the time at which the
    /// latest look at the catalog began.
    scanning: Arc<tokio::sync::Mutex<Instant>>,
    /// Is there if the one model answers to any name. It keeps the log to one warning about that.
    takes_any_name: Option<Once>,
    pub(crate) residency: Residency,
}

impl Models {
    /// Models that are loaded when a request names them, and that together take `budget` bytes at most.
    pub fn on_demand(catalog: impl Catalog + 'static, budget: u64) -> Self {
        Self::new(catalog, Some(budget))
    }

    /// One model, which is `loaded` already. Unless it has adapters, it answers to any name.
    pub fn one(offer: Offer, loaded: Loaded) -> Self {
        let offer = Arc::new(offer);
        let takes_any_name = offer.adapters.is_empty().then(Once::new);
        let models = Self { takes_any_name, ..Self::new(vec![Arc::clone(&offer)], None) };
        models.residency.adopt(offer, loaded);
        models
    }

    fn new(catalog: impl Catalog + 'static, budget: Option<u64>) -> Self {
        Self {
            scanning: Arc::new(Instant::now().into()),
            names: Mutex::new(names::all(&catalog.offers()).into()),
            catalog: Arc::new(catalog),
            takes_any_name: None,
            residency: Residency::new(budget),
        }
    }

    pub(crate) fn catalog(&self) -> Arc<dyn Catalog> {
        Arc::clone(&self.catalog)
    }

    /// Every name that a request may use now.
    pub(crate) async fn list(&self) -> Result<Arc<[Named]>> {
        let asked = Instant::now();
        let mut scanned = Arc::clone(&self.scanning).lock_owned().await;
        // A scan that began during the wait serves this request too.
        if self.catalog.store().is_some() && *scanned < asked {
            let (catalog, began) = (self.catalog(), Instant::now());
            let scan = tokio::task::spawn_blocking(move || (catalog.offers(), scanned));
            let mut offers;
            (offers, scanned) = scan.await.map_err(|_| Error::Panicked)?;
            let known = self.known();
            for offer in &mut offers {
                // It keeps its description, and its place in memory.
                if let Some(same) = known.iter().find(|named| named.offer.is_same(offer)) {
                    *offer = Arc::clone(&same.offer);
                }
            }
            *self.names.lock().unwrap_or_else(PoisonError::into_inner) = names::all(&offers).into();
            *scanned = began;
        }
        Ok(self.known())
    }

    /// The model that a request means.
    pub(crate) async fn find(&self, wanted: Option<&str>) -> Result<Named> {
        let wanted = wanted.filter(|name| !name.is_empty());
        let wanted = wanted.map(|name| &name[..name.floor_char_boundary(MAX_NAME_BYTES)]);
        // The files of a model that is not in memory may have changed.
        match self.choose(&self.known(), wanted) {
            Ok(named) if self.residency.holds(&named.offer) => Ok(named),
            _ => self.choose(&self.list().await?, wanted),
        }
    }

    fn choose(&self, all: &[Named], wanted: Option<&str>) -> Result<Named> {
        let names: Vec<_> = all.iter().map(|named| &*named.name).collect();
        let choices = || match &names[..] {
            [] => "there are no models yet, so get one with `reprise pull owner/repo`".into(),
            _ if names.len() > MAX_CHOICES => {
                format!("use {} or another that /v1/models lists", names[..MAX_CHOICES].join(", "))
            }
            _ => format!("use one of: {}", names.join(", ")),
        };
        let Some(wanted) = wanted else {
            let is_sole =
                |first: &&Named| all.iter().all(|it| Arc::ptr_eq(&it.offer, &first.offer));
            let missing = || Error::invalid("model", format!("is required; {}", choices()));
            return all.first().filter(is_sole).cloned().ok_or_else(missing);
        };
        match (names::find(&names, wanted), &self.takes_any_name) {
            (Some(index), _) => Ok(all[index].clone()),
            (None, Some(warning)) => {
                let name = names[0];
                warning.call_once(|| {
                    tracing::warn!("a request names another model; {name} answers to any name");
                });
                Ok(all[0].clone())
            }
            (None, None) => Err(Error::UnknownModel { name: wanted.into(), choices: choices() }),
        }
    }

    /// What is known of a model. It loads none.
    pub(crate) async fn describe(&self, offer: &Arc<Offer>) -> Result<Arc<Description>> {
        if let Some(known) = offer.known_description() {
            return Ok(known);
        }
        let (offer, loaded) = (Arc::clone(offer), self.residency.peek(offer));
        let turn = Arc::clone(&self.scanning).lock_owned().await;
        let describe = move || {
            let _held_to_the_end = turn;
            match loaded {
                Some(loaded) => Ok(offer.remember(loaded.description())),
                None => offer.describe().map_err(|cause| Error::unloadable(&offer.name, &cause)),
            }
        };
        tokio::task::spawn_blocking(describe).await.map_err(|_| Error::Panicked)?
    }

    fn known(&self) -> Arc<[Named]> {
        Arc::clone(&self.names.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
