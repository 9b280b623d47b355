//! The server's models: which there are, which a request means, and which are in memory.

mod names;
mod offer;
mod residency;
mod roster;

use std::sync::{Arc, Mutex, Once, PoisonError};
use std::time::Instant;

use axum::http::Uri;
use percent_encoding::percent_decode_str;

pub use self::names::Named;
use self::names::Names;
pub use self::offer::{Cause, Defaults, Description, Library, Loaded, Offer, Source};
pub use self::residency::{Lease, Residency, Totals};
use crate::error::{Error, Result};

/// No model's name is longer, so no more of a client's is compared or quoted.
const MAX_NAME_BYTES: usize = 1024;

/// What a server runs.
pub struct Models {
    /// Is there if models come and go.
    pub(crate) library: Option<Arc<dyn Library>>,
    /// The offers, when they were last looked for.
    names: Mutex<Arc<Names>>,
    /// Is held while files are looked at, so that this takes one thread at most. It holds the time at which the
    /// latest scan of the library began.
    scanning: Arc<tokio::sync::Mutex<Instant>>,
    /// Is there if the one model answers to any name. It keeps the log to one warning about that.
    takes_any_name: Option<Once>,
    pub(crate) residency: Residency,
}

impl Models {
    /// Models that are loaded when a request names them, and that together take `budget` bytes at most.
    pub fn on_demand(offers: Vec<Arc<Offer>>, budget: u64) -> Self {
        Self::new(&offers, Some(budget))
    }

    /// The same for whatever a library has.
    pub fn of_library(library: Arc<dyn Library>, budget: u64) -> Self {
        let models = Self::new(&library.offers(), Some(budget));
        Self { library: Some(library), ..models }
    }

    /// One model, which is `loaded` already. Unless it has adapters, it answers to any name.
    pub fn one(offer: Offer, loaded: Loaded) -> Self {
        offer.remember(loaded.description());
        let (takes_any_name, offer) = (offer.adapters.is_empty().then(Once::new), Arc::new(offer));
        let models = Self { takes_any_name, ..Self::new(std::slice::from_ref(&offer), None) };
        models.residency.adopt(offer, loaded);
        models
    }

    fn new(offers: &[Arc<Offer>], budget: Option<u64>) -> Self {
        Self {
            library: None,
            names: Arc::new(Names::new(offers)).into(),
            scanning: Arc::new(Instant::now().into()),
            takes_any_name: None,
            residency: Residency::new(budget),
        }
    }

    /// The names as they are now.
    pub(crate) async fn list(&self) -> Result<Arc<Names>> {
        let Some(library) = self.library.clone() else { return Ok(self.known()) };
        let asked = Instant::now();
        let scanned = Arc::clone(&self.scanning).lock_owned().await;
        // A scan that began during the wait serves this request too.
        if *scanned < asked {
            let began = Instant::now();
            let scan = tokio::task::spawn_blocking(move || (library.offers(), scanned));
            let (offers, mut scanned) = scan.await.map_err(|_| Error::Panicked)?;
            *self.names.lock().unwrap_or_else(PoisonError::into_inner) =
                Arc::new(Names::new(&offers));
            *scanned = began;
            self.residency.keep_only(&offers);
        }
        Ok(self.known())
    }

    /// The model that a request means.
    pub(crate) async fn find(&self, wanted: Option<&str>) -> Result<Named> {
        let wanted = wanted.filter(|name| !name.is_empty());
        let wanted = wanted.map(|name| &name[..name.floor_char_boundary(MAX_NAME_BYTES)]);
        if let Some(named) = wanted.and_then(|name| self.known().spelt(name).cloned())
            && !named.offer.source.has_changed()
        {
            return Ok(named);
        }
        let names = self.list().await?;
        let Some(wanted) = wanted else {
            let missing = || Error::invalid("model", format!("is required; {}", names.choices()));
            return names.sole().cloned().ok_or_else(missing);
        };
        let found = names.spelt(wanted).or_else(|| names.usual_file(wanted));
        match (found, self.takes_any_name.as_ref().zip(names.sole())) {
            (Some(named), _) => Ok(named.clone()),
            (None, Some((warning, sole))) => {
                let name = &sole.name;
                warning.call_once(|| {
                    tracing::warn!("a request names another model; {name} answers to any name")
                });
                Ok(sole.clone())
            }
            (None, None) => Err(names.unknown(wanted)),
        }
    }

    /// The same for a GET, which has no body.
    pub(crate) async fn find_in_query(&self, uri: &Uri) -> Result<Named> {
        let name =
            uri.query().and_then(|query| query.split('&').find_map(|it| it.strip_prefix("model=")));
        self.find(name.map(|name| percent_decode_str(name).decode_utf8_lossy()).as_deref()).await
    }

    /// The same for a request that changes files, whose name must leave no doubt.
    pub(crate) async fn find_exactly(&self, wanted: &str) -> Result<Named> {
        let (names, wanted) =
            (self.list().await?, &wanted[..wanted.floor_char_boundary(MAX_NAME_BYTES)]);
        let found = names.spelt(wanted).or_else(|| names.only_file(wanted));
        found.cloned().ok_or_else(|| names.unknown(wanted))
    }

    /// What is known of a model. It loads none.
    pub(crate) async fn describe(&self, offer: &Arc<Offer>) -> Result<Arc<Description>> {
        if let Some(known) = offer.known_description() {
            return Ok(known);
        }
        let (offer, turn) = (Arc::clone(offer), Arc::clone(&self.scanning).lock_owned().await);
        let describe = move || {
            let _held_to_the_end = turn;
            let found = || Ok(offer.remember(offer.source.describe()?));
            offer
                .known_description()
                .map_or_else(found, Ok)
                .map_err(|cause| Error::unloadable(&offer.name, &cause))
        };
        tokio::task::spawn_blocking(describe).await.map_err(|_| Error::Panicked)?
    }

    fn known(&self) -> Arc<Names> {
        Arc::clone(&self.names.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
