//! The thread that loads and unloads models, and the leases that keep a model in memory while it answers.

use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use reprise::{Size, Stats};
use tokio::sync::oneshot;

use super::roster::{Action, Occupant, Resident, Roster, Wait};
use super::{Cause, Loaded, Offer};
use crate::error::{Error, Result};

/// Requests that wait for one model. They take no place in the queue, which is for the models in memory.
const MAX_WAITING: usize = 256;

/// Dropping it unloads every model, which writes their disk caches.
pub struct Residency {
    shared: Arc<Shared>,
    keeper: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    roster: Mutex<Roster>,
    changed: Condvar,
    /// Also ends a load that is under way.
    is_closed: Arc<AtomicBool>,
    /// The counters of the models that have been unloaded. It is locked after the roster.
    past: Mutex<Stats>,
    loads: AtomicU64,
}

/// The load and the totals of all models together.
pub struct Totals {
    pub stats: Stats,
    pub loaded: usize,
    pub loads: u64,
    pub reserved: u64,
    pub budget: Option<u64>,
}

/// Keeps a model in memory.
pub struct Lease {
    // The fields are dropped in this order, so the keeper's thread is always the last to hold the model.
    loaded: Arc<Loaded>,
    claim: Claim,
}

struct Claim {
    shared: Arc<Shared>,
    offer: Arc<Offer>,
}

/// A request's wait for a lease. The keeper learns when it is given up.
struct Waiting<'a> {
    lease: oneshot::Receiver<Result<Lease>>,
    shared: &'a Shared,
}

impl Residency {
    pub(super) fn new(budget: Option<u64>) -> Self {
        let shared = Arc::<Shared>::default();
        shared.roster().budget = budget;
        let keepers = Arc::clone(&shared);
        let keeper = std::thread::Builder::new().name("reprise-models".into());
        let keeper = keeper.spawn(move || keepers.keep()).expect("a process can start a thread");
        Self { shared, keeper: Some(keeper) }
    }

    /// Takes over a model that has been loaded elsewhere.
    pub(super) fn adopt(&self, offer: Arc<Offer>, loaded: Loaded) {
        self.shared.move_in(offer, loaded);
        self.shared.changed.notify_one();
    }

    /// Logs what is in memory, and the budget.
    pub fn announce(&self) {
        let roster = self.shared.roster();
        for Resident { offer, loaded, .. } in &roster.residents {
            tracing::info!("serving {}: {}", offer.name, summary(loaded));
        }
        if let Some(budget) = roster.budget {
            tracing::info!("models load on demand, and share {} of memory", Size(budget as f64));
        }
    }

    /// Waits until the model is in memory.
    pub async fn lease(&self, offer: &Arc<Offer>) -> Result<Lease> {
        let (client, lease) = oneshot::channel();
        {
            let mut roster = self.shared.roster();
            let has_budget = roster.budget.is_some();
            let is_open = |it: &&mut Resident| {
                !it.is_leaving && (!has_budget || it.loaded.engine.is_running())
            };
            if let Some(resident) = roster.resident(offer).filter(is_open) {
                return Ok(self.shared.lease(resident));
            }
            // The keeper forgets those who have left, but not while it loads.
            if let Some(wait) = roster.wait(offer) {
                wait.clients.retain(|client| !client.is_closed());
            }
            match roster.wait(offer) {
                Some(wait) if wait.clients.len() >= MAX_WAITING => {
                    return Err(Error::ModelBusy { limit: MAX_WAITING });
                }
                Some(wait) => wait.clients.push(client),
                None => {
                    let wait =
                        Wait { offer: Arc::clone(offer), bytes: None, clients: vec![client] };
                    roster.waits.push(wait);
                }
            }
        }
        self.shared.changed.notify_one();
        let mut waiting = Waiting { lease, shared: &self.shared };
        (&mut waiting.lease).await.map_err(|_| Error::Draining)?
    }

    /// Unloads all models but these, once they are idle.
    pub(super) fn keep_only(&self, offers: &[Arc<Offer>]) {
        for resident in &mut self.shared.roster().residents {
            resident.is_withdrawn = !offers.iter().any(|offer| Arc::ptr_eq(offer, &resident.offer));
        }
        self.shared.changed.notify_one();
    }

    /// Sets how long a model stays while it is idle, if it is in memory.
    pub fn keep_alive(&self, offer: &Arc<Offer>, time: Duration) {
        self.shared.change(offer, |resident| resident.keep_alive = time);
    }

    /// The models in memory, but for those that are about to be unloaded.
    pub fn occupants(&self) -> Vec<Occupant> {
        let occupant = |resident: &Resident| Occupant {
            offer: Arc::clone(&resident.offer),
            bytes: resident.loaded.bytes,
            context: resident.loaded.engine.limit(),
            is_on_gpu: !resident.loaded.engine.model().info().device.starts_with("CPU"),
            time_left: resident.time_left(),
        };
        self.shared.roster().residents.iter().filter(|it| !it.has_expired()).map(occupant).collect()
    }

    /// False if an engine has stopped for good.
    pub fn is_healthy(&self) -> bool {
        let roster = self.shared.roster();
        roster.residents.iter().all(|it| it.loaded.engine.is_running() || roster.is_broken(it))
    }

    pub fn totals(&self) -> Totals {
        let roster = self.shared.roster();
        let mut stats = *self.shared.past.lock().unwrap_or_else(PoisonError::into_inner);
        stats.waiting = roster.waits.iter().map(|wait| wait.clients.len()).sum();
        for own in roster.residents.iter().map(|resident| resident.loaded.engine.stats()) {
            add_counters(&mut stats, own);
            stats.waiting += own.waiting;
            stats.running += own.running;
            stats.cache_bytes += own.cache_bytes;
            stats.cache_size += own.cache_size;
            stats.held_bytes += own.held_bytes;
        }
        let (loaded, loads) = (roster.residents.len(), self.shared.loads.load(Ordering::Relaxed));
        Totals { stats, loaded, loads, reserved: roster.reserved(), budget: roster.budget }
    }
}

fn summary(Loaded { engine, .. }: &Loaded) -> String {
    let (device, cache) = (&engine.model().info().device, Size(engine.stats().cache_size as f64));
    let encoder = engine.model().info().vision_encoder.as_ref();
    let sight =
        encoder.map(|path| format!("; sees pictures with {}", path.display())).unwrap_or_default();
    format!("{device}; context {}; cache {cache}{sight}", engine.limit())
}

fn add_counters(sum: &mut Stats, more: Stats) {
    sum.prompt_tokens += more.prompt_tokens;
    sum.cached_tokens += more.cached_tokens;
    sum.generated_tokens += more.generated_tokens;
    sum.computed_tokens += more.computed_tokens;
    sum.encoded_tokens += more.encoded_tokens;
    sum.expert_hits += more.expert_hits;
    sum.expert_misses += more.expert_misses;
}

impl Shared {
    fn roster(&self) -> MutexGuard<'_, Roster> {
        self.roster.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, offer: &Arc<Offer>, change: impl FnOnce(&mut Resident)) {
        self.roster().resident(offer).map(change);
        self.changed.notify_one();
    }

    /// It must not be dropped while the roster is locked.
    fn lease(self: &Arc<Self>, resident: &mut Resident) -> Lease {
        resident.users += 1;
        let claim = Claim { shared: Arc::clone(self), offer: Arc::clone(&resident.offer) };
        Lease { loaded: Arc::clone(&resident.loaded), claim }
    }

    /// The keeper's thread. It does one thing at a time, so memory is free before the next model takes it.
    fn keep(self: &Arc<Self>) {
        loop {
            let mut roster = self.roster();
            if self.is_closed.load(Ordering::Relaxed) {
                let residents = std::mem::take(&mut roster.residents);
                drop(roster);
                return drop(residents);
            }
            match roster.next() {
                Action::Rest(time) => drop(self.changed.wait_timeout(roster, time)),
                Action::Admit(offer) => self.admit(roster, &offer),
                Action::Unload(index, reason) => self.unload(roster, index, reason),
                Action::Measure(offer) => {
                    drop(roster);
                    if let Some(description) = self.attempt(&offer, || offer.source.describe()) {
                        self.roster().wait(&offer).map(|wait| wait.bytes.insert(description.bytes));
                    }
                }
                Action::Load(offer) => {
                    drop(roster);
                    let (start, cancel) = (Instant::now(), Arc::clone(&self.is_closed));
                    if let Some(loaded) = self.attempt(&offer, || offer.source.load(cancel)) {
                        let (name, time) = (&offer.name, start.elapsed());
                        tracing::info!("loaded {name} in {time:.1?}: {}", summary(&loaded));
                        self.move_in(offer, loaded);
                    }
                }
            }
        }
    }

    /// Does some work for a model. If that fails, so do the requests that wait for the model.
    fn attempt<T>(&self, offer: &Arc<Offer>, work: impl FnOnce() -> Result<T, Cause>) -> Option<T> {
        let result = catch_unwind(AssertUnwindSafe(work));
        let result = result.unwrap_or_else(|_| Err("reprise failed while it read it".into()));
        if let Err(cause) = &result {
            let clients = self.roster().end_wait(offer);
            clients
                .into_iter()
                .for_each(|it| drop(it.send(Err(Error::unloadable(&offer.name, cause)))));
        }
        result.ok()
    }

    fn move_in(self: &Arc<Self>, offer: Arc<Offer>, loaded: Loaded) {
        self.loads.fetch_add(1, Ordering::Relaxed);
        let mut roster = self.roster();
        roster.residents.push(Resident::new(Arc::clone(&offer), loaded));
        self.admit(roster, &offer);
    }

    fn admit(self: &Arc<Self>, mut roster: MutexGuard<'_, Roster>, offer: &Arc<Offer>) {
        let clients = roster.end_wait(offer);
        let resident = roster.resident(offer).expect("only the keeper removes a resident");
        let leases: Vec<_> = clients.iter().map(|_| self.lease(resident)).collect();
        drop(roster);
        clients.into_iter().zip(leases).for_each(|(client, lease)| drop(client.send(Ok(lease))));
    }

    fn unload(&self, mut roster: MutexGuard<'_, Roster>, index: usize, reason: &str) {
        let Resident { offer, loaded, .. } = roster.residents.remove(index);
        let past = self.past.lock();
        add_counters(&mut past.unwrap_or_else(PoisonError::into_inner), loaded.engine.stats());
        drop(roster);
        drop(loaded);
        tracing::info!("unloaded {} {reason}", offer.name);
    }
}

impl Lease {
    /// Sets how long the model stays once it is idle.
    pub fn keep_alive(&self, time: Duration) {
        self.claim.shared.change(&self.claim.offer, |resident| resident.keep_alive = time);
    }
}

impl Deref for Lease {
    type Target = Loaded;

    fn deref(&self) -> &Loaded {
        &self.loaded
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.shared.change(&self.offer, |resident| {
            resident.users -= 1;
            resident.last_use = Instant::now();
        });
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.lease.close();
        // With the lock, the keeper is not between its last look and its rest.
        drop(self.shared.roster());
        self.shared.changed.notify_one();
    }
}

impl Drop for Residency {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Ordering::Relaxed);
        drop(self.shared.roster());
        self.shared.changed.notify_one();
        self.keeper.take().map(JoinHandle::join);
    }
}
