//! Decides whose tokens go into a step, and reserves their pages. It sees token ids and page ids, never a
//! tensor.

mod preemption;
mod prompts;

use std::ops::Range;

use crate::cache::snapshot::{INTERVAL, Reason};
use crate::cache::{Cache, Need, PageCopy, Sequence, Slot};

/// Prompt tokens in a step while a stream is running, so that the stream keeps moving.
const PREFILL_BESIDE_STREAMS: usize = 72;

/// What one step computes.
#[derive(Default)]
pub struct Schedule {
    /// Oldest job first, with the entries of one job together.
    pub entries: Vec<Entry>,
    /// The pages to copy before the step runs.
    pub copies: Vec<PageCopy>,
    /// The device samples, and the step is committed only after the next one has been launched.
    pub is_pipelined: bool,
}

/// One sequence's part in a step.
#[derive(Clone, Debug)]
pub struct Entry {
    pub slot: Slot,
    /// Its job's index. A step that is in flight between two calls may lose its jobs.
    pub job: Option<usize>,
    pub need: Need,
    /// All that is pending was generated: the last sampled token, and drafts.
    pub is_decode: bool,
    /// The next length at which a prompt diverges from what is cached, or later ones will from it.
    pub divergence: usize,
    /// Its rows cannot go beyond this length, since a picture follows that is yet to be encoded.
    pub encoded_len: usize,
    /// The encoder is working on its next tile, or will come to it whatever else runs.
    pub awaits_encoder: bool,
    /// The positions that the step computes. An entry that has to wait has none.
    pub rows: Range<usize>,
    /// Why the rows end where they do, if that is for a snapshot.
    pub stop: Option<Reason>,
    /// The first position whose final hidden vector is wanted.
    pub first_output: usize,
    /// Its token is still being drawn, in this row of the step before.
    pub drawn_in: Option<usize>,
}

impl Entry {
    /// An entry without rows, for a sequence that [`Cache::reuse`] has seen.
    pub fn new(slot: Slot, job: usize, need: Need, sequence: &Sequence) -> Self {
        // The last row always runs through every layer, so that later logits need only the output head.
        let last = sequence.tokens().len().saturating_sub(1);
        Self {
            slot,
            job: Some(job),
            need,
            is_decode: false,
            divergence: 0,
            encoded_len: usize::MAX,
            awaits_encoder: false,
            rows: 0..0,
            stop: None,
            first_output: need.first_output(sequence).unwrap_or(last),
            drawn_in: None,
        }
    }

    /// The rows whose final hidden vectors the step gives.
    pub fn outputs(&self) -> Range<usize> {
        self.first_output.clamp(self.rows.start, self.rows.end)..self.rows.end
    }

    /// Why its `sequence` is worth a snapshot once the rows are processed, if it is.
    pub fn snapshot_reason(&self, sequence: &Sequence) -> Option<Reason> {
        if self.is_decode {
            let is_due = sequence.processed() / INTERVAL > sequence.last_snapshot() / INTERVAL;
            is_due.then_some(Reason::Periodic)
        } else if sequence.processed() == sequence.tokens().len() {
            Some(Reason::Boundary)
        } else {
            self.stop
        }
    }

    fn pending(&self, cache: &Cache) -> usize {
        self.need.pending(&cache[self.slot])
    }

    /// Whether it runs in this step, or would but for a picture that is being encoded. Either way it has a claim on pages
    /// before younger work.
    fn is_under_way(&self) -> bool {
        !self.rows.is_empty() || self.awaits_encoder
    }

    /// Takes the sequence's next `count` positions, or as many as are pending and can run.
    fn grant(&mut self, count: usize, cache: &Cache) {
        let start = cache[self.slot].processed();
        self.rows = start..self.encoded_len.min(start + count.min(self.pending(cache)));
    }
}

/// Gives the entries their rows, `budget` in all, and reserves the pages for them.
pub fn schedule(schedule: &mut Schedule, cache: &mut Cache, budget: usize) {
    let for_prompts = grant_decodes(&mut schedule.entries, cache, budget);
    prompts::grant(&mut schedule.entries, cache, for_prompts);
    prompts::hold_back(&mut schedule.entries, cache, budget);
    preemption::reserve(schedule, cache);
}

/// Streams go first, but leave half the budget to any prompts. Returns the rows that prompts may have.
fn grant_decodes(entries: &mut [Entry], cache: &Cache, budget: usize) -> usize {
    let has_prompts = entries.iter().any(|entry| !entry.is_decode && entry.pending(cache) > 0);
    let for_decodes = if has_prompts { budget.div_ceil(2) } else { budget };
    let mut granted = 0;
    for entry in entries.iter_mut().filter(|entry| entry.is_decode) {
        entry.grant(for_decodes - granted, cache);
        granted += entry.rows.len();
    }
    let has_streams = entries.iter().any(|entry| entry.is_decode || entry.pending(cache) == 0);
    if has_streams { PREFILL_BESIDE_STREAMS.min(budget - granted) } else { budget }
}
