//! A model, its executor and its cache: runs chunks of sequences as one flat batch.

use reprise_backend::{Batch, Buffer, Capacity, Executor, PAGE_TOKENS};

use crate::cache::{Cache, Need, Sequence, Slot};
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
    batch: Batch,
}

impl Runner {
    pub fn new(model: &Model, limits: Limits) -> Result<Self> {
        let plan = model.network().plan();
        let capacity = Capacity { tokens: limits.batch, pages: limits.pages };
        let listed = plan.groups.len() * limits.context.div_ceil(PAGE_TOKENS);
        Ok(Self {
            model: model.clone(),
            limits,
            computed: 0,
            ops: model.backend().executor(plan, capacity).map_err(Error::backend)?,
            cache: Cache::new(limits.pages, plan.groups.len(), limits.context),
            batch: Batch::with_capacity(limits.batch, EXPECTED_SEQUENCES * listed),
        })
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
        let Self { cache, ops, batch, .. } = self;
        scheduler::schedule(claims, cache, self.limits.batch, |from, to| ops.copy_page(from, to));
        let scheduled = || claims.iter().filter(|claim| !claim.chunk.is_empty());
        let outputs = |claim: &Claim, sequence: &Sequence| {
            first_output(claim, sequence).clamp(claim.chunk.start, claim.chunk.end)..claim.chunk.end
        };

        batch.clear();
        for claim in scheduled() {
            let sequence = &cache[claim.slot];
            let tokens = &sequence.tokens[claim.chunk.clone()];
            batch.push(tokens, claim.chunk.start, outputs(claim, sequence).len(), &sequence.pages);
        }
        if batch.tokens().is_empty() {
            return Ok(());
        }
        let hidden = self.model.network().forward(&mut **ops, batch);
        if let Err(error) = ops.finish() {
            scheduled().for_each(|claim| cache.unprocess(claim.slot, claim.chunk.start));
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
            sequence.computed += claim.chunk.len() as u64;
            sequence.fresh += claim.chunk.len();
        }
        Ok(())
    }

    /// Runs one step for one sequence, and returns the logits after it if they are then known.
    pub fn try_logits(&mut self, slot: Slot) -> Result<Option<&[f32]>> {
        self.cache.reuse(slot, Need::Logits);
        let claim = Claim { slot, need: Need::Logits, job: 0, is_decoding: false, chunk: 0..0 };
        self.advance(&mut [claim], |_, sequence| sequence.tokens.len() - 1, |_, _, _| ())?;
        let Some(hidden) = self.cache[slot].last_hidden() else { return Ok(None) };
        let logits = Self::head(&self.model, &mut *self.ops, hidden)?;
        Ok(Some(self.ops.row(logits, 0)))
    }

    /// Computes the logits of some final hidden vectors.
    pub fn head(model: &Model, ops: &mut dyn Executor, hidden: &[f32]) -> Result<Buffer> {
        let logits = model.network().logits(ops, hidden);
        ops.finish().map_err(Error::backend)?;
        Ok(logits)
    }

    /// Fills the page that follows a sequence's whole pages with exported bytes that cover `count` tokens.
    /// Says whether there was room.
    pub fn import(&mut self, slot: Slot, count: usize, bytes: &[u8]) -> bool {
        let Self { cache, ops, .. } = self;
        if !cache.reserve(slot, count, |from, to| ops.copy_page(from, to)) {
            return false;
        }
        let sequence = &mut cache[slot];
        for (list, bytes) in
            sequence.pages.iter().zip(bytes.chunks(bytes.len() / sequence.pages.len()))
        {
            ops.import_page(list[sequence.processed / PAGE_TOKENS], bytes);
        }
        sequence.processed += count;
        true
    }

    /// The bytes of a sequence's page `index` in every group.
    pub fn export(&mut self, slot: Slot, index: usize) -> Vec<u8> {
        let (sequence, page_bytes) = (&self.cache[slot], self.model.network().plan().page_bytes());
        let tokens = PAGE_TOKENS.min(sequence.processed - index * PAGE_TOKENS);
        let mut bytes = vec![0; sequence.pages.len() * page_bytes];
        for (group, out) in bytes.chunks_mut(page_bytes).enumerate() {
            self.ops.export_page(sequence.pages[group][index], group, tokens, out);
        }
        bytes
    }
}
