//! The record of which models are in memory and which are waited for, and what should happen next.
//!
//! Only the oldest wait may unload other models. If those that it needs to are in use, they take no new
//! requests, so that the wait ends when their running ones do.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::{Lease, Loaded, Offer};
use crate::error::Result;

pub type Client = oneshot::Sender<Result<Lease>>;

#[derive(Default)]
pub struct Roster {
    /// Without one, every model fits.
    pub budget: Option<u64>,
    pub residents: Vec<Resident>,
    /// The oldest first.
    pub waits: Vec<Wait>,
}

/// A model in memory.
pub struct Resident {
    pub offer: Arc<Offer>,
    pub loaded: Arc<Loaded>,
    /// Requests that hold a lease on it.
    pub users: usize,
    pub last_use: Instant,
    pub keep_alive: Duration,
    /// Whether another model waits for its memory.
    pub is_leaving: bool,
    /// Whether its files have changed or gone, so that no new request can name it.
    pub is_withdrawn: bool,
}

/// Requests for a model that is not in memory, or is leaving.
pub struct Wait {
    pub offer: Arc<Offer>,
    /// The memory that the model needs, once its files have been checked.
    pub bytes: Option<u64>,
    pub clients: Vec<Client>,
}

/// What a client may learn of a model in memory.
pub struct Occupant {
    pub offer: Arc<Offer>,
    pub bytes: u64,
    pub context: usize,
    pub is_on_gpu: bool,
    /// How long it stays if no more requests come.
    pub time_left: Duration,
}

pub enum Action {
    /// Let the requests in that wait for this model, which is in memory.
    Admit(Arc<Offer>),
    /// Check a model's files and find its size, before any other model gives way to it.
    Measure(Arc<Offer>),
    Load(Arc<Offer>),
    /// Unload the resident with this index, for this reason.
    Unload(usize, &'static str),
    /// Nothing, until something changes or this time is over.
    Rest(Duration),
}

impl Resident {
    pub fn new(offer: Arc<Offer>, loaded: Loaded) -> Self {
        let (keep_alive, loaded) = (offer.keep_alive, Arc::new(loaded));
        Self {
            offer,
            loaded,
            users: 0,
            last_use: Instant::now(),
            keep_alive,
            is_leaving: false,
            is_withdrawn: false,
        }
    }

    pub fn time_left(&self) -> Duration {
        let idle = if self.users == 0 { self.last_use.elapsed() } else { Duration::ZERO };
        if self.is_withdrawn { Duration::ZERO } else { self.keep_alive.saturating_sub(idle) }
    }

    pub fn has_expired(&self) -> bool {
        self.users == 0 && self.time_left().is_zero()
    }
}

impl Roster {
    pub fn resident(&mut self, offer: &Arc<Offer>) -> Option<&mut Resident> {
        self.residents.iter_mut().find(|resident| Arc::ptr_eq(&resident.offer, offer))
    }

    pub fn wait(&mut self, offer: &Arc<Offer>) -> Option<&mut Wait> {
        self.waits.iter_mut().find(|wait| Arc::ptr_eq(&wait.offer, offer))
    }

    /// Ends the wait for a model, and gives its requests.
    pub fn end_wait(&mut self, offer: &Arc<Offer>) -> Vec<Client> {
        let ended = self.waits.extract_if(.., |wait| Arc::ptr_eq(&wait.offer, offer));
        ended.flat_map(|wait| wait.clients).collect()
    }

    pub fn reserved(&self) -> u64 {
        self.residents.iter().map(|resident| resident.loaded.bytes).sum()
    }

    /// Whether a model must be unloaded before it runs again. A sole model stays, and fails the health check.
    pub fn is_broken(&self, resident: &Resident) -> bool {
        self.budget.is_some() && !resident.loaded.engine.is_running()
    }

    pub fn next(&mut self) -> Action {
        self.waits.retain_mut(|wait| {
            wait.clients.retain(|client| !client.is_closed());
            !wait.clients.is_empty()
        });
        let place =
            |wait: &Wait| self.residents.iter().position(|it| Arc::ptr_eq(&it.offer, &wait.offer));
        let places: Vec<_> = self.waits.iter().map(place).collect();
        let oldest = places.iter().position(Option::is_none);
        let needed = oldest.and_then(|wait| self.waits[wait].bytes);
        let victims = needed.map_or(Vec::new(), |bytes| self.victims(bytes));
        for index in 0..self.residents.len() {
            let is_leaving = victims.contains(&index) || self.is_broken(&self.residents[index]);
            self.residents[index].is_leaving = is_leaving;
        }

        for (wait, place) in self.waits.iter().zip(&places) {
            if place.is_some_and(|place| !self.residents[place].is_leaving) {
                return Action::Admit(Arc::clone(&wait.offer));
            }
        }
        let can_make_room = victims.iter().all(|&index| self.residents[index].users == 0);
        for (index, resident) in self.residents.iter().enumerate() {
            if resident.users == 0 && self.is_broken(resident) {
                return Action::Unload(index, "since its engine has stopped");
            } else if resident.has_expired() {
                return Action::Unload(
                    index,
                    if resident.is_withdrawn {
                        "since its files have changed"
                    } else {
                        "since its keep-alive is over"
                    },
                );
            } else if can_make_room && victims.contains(&index) {
                return Action::Unload(index, "to make room");
            }
        }
        let freed: u64 = victims.iter().map(|&index| self.residents[index].loaded.bytes).sum();
        for (index, wait) in
            self.waits.iter().enumerate().filter(|(index, _)| places[*index].is_none())
        {
            // A younger wait gets only the room that the oldest will not need.
            let claimed =
                needed.filter(|_| Some(index) != oldest).map_or(0, |it| it.saturating_sub(freed));
            match wait.bytes {
                None if self.budget.is_some() => return Action::Measure(Arc::clone(&wait.offer)),
                Some(bytes) if self.shortfall(bytes + claimed) > 0 => {}
                _ => return Action::Load(Arc::clone(&wait.offer)),
            }
        }
        let idle = self.residents.iter().filter(|resident| resident.users == 0);
        Action::Rest(idle.map(Resident::time_left).min().unwrap_or(Duration::MAX))
    }

    /// What must be freed before so many `bytes` fit.
    fn shortfall(&self, bytes: u64) -> u64 {
        self.budget.map_or(0, |budget| (self.reserved() + bytes).saturating_sub(budget))
    }

    /// The residents that must go for so many `bytes` to fit: idle ones before the others, and the least recently
    /// used first. One that is leaving already stays chosen, or busy models could take turns for ever.
    fn victims(&self, bytes: u64) -> Vec<usize> {
        let mut victims: Vec<_> = (0..self.residents.len()).collect();
        victims.sort_by_key(|&index| {
            let resident = &self.residents[index];
            (resident.users > 0, resident.users > 0 && !resident.is_leaving, resident.last_use)
        });
        // From the dearest on, each is spared if the rest are enough.
        let mut spare = self.reserved().saturating_sub(self.shortfall(bytes));
        victims.reverse();
        victims.retain(|&index| {
            let left = spare.checked_sub(self.residents[index].loaded.bytes);
            spare = left.unwrap_or(spare);
            left.is_none()
        });
        victims
    }
}
