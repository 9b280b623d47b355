//! The output head: logits for the rows that need them, a block at a time, sampled and scored on all threads.

use std::sync::{Mutex, OnceLock, PoisonError};

use arrayvec::ArrayVec;
use reprise_backend::{Backend, Buffer, Draw, Executor, LOGIT_ROWS};

use super::plan::{LogitRow, Purpose};
use super::runner::Outcome;
use super::{Job, Output};
use crate::cache::{Cache, Slot};
use crate::sampling::{Score, Scratch};
use crate::{Error, Model, Result};

pub struct Head {
    /// The hidden vectors of one block.
    hidden: Vec<f32>,
    /// One row of logits, while a device samples from what is made of it.
    logits: Vec<f32>,
    /// One for each thread.
    scratches: Vec<Mutex<Scratch>>,
}

/// Up to [`LOGIT_ROWS`] rows, and the buffer for their logits.
#[derive(Clone, Copy)]
struct Block<'a> {
    rows: &'a [LogitRow],
    logits: Buffer,
    cache: &'a Cache,
}

impl Block<'_> {
    fn score(&self, row: &LogitRow, logits: &[f32]) -> (Slot, Score) {
        (row.slot, Score::new(logits, self.cache[row.slot].tokens()[row.position + 1]))
    }
}

impl Head {
    pub fn new(model: &Model) -> Self {
        let scratch = |_| Mutex::new(Scratch::reserved(model.info().vocab_size));
        Self {
            hidden: Vec::with_capacity(LOGIT_ROWS * model.info().hidden_size),
            logits: Vec::new(),
            scratches: (0..model.backend().threads()).map(scratch).collect(),
        }
    }

    /// One for the calling thread.
    pub fn scratch(&mut self) -> &mut Scratch {
        self.scratches[0].get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// Computes each row's logits, and hands them to its job or adds its score to the `outcome`.
    pub fn run(
        &mut self,
        model: &Model,
        ops: &mut dyn Executor,
        mut rows: &[LogitRow],
        outcome: &mut Outcome,
        cache: &Cache,
        jobs: &mut [Job],
    ) -> Result<()> {
        while !rows.is_empty() {
            let len = rows.len().min(model.network().logit_rows());
            // A negative prompt's row stays with the row that it guides.
            let (block, rest) =
                rows.split_at(len - usize::from(rows[len - 1].purpose == Purpose::Guide));
            rows = rest;
            self.hidden.clear();
            for row in block {
                let hidden = match (row.output, jobs[row.job].output()) {
                    (Some(output), _) => Some(outcome.hidden(output)),
                    (None, Output::Replay(replay)) => replay.guide_for(row.position),
                    (None, _) => cache[row.slot].last_hidden(),
                };
                self.hidden.extend_from_slice(hidden.expect("the plan found it"));
            }
            let block =
                Block { rows: block, logits: model.network().logits(ops, &self.hidden), cache };
            if ops.pipeline().is_some() {
                self.run_on_device(ops, block, jobs, &mut outcome.scores)?;
            } else {
                ops.finish(&[block.logits]).map_err(Error::backend)?;
                let threads = model.backend();
                score_on_host(&*threads, ops, block, &mut outcome.scores);
                self.consume_on_host(&*threads, ops, block, jobs);
            }
        }
        Ok(())
    }

    /// Each job's rows go in order, on one thread.
    fn consume_on_host(
        &self,
        threads: &dyn Backend,
        ops: &dyn Executor,
        block: Block<'_>,
        jobs: &mut [Job],
    ) {
        let is_consumed = |rows: &[LogitRow]| rows[0].purpose != Purpose::Score;
        let by_job = || block.rows.chunk_by(|a, b| a.job == b.job);
        let (mut jobs, mut next_index) = (jobs.iter_mut().enumerate(), 0);
        let tasks = Mutex::new(by_job().filter_map(|rows| {
            let indices = next_index..next_index + rows.len();
            next_index = indices.end;
            let (_, job) = jobs.find(|(index, _)| *index == rows[0].job)?;
            is_consumed(rows).then_some((job, indices))
        }));
        threads.share_out(by_job().filter(|rows| is_consumed(rows)).count(), &|thread| {
            let task = tasks.lock().unwrap_or_else(PoisonError::into_inner).next();
            let Some((job, indices)) = task else { return };
            let scratch =
                &mut *self.scratches[thread].lock().unwrap_or_else(PoisonError::into_inner);
            for index in indices {
                let (row, logits) = (&block.rows[index], ops.row(block.logits, index));
                let sequence = &block.cache[row.slot];
                if row.purpose == Purpose::Guide {
                    scratch.keep_negative(logits);
                } else if job.awaits(row.position, sequence) {
                    job.consume(logits, row.position, sequence, None, scratch);
                }
            }
        });
    }

    /// The device draws in the head's own submission. The host samples the rows that need it.
    fn run_on_device(
        &mut self,
        ops: &mut dyn Executor,
        block: Block<'_>,
        jobs: &mut [Job],
        scores: &mut Vec<(Slot, Score)>,
    ) -> Result<()> {
        let is_read =
            |row: &LogitRow, job: &Job| job.draw(row.position).is_none() || job.reports_logprobs();
        let draws: ArrayVec<_, LOGIT_ROWS> = block
            .rows
            .iter()
            .map(|row| jobs[row.job].draw(row.position).unwrap_or(Draw::GREEDY))
            .collect();
        let wanted =
            block.rows.iter().any(|row| is_read(row, &jobs[row.job])).then_some(block.logits);
        let device = ops.pipeline().expect("the device samples");
        let drawn = device.draw(block.logits, &draws, wanted.as_slice()).map_err(Error::backend)?;

        let scratch = self.scratches[0].get_mut().unwrap_or_else(PoisonError::into_inner);
        for (index, row) in block.rows.iter().enumerate() {
            let (job, sequence) = (&mut jobs[row.job], &block.cache[row.slot]);
            self.logits.clear();
            if is_read(row, job) {
                self.logits.extend_from_slice(ops.row(block.logits, index));
            }
            match row.purpose {
                Purpose::Score => scores.push(block.score(row, &self.logits)),
                Purpose::Guide => scratch.keep_negative(&self.logits),
                Purpose::Consume if !job.awaits(row.position, sequence) => {}
                Purpose::Consume if job.draw(row.position).is_some() => {
                    job.take_drawn(drawn[index], &self.logits, row.position, sequence, scratch);
                }
                Purpose::Consume => {
                    job.consume(&self.logits, row.position, sequence, ops.pipeline(), scratch);
                }
            }
        }
        Ok(())
    }
}

/// Each score stands alone, so any thread may take any row.
fn score_on_host(
    threads: &dyn Backend,
    ops: &dyn Executor,
    block: Block<'_>,
    scores: &mut Vec<(Slot, Score)>,
) {
    let scored = || block.rows.iter().enumerate().filter(|(_, row)| row.purpose == Purpose::Score);
    let results = [const { OnceLock::new() }; LOGIT_ROWS];
    let tasks = Mutex::new(scored());
    threads.share_out(scored().count(), &|_| {
        let task = tasks.lock().unwrap_or_else(PoisonError::into_inner).next();
        if let Some((index, row)) = task {
            results[index].get_or_init(|| block.score(row, ops.row(block.logits, index)));
        }
    });
    scores.extend(results.into_iter().filter_map(OnceLock::into_inner));
}
