//! The end of a step: logits for the rows that want them, a block at a time, sampled and scored on all threads.

use std::sync::{Mutex, PoisonError};

use arrayvec::ArrayVec;
use reprise_backend::{Buffer, Draw, Executor, LOGIT_ROWS};

use super::{Job, Runner};
use crate::cache::Cache;
use crate::sampling::{Score, Scratch};
use crate::{Error, Model, Result};

/// In the order in which a job takes them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Score,
    /// The negative prompt's logits, for the row that follows.
    Guide,
    Sample,
}

struct Row {
    job: usize,
    purpose: Purpose,
    position: usize,
    /// Where its final hidden vector starts.
    hidden: usize,
    score: Option<Score>,
}

pub struct Outputs {
    rows: Vec<Row>,
    hidden: Vec<f32>,
    /// One block's hidden vectors, in the order of its rows.
    block: Vec<f32>,
    /// One row of logits, while a device samples from what is made of it.
    logits: Vec<f32>,
    /// One for each thread.
    scratches: Vec<Mutex<Scratch>>,
}

impl Outputs {
    pub fn new(model: &Model, rows: usize) -> Self {
        let (width, vocab_size) = (model.info().hidden_size, model.info().vocab_size);
        let scratch = |_| Mutex::new(Scratch::reserved(vocab_size));
        Self {
            rows: Vec::with_capacity(rows),
            hidden: Vec::with_capacity(rows * width),
            block: Vec::with_capacity(LOGIT_ROWS * width),
            logits: Vec::new(),
            scratches: (0..model.backend().threads()).map(scratch).collect(),
        }
    }

    pub fn clear(&mut self) {
        self.rows.clear();
        self.hidden.clear();
    }

    /// Asks for the logits after a job's `position`, whose final hidden vector this is.
    pub fn want(&mut self, job: usize, position: usize, purpose: Purpose, hidden: &[f32]) {
        self.rows.push(Row { job, purpose, position, hidden: self.hidden.len(), score: None });
        self.hidden.extend_from_slice(hidden);
    }

    /// Hands each row's logits to its job.
    pub fn consume<J: AsMut<Job> + Send>(
        &mut self,
        runner: &mut Runner,
        jobs: &mut [J],
    ) -> Result<()> {
        let Runner { model, cache, ops, .. } = runner;
        self.rows.sort_unstable_by_key(|row| (row.job, row.purpose, row.position));
        let mut rest = &mut self.rows[..];
        while !rest.is_empty() {
            let len = rest.len().min(LOGIT_ROWS);
            let rows;
            (rows, rest) =
                rest.split_at_mut(len - usize::from(rest[len - 1].purpose == Purpose::Guide));
            self.block.clear();
            for row in &*rows {
                self.block
                    .extend_from_slice(&self.hidden[row.hidden..][..model.info().hidden_size]);
            }
            if ops.pipeline().is_some() {
                let logits = model.network().logits(&mut **ops, &self.block);
                let scratch = self.scratches[0].get_mut().unwrap_or_else(PoisonError::into_inner);
                let host = (&mut self.logits, scratch);
                consume_on_device(&mut **ops, logits, host, rows, jobs, cache)?;
                continue;
            }
            let logits = Runner::head(model, &mut **ops, &self.block)?;

            // A score stands alone. A stream's rows go in order, on one thread.
            let is_one_task = |a: &Row, b: &Row| a.job == b.job && a.purpose != Purpose::Score;
            let count = rows.chunk_by(is_one_task).count();
            let slots: ArrayVec<_, LOGIT_ROWS> =
                rows.iter().map(|row| jobs[row.job].as_mut().slot).collect();
            let (mut unclaimed, mut first) = (jobs.iter_mut().enumerate(), 0);
            let tasks = Mutex::new(rows.chunk_by_mut(is_one_task).map(|rows| {
                let is_stream = rows[0].purpose != Purpose::Score;
                let job = is_stream.then(|| unclaimed.find(|job| job.0 == rows[0].job)).flatten();
                first += rows.len();
                (job.map(|job| job.1.as_mut()), first - rows.len(), rows)
            }));
            model.backend().share_out(count, &|thread| {
                let task = tasks.lock().unwrap_or_else(PoisonError::into_inner).next();
                let Some((mut job, first, rows)) = task else { return };
                let scratch =
                    &mut *self.scratches[thread].lock().unwrap_or_else(PoisonError::into_inner);
                for (index, row) in (first..).zip(rows) {
                    let logits = ops.row(logits, index);
                    match &mut job {
                        None => {
                            row.score = Some(Score::new(
                                logits,
                                cache[slots[index]].tokens[row.position + 1],
                            ))
                        }
                        Some(_) if row.purpose == Purpose::Guide => scratch.keep_negative(logits),
                        Some(job) if job.awaits(row.position, cache) => {
                            job.sample(None, row.position, logits, cache, scratch)
                        }
                        Some(_) => {}
                    }
                }
            });
            for (row, &slot) in rows.iter().zip(&slots) {
                row.score
                    .into_iter()
                    .for_each(|score| cache[slot].keep_score(row.position + 1, score));
            }
        }
        Ok(())
    }
}

/// The device draws with the head's own submission. Rows that need the host go back to it one by one.
fn consume_on_device<J: AsMut<Job>>(
    ops: &mut dyn Executor,
    buffer: Buffer,
    (logits, scratch): (&mut Vec<f32>, &mut Scratch),
    rows: &[Row],
    jobs: &mut [J],
    cache: &mut Cache,
) -> Result<()> {
    let plan = |row: &Row| {
        let job = jobs[row.job].as_mut();
        let draw = job.draw(row.position).filter(|_| row.purpose == Purpose::Sample);
        (draw, draw.is_none() || job.reports_logprobs())
    };
    let plans: ArrayVec<_, LOGIT_ROWS> = rows.iter().map(plan).collect();
    let draws: ArrayVec<_, LOGIT_ROWS> =
        plans.iter().map(|plan| plan.0.unwrap_or(Draw::GREEDY)).collect();
    let wanted = plans.iter().any(|plan| plan.1).then_some(buffer);
    let device = ops.pipeline().expect("the device samples");
    let drawn = device.draw(buffer, &draws, wanted.as_slice()).map_err(Error::backend)?;

    for (index, (&Row { job, purpose, position, .. }, (draw, is_read))) in
        rows.iter().zip(plans).enumerate()
    {
        let job = jobs[job].as_mut();
        logits.clear();
        if is_read {
            logits.extend_from_slice(ops.row(buffer, index));
        }
        match purpose {
            Purpose::Score => {
                let score = Score::new(logits, cache[job.slot].tokens[position + 1]);
                cache[job.slot].keep_score(position + 1, score);
            }
            Purpose::Guide => scratch.keep_negative(logits),
            Purpose::Sample if !job.awaits(position, cache) => {}
            Purpose::Sample if draw.is_some() => {
                job.take(drawn[index].ok_or(Error::NoToken), position, logits, cache);
            }
            Purpose::Sample => job.sample(ops.pipeline(), position, logits, cache, scratch),
        }
    }
    Ok(())
}
