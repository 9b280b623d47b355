//! The third stage of a step: runs the model on its device. It reads the cache, and never changes it.

use std::time::Instant;

use arrayvec::ArrayVec;
use reprise_backend::{Adapter, Batch, Buffer, Capacity, Chunk, Executor, PIPELINED_ROWS, Rows};

use super::Job;
use super::head::Head;
use super::plan::{StepPlan, tentative_rows};
use crate::cache::{Cache, PageCopy, Sequence, Slot};
use crate::options::Limits;
use crate::scheduler::{Entry, Schedule};
use crate::{Error, Model, Result, Score};

pub struct ModelRunner {
    pub model: Model,
    pub ops: Box<dyn Executor>,
    context: usize,
    /// The rows that the model has run.
    computed: u64,
    head: Head,
    outcome: Outcome,
    replayed: Batch,
}

/// A step that the device has been given.
pub struct Launched {
    pub schedule: Schedule,
    pub start: Instant,
    /// The buffer with its output rows' hidden vectors, unless it runs no row.
    hidden: Option<Buffer>,
    /// The buffer with a pipelined step's logits, if they come back to the host.
    logits: Option<Buffer>,
}

/// What a step gives, beside the tokens and logits that its jobs have taken.
pub struct Outcome {
    /// The final hidden vectors of the entries' outputs, end to end.
    hidden: Vec<f32>,
    width: usize,
    /// Each sequence's are in the order of their positions.
    pub scores: Vec<(Slot, Score)>,
}

impl Outcome {
    pub fn hidden(&self, output: usize) -> &[f32] {
        &self.hidden[output * self.width..][..self.width]
    }
}

impl ModelRunner {
    pub fn new(model: &Model, limits: Limits) -> Result<Self> {
        let capacity = Capacity { tokens: limits.rows(model), pages: limits.pages };
        let (plan, width) = (model.network().plan(), model.info().hidden_size);
        let hidden = Vec::with_capacity(limits.batch * width);
        let mut ops = model.backend().executor(plan, capacity).map_err(Error::backend)?;
        if let Some(device) = ops.pipeline() {
            device.suppress(model.tokenizer().suppressed_tokens());
        }
        Ok(Self {
            model: model.clone(),
            ops,
            context: limits.context,
            computed: 0,
            head: Head::new(model),
            outcome: Outcome { hidden, width, scores: Vec::new() },
            replayed: Batch::with_capacity(PIPELINED_ROWS, 0, PIPELINED_ROWS * plan.state_pages()),
        })
    }

    /// Identifies everything but the tokens that decides the numbers: the model, the RoPE factors that the
    /// context limit chooses, and the adapter.
    pub fn fingerprint(&self, adapter: Option<Adapter>) -> u128 {
        let is_long = self.model.network().is_long(self.context);
        self.model.adapted(self.model.fingerprint() ^ u128::from(is_long), adapter)
    }

    pub fn computed(&self) -> u64 {
        self.computed
    }

    pub(super) fn can_pipeline(&mut self) -> bool {
        self.ops.pipeline().is_some() && !self.model.network().plan().reads_tokens
    }

    pub(super) fn copy_pages(&mut self, copies: &[PageCopy]) {
        copies.iter().for_each(|copy| self.ops.copy_page(copy.from, copy.to));
    }

    /// Queues a step's forward pass, and for a pipelined step its sampling too.
    pub(super) fn launch(&mut self, schedule: Schedule, plan: &StepPlan) -> Launched {
        let start = Instant::now();
        self.copy_pages(&schedule.copies);
        let rows = plan.batch.count(Rows::All);
        if rows == 0 {
            return Launched { schedule, start, hidden: None, logits: None };
        }
        self.computed += rows as u64;
        let network = self.model.network();
        let hidden = network.forward(&mut *self.ops, &plan.batch);
        if !schedule.is_pipelined {
            return Launched { schedule, start, hidden: Some(hidden), logits: None };
        }
        let logits = network.logits_of(&mut *self.ops, hidden);
        let wanted: &[_] = if plan.reads_logits { &[hidden, logits] } else { &[hidden] };
        self.ops.pipeline().expect("the device samples").launch(logits, &plan.draws, wanted);
        Launched {
            schedule,
            start,
            hidden: Some(hidden),
            logits: plan.reads_logits.then_some(logits),
        }
    }

    /// Waits for a step, and hands each job its tokens or logits. `plan` is that of the latest launch, which is
    /// this step's own unless it is pipelined.
    pub(super) fn finish(
        &mut self,
        step: &Launched,
        plan: &StepPlan,
        cache: &Cache,
        jobs: &mut [Job],
    ) -> Result<()> {
        self.outcome.scores.clear();
        if step.schedule.is_pipelined {
            return self.finish_pipelined(step, cache, jobs);
        }
        if let Some(hidden) = step.hidden {
            let network = self.model.network();
            let for_head =
                network.draft_head().map(|_| network.draft_input().0).filter(|&it| it != hidden);
            let wanted: ArrayVec<_, 2> = [hidden].into_iter().chain(for_head).collect();
            self.ops.finish(&wanted).map_err(Error::backend)?;
        }
        self.read_hidden(step);
        let Self { model, ops, head, outcome, .. } = self;
        head.run(model, &mut **ops, &plan.logit_rows, outcome, cache, jobs)?;
        if self.replay(&step.schedule.entries, false, cache, jobs) {
            self.ops.finish(&[]).map_err(Error::backend)?;
        }
        Ok(())
    }

    /// That of the step that was last finished.
    pub(super) fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    fn finish_pipelined(&mut self, step: &Launched, cache: &Cache, jobs: &mut [Job]) -> Result<()> {
        let device = self.ops.pipeline().expect("the device samples");
        let drawn = device.wait().map_err(Error::backend)?;
        self.read_hidden(step);
        let logits = |row| step.logits.map_or(&[][..], |logits| self.ops.row(logits, row));
        let entries = &step.schedule.entries;
        let is_kept = |entry: &&Entry| cache[entry.slot].in_flight() > 0;
        for (row, entry) in entries.iter().enumerate().filter(|(_, entry)| is_kept(entry)) {
            let Some(job) =
                entry.job.map(|job| &mut jobs[job]).filter(|job| job.slot == entry.slot)
            else {
                continue;
            };
            let (sequence, position) = (&cache[entry.slot], entry.rows.start);
            let scratch = self.head.scratch();
            if job.draw(position).is_some() {
                job.take_drawn(drawn[row], logits(row), position, sequence, scratch);
                continue;
            }
            if let Some(negative) = job.negative_slot() {
                // If its row was rolled back, a later step runs that again.
                if !entries.get(row + 1).is_some_and(|it| it.slot == negative && is_kept(&it)) {
                    continue;
                }
                scratch.keep_negative(logits(row + 1));
            }
            job.consume(logits(row), position, sequence, None, scratch);
        }
        Ok(())
    }

    fn read_hidden(&mut self, step: &Launched) {
        self.outcome.hidden.clear();
        let Some(hidden) = step.hidden else { return };
        let outputs = step.schedule.entries.iter().map(|entry| entry.outputs().len()).sum();
        (0..outputs)
            .for_each(|row| self.outcome.hidden.extend_from_slice(self.ops.row(hidden, row)));
    }

    /// Queues the tentative rows of the latest forward pass for the recurrent states to take in, as far as
    /// they stay. Says whether there were any.
    pub(super) fn replay(
        &mut self,
        entries: &[Entry],
        is_pipelined: bool,
        cache: &Cache,
        jobs: &[Job],
    ) -> bool {
        if cache.geometry().state_pages == 0 {
            return false;
        }
        self.replayed.clear();
        for entry in entries {
            let sequence = &cache[entry.slot];
            let tentative = tentative_rows(entry, sequence, is_pipelined);
            if tentative == 0 {
                continue;
            }
            // The layers have kept the rows' inputs, so only the number of tokens matters.
            let rejected =
                Chunk { tokens: &[0; PIPELINED_ROWS][..tentative], tentative, ..Chunk::default() };
            self.replayed.push(match kept_rows(entry, sequence, jobs) {
                0 => rejected,
                kept => Chunk {
                    start: entry.rows.end - tentative,
                    tentative: entry.rows.len() - kept,
                    state: sequence.recurrent(),
                    ..rejected
                },
            });
        }
        let is_any_kept = self.replayed.count(Rows::Tentative) < self.replayed.count(Rows::All);
        if is_any_kept {
            self.model.network().replay(&mut *self.ops, &self.replayed);
        }
        is_any_kept
    }
}

/// How many of an entry's rows stay: all but its rejected drafts, or none if they were rolled back.
pub fn kept_rows(entry: &Entry, sequence: &Sequence, jobs: &[Job]) -> usize {
    if sequence.in_flight() == 0 {
        return 0;
    }
    let accepted = entry.job.map_or(0, |job| jobs[job].accepted(sequence));
    entry.rows.end.min(sequence.confirmed_len() + accepted) - entry.rows.start
}
