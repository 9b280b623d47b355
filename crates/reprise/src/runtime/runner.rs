//! A model, its executor and its cache: runs chunks of sequences as one flat batch.

use std::ops::Range;

use reprise_backend::{Batch, Buffer, Capacity, Chunk, Executor, LOGIT_ROWS, PAGE_TOKENS};

use super::flight::Flight;
use crate::cache::{Cache, Geometry, Need, Sequence, Slot};
use crate::options::Limits;
use crate::scheduler::{self, Claim};
use crate::{Error, Model, Result};

/// Sequences that a batch has room for from the start. More make it grow.
const EXPECTED_SEQUENCES: usize = 128;

pub struct Runner {
    pub model: Model,
    pub limits: Limits,
    pub cache: Cache,
    pub ops: Box<dyn Executor>,
    /// Rows that the model has run.
    pub computed: u64,
    pub(super) batch: Batch,
    /// The step that is under way between two calls.
    pub(super) flight: Option<Flight>,
}

impl Runner {
    pub fn new(model: &Model, limits: Limits) -> Result<Self> {
        let plan = model.network().plan();
        let capacity = Capacity { tokens: limits.batch, pages: limits.pages };
        let listed = plan.groups.len() * limits.context.div_ceil(PAGE_TOKENS) + plan.state_pages();
        let mut batch = Batch::with_capacity(limits.batch, EXPECTED_SEQUENCES * listed);
        batch.context_limit = limits.context;
        Ok(Self {
            model: model.clone(),
            limits,
            computed: 0,
            ops: model.backend().executor(plan, capacity).map_err(Error::backend)?,
            cache: Cache::new(limits.pages, Geometry::new(plan), limits.context),
            batch,
            flight: None,
        })
    }

    /// Identifies all that decides the numbers.
    pub fn fingerprint(&self) -> u128 {
        self.model.fingerprint() ^ u128::from(self.model.network().is_long(self.limits.context))
    }

    /// Schedules the claims, and runs and commits their chunks. `first_output` gives each claim's first
    /// position whose final hidden vector is wanted. A sequence keeps that of its last token, and `output`
    /// receives the others.
    pub fn advance(
        &mut self,
        claims: &mut [Claim],
        first_output: impl Fn(&Claim, &Sequence) -> usize,
        mut output: impl FnMut(&Claim, usize, &[f32]),
    ) -> Result<()> {
        if let Some(flight) = self.flight.take() {
            self.absorb(&flight);
            self.land(flight)?;
        }
        let Self { cache, ops, batch, .. } = self;
        scheduler::schedule(claims, cache, self.limits.batch, |from, to| ops.copy_page(from, to));
        let scheduled = || claims.iter().filter(|claim| !claim.chunk.is_empty());
        let outputs = |claim: &Claim, sequence: &Sequence| {
            first_output(claim, sequence).clamp(claim.chunk.start, claim.chunk.end)..claim.chunk.end
        };

        let guesses = |claim: &Claim, sequence: &Sequence| {
            claim.chunk.end.saturating_sub(sequence.tokens.len() - claim.guesses)
        };

        batch.clear();
        for claim in scheduled() {
            let sequence = &cache[claim.slot];
            let (outputs, guesses) = (outputs(claim, sequence).len(), guesses(claim, sequence));
            batch.push(Chunk { outputs, guesses, ..chunk(sequence, claim.chunk.clone()) });
        }
        if batch.tokens().is_empty() {
            return Ok(());
        }
        let hidden = self.model.network().forward(&mut **ops, batch);
        if let Err(error) = ops.finish(&[hidden]) {
            scheduled().for_each(|claim| cache.unprocess(claim.slot, 0));
            return Err(Error::backend(error));
        }

        self.computed += batch.tokens().len() as u64;
        let mut rows = (0..).map(|row| ops.row(hidden, row));
        for claim in scheduled() {
            let sequence = &mut cache[claim.slot];
            for (position, hidden) in outputs(claim, sequence).zip(&mut rows) {
                if position + 1 == sequence.tokens.len() {
                    sequence.keep_hidden(position + 1, hidden);
                } else {
                    output(claim, position, hidden);
                }
            }
            sequence.processed = claim.chunk.end;
            sequence.absorbed = claim.chunk.end - guesses(claim, sequence);
            sequence.computed += claim.chunk.len() as u64;
            sequence.fresh += claim.chunk.len();
        }
        Ok(())
    }

    /// Takes the step's right guesses into the recurrent states. `settled` gives a claim's length with them.
    pub fn replay(
        &mut self,
        claims: &[Claim],
        mut settled: impl FnMut(&Claim, &Cache) -> usize,
    ) -> Result<()> {
        let Self { cache, ops, batch, .. } = self;
        let (mut is_any_right, is_recurrent) = (false, cache.geometry().state_pages > 0);
        batch.clear();
        for claim in claims.iter().filter(|claim| is_recurrent && claim.guesses > 0) {
            let (start, end) = (cache[claim.slot].absorbed, claim.chunk.end);
            if start < end {
                let right = settled(claim, cache).min(end);
                batch.push(Chunk { guesses: end - right, ..chunk(&cache[claim.slot], start..end) });
                cache[claim.slot].absorbed = right;
                is_any_right |= right > start;
            }
        }
        if is_any_right {
            self.model.network().replay(&mut **ops, batch);
            let undo = |_: &_| claims.iter().for_each(|claim| cache.unprocess(claim.slot, 0));
            ops.finish(&[]).inspect_err(undo).map_err(Error::backend)?;
        }
        Ok(())
    }

    /// Runs one step for one sequence, and returns the logits after it if they are then known.
    pub fn try_logits(&mut self, slot: Slot) -> Result<Option<&[f32]>> {
        self.cache.reuse(slot, Need::Logits);
        let claim = Claim::new(slot, Need::Logits, 0);
        self.advance(&mut [claim], |_, sequence| sequence.tokens.len() - 1, |_, _, _| ())?;
        let Some(hidden) = self.cache[slot].last_hidden() else { return Ok(None) };
        let logits = Self::head(&self.model, &mut *self.ops, hidden)?;
        Ok(Some(self.ops.row(logits, 0)))
    }

    /// Processes a sequence without looking in the cache, and adds the logits after each token from `start` on.
    pub fn all_logits(&mut self, slot: Slot, start: usize, logits: &mut Vec<f32>) -> Result<()> {
        let (len, width) = (self.cache[slot].tokens.len(), self.model.info().hidden_size);
        let mut hidden = Vec::new();
        while start < len && self.cache[slot].processed < len {
            let claim = Claim::new(slot, Need::State, 0);
            self.advance(&mut [claim], |_, _| start, |_, _, row| hidden.extend_from_slice(row))?;
        }
        hidden.extend(self.cache[slot].last_hidden().filter(|_| start < len).unwrap_or_default());
        for block in hidden.chunks(LOGIT_ROWS * width) {
            let buffer = Self::head(&self.model, &mut *self.ops, block)?;
            (0..block.len() / width).for_each(|row| logits.extend(self.ops.row(buffer, row)));
        }
        Ok(())
    }

    /// Computes the logits of some final hidden vectors.
    pub fn head(model: &Model, ops: &mut dyn Executor, hidden: &[f32]) -> Result<Buffer> {
        let logits = model.network().logits(ops, hidden);
        ops.finish(&[logits]).map_err(Error::backend)?;
        Ok(logits)
    }
}

fn chunk(sequence: &Sequence, positions: Range<usize>) -> Chunk<'_> {
    let Sequence { tokens, pages, state, .. } = sequence;
    Chunk { start: positions.start, tokens: &tokens[positions], pages, state, ..Chunk::default() }
}
