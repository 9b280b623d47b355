//! A network in which each token sees the earlier ones, through the state that it keeps.

use std::collections::HashMap;

use reprise_backend::{
    Batch, Buffer, Executor, Height, KvType, Linear, Matrix, PictureRows, Plan, Rows, WeightStore,
};
use reprise_formats::{self as formats, Checkpoint, Config};

use crate::layer::Step;
use crate::loader::Loader;
use crate::stack::Stack;
use crate::{DraftHead, Error, graphs};

/// A decoder whose weights are on a back end.
pub struct Network {
    embedding: Matrix,
    embedding_scale: Option<f32>,
    stack: Stack,
    head: Linear,
    logit_scale: Option<f32>,
    logit_cap: Option<f32>,
    head_input: Buffer,
    pub(crate) logits: Buffer,
    logit_rows: usize,
    plan: Plan,
    decode_bytes: u64,
    projections: HashMap<String, Matrix>,
    draft_head: Option<DraftHead>,
}

impl Network {
    pub(crate) fn load(
        checkpoint: &Checkpoint,
        backend: &mut dyn WeightStore,
        kv: KvType,
    ) -> Result<Self, Error> {
        let Config { vocab_size, hidden_size, logit_cap, .. } = checkpoint.config;
        let logit_rows = backend.logit_rows();
        let mut loader = Loader::new(checkpoint.weights(), backend, kv);
        if loader.plan.groups.is_empty() {
            return Err(Error::Layers);
        }
        let layers = graphs::load(checkpoint.family.graph, &mut loader)?;
        let embedding = loader.table("embed", vocab_size, hidden_size)?;
        Ok(Self {
            embedding,
            embedding_scale: loader.embedding_scale,
            stack: Stack::load(&mut loader, layers)?,
            head: loader.head(embedding)?,
            logit_scale: checkpoint.config.scales.logits,
            logit_cap,
            head_input: loader.plan.buffer(Height::Fixed(logit_rows), hidden_size),
            logits: loader.plan.buffer(Height::Fixed(logit_rows), vocab_size),
            logit_rows,
            plan: loader.plan,
            decode_bytes: loader.decode_bytes,
            projections: loader.projections,
            draft_head: None,
        })
    }

    /// What an executor must hold.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub(crate) fn projection(&self, name: &str) -> Option<Matrix> {
        self.projections.get(name).copied()
    }

    /// The most rows of logits that exist at a time.
    pub fn logit_rows(&self) -> usize {
        self.logit_rows
    }

    /// Bytes of the matrices that are read for each token.
    pub fn decode_bytes(&self) -> u64 {
        self.decode_bytes
    }

    /// Whether this context limit takes other RoPE factors than a short one, and so gives other numbers.
    pub fn is_long(&self, context_limit: usize) -> bool {
        self.stack.ropes.iter().any(|rope| rope.is_long(context_limit))
    }

    /// Stores every row's state, and returns the buffer with the output rows' final hidden vectors.
    pub fn forward(&self, ops: &mut dyn Executor, batch: &Batch) -> Buffer {
        ops.set_adapters(batch, Rows::All);
        self.embed(ops, batch, self.stack.x);
        self.stack.run(ops, batch, |step, level| self.take_in_pictures(step, level));
        self.stack.normed
    }

    pub(crate) fn embed(&self, ops: &mut dyn Executor, batch: &Batch, out: Buffer) {
        ops.embed(batch, self.embedding, out);
        self.embedding_scale.inspect(|&scale| ops.scale(out, scale));
    }

    pub(crate) fn load_draft_head(
        &mut self,
        head: &formats::DraftHead,
        config: &Config,
        backend: &mut dyn WeightStore,
    ) -> Result<(), Error> {
        self.draft_head = Some(DraftHead::load(head, config, &mut self.plan, backend)?);
        Ok(())
    }

    /// Its draft head, if one is loaded.
    pub fn draft_head(&self) -> Option<&DraftHead> {
        self.draft_head.as_ref()
    }

    /// The buffer in which [`Self::forward`] leaves what a draft head takes of each output row, and that buffer's width.
    pub fn draft_input(&self) -> (Buffer, usize) {
        let buffer = self.stack.draft_input();
        (buffer, self.plan.buffers[buffer.0].width)
    }

    /// The first level of a picture's embeddings takes the place of its rows, and each further one is added to them.
    fn take_in_pictures(&self, step: &mut Step<'_>, level: usize) {
        let (batch, width) = (step.batch, self.plan.buffers[self.stack.x.0].width);
        for PictureRows { rows, embeddings, first } in batch.pictures() {
            if let Some(values) = embeddings.get(level) {
                let values = &values[first * width..][..rows.len() * width];
                step.ops.patch(self.stack.x, rows.start, values, level > 0);
            }
        }
    }

    /// Plans for pictures of so many rows that see each other.
    pub fn plan_for_spans(&mut self, rows: usize) {
        self.plan.longest_span = rows;
    }

    /// Takes the last step's tentative rows into the recurrent states, as far as they stay. `batch` has all those
    /// rows in their order, and marks as tentative only the ones that are taken back.
    pub fn replay(&self, ops: &mut dyn Executor, batch: &Batch) {
        self.stack.layers.iter().for_each(|layer| layer.replay(ops, batch));
    }

    /// Returns the buffer with the logits of up to [`Self::logit_rows`] hidden vectors.
    pub fn logits(&self, ops: &mut dyn Executor, hidden: &[f32]) -> Buffer {
        ops.write(self.head_input, hidden);
        self.logits_of(ops, self.head_input)
    }

    /// The same for hidden vectors that are on the device.
    pub fn logits_of(&self, ops: &mut dyn Executor, hidden: Buffer) -> Buffer {
        ops.linear(hidden, &[(self.head, self.logits)]);
        self.logit_scale.inspect(|&scale| ops.scale(self.logits, scale));
        if let Some(cap) = self.logit_cap {
            ops.soft_cap(self.logits, cap);
        }
        self.logits
    }
}
