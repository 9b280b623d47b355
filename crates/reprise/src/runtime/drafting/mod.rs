//! Drafts of a stream's next tokens, for speculative decoding. They decide what a step computes, never what
//! is sampled.

mod acceptance;
mod draft_model;
mod head;
mod history;
mod lookup;
mod pace;

use std::time::Duration;

use arrayvec::ArrayVec;
use reprise_backend::Executor;

pub use self::acceptance::Acceptance;
use self::draft_model::DraftModel;
pub use self::head::HeadDrafter;
use self::lookup::PromptLookup;
use super::Job;
use crate::cache::{Cache, Slot};
use crate::options::Limits;
use crate::scheduler::Entry;
use crate::{Model, Result, Sampler, Speculation};

pub const MAX_DRAFTS: usize = reprise_backend::DRAFT_ROWS;

pub type Drafts = ArrayVec<u32, MAX_DRAFTS>;

/// One stream, as a drafter sees it.
pub struct DraftRequest<'a> {
    pub slot: Slot,
    pub cache: &'a Cache,
    /// Its sampler, whose random numbers make a draft likelier to agree.
    pub sampler: &'a Sampler,
    pub acceptance: &'a mut Acceptance,
    /// The most drafts that the step has room for.
    pub most: usize,
}

/// A step that has run, and is yet to be committed.
pub struct RanStep<'a> {
    pub entries: &'a [Entry],
    pub cache: &'a Cache,
    pub jobs: &'a [Job],
    /// Its buffers still have the step's output rows.
    pub ops: &'a dyn Executor,
    pub time: Duration,
}

/// A source of drafts for all of a runtime's streams.
pub trait Drafter: Send {
    /// The tokens that are likely enough to come next to be worth their rows. `ops` is the model's executor.
    fn draft(&mut self, request: DraftRequest<'_>, ops: &mut dyn Executor) -> Result<Drafts>;

    /// Learns from a step.
    fn observe(&mut self, _step: &RanStep<'_>) {}

    /// Notes a pipelined step, which it cannot observe.
    fn skip_step(&mut self) {}

    /// It wants the hidden vectors of so many rows at the end of a prompt.
    fn observed_rows(&self) -> usize {
        0
    }

    /// About how many drafts there would be, found at little cost.
    fn forecast(&mut self, request: DraftRequest<'_>) -> usize {
        request.most
    }

    /// Whether it asks for [`Cache::continuation`], which needs an index.
    fn reads_cached_text(&self) -> bool {
        false
    }

    /// Forgets a stream that has ended.
    fn release(&mut self, _slot: Slot) {}
}

pub fn drafter(
    model: &Model,
    speculation: &Speculation,
    limits: Limits,
) -> Result<Option<Box<dyn Drafter>>> {
    Ok(match speculation {
        Speculation::Off => None,
        Speculation::Context if model.network().draft_head().is_some() => {
            Some(Box::new(HeadDrafter::new(model, limits)?))
        }
        Speculation::Context => Some(Box::new(PromptLookup)),
        Speculation::Draft(draft) => Some(Box::new(DraftModel::new(model, draft, limits)?)),
    })
}
