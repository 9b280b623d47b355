//! Rotary position embeddings.

use reprise_backend::{Batch, Buffer, Executor, Height, Plan, Vector, WeightStore};
use reprise_formats::RopeFrequencies;

/// A step computes its own angles, so no table grows with the context limit.
#[derive(Clone, Copy)]
pub struct Rope {
    short: Vector,
    long: Vector,
    long_above: Option<usize>,
    attention_factor: f32,
    /// The cosines and sines for each token of a step.
    pub rotations: Buffer,
}

impl Rope {
    pub fn load(
        frequencies: RopeFrequencies,
        backend: &mut dyn WeightStore,
        plan: &mut Plan,
    ) -> Self {
        let RopeFrequencies { short, long, long_above, attention_factor } = frequencies;
        Self {
            rotations: plan.buffer(Height::Tokens, 2 * short.len()),
            short: backend.load_vector(&short),
            long: backend.load_vector(&long),
            long_above,
            attention_factor,
        }
    }

    pub fn is_long(&self, context_limit: usize) -> bool {
        self.long_above.is_some_and(|length| context_limit > length)
    }

    fn frequencies(&self, batch: &Batch) -> Vector {
        if self.is_long(batch.context_limit) { self.long } else { self.short }
    }

    pub fn prepare(&self, ops: &mut dyn Executor, batch: &Batch) {
        ops.rotations(batch, self.frequencies(batch), self.attention_factor, self.rotations);
    }

    /// Writes those at the start of each row's block of `len` positions.
    pub fn prepare_for_blocks(
        &self,
        ops: &mut dyn Executor,
        batch: &Batch,
        len: usize,
        out: Buffer,
    ) {
        ops.block_rotations(batch, len, self.frequencies(batch), self.attention_factor, out);
    }
}
