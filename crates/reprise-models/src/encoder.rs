//! A network that takes whole texts, and gives a hidden vector for each of their tokens.

use std::ops::Range;

use reprise_backend::{Batch, Buffer, Executor, KvType, Matrix, Plan, Rows, WeightStore};
use reprise_formats::{Checkpoint, Config};

use crate::layer::{Layer, Step};
use crate::loader::Loader;
use crate::rope::Rope;
use crate::{Error, graphs};

/// An encoder whose weights are on a back end.
pub struct Encoder {
    embedding: Matrix,
    embedding_scale: Option<f32>,
    ropes: Vec<Rope>,
    /// The last leaves its result in `x`.
    layers: Vec<Box<dyn Layer>>,
    // The three buffers of a `Step`.
    x: Buffer,
    normed: Buffer,
    branch: Buffer,
    plan: Plan,
}

impl Encoder {
    pub(crate) fn load(
        checkpoint: &Checkpoint,
        backend: &mut dyn WeightStore,
    ) -> Result<Self, Error> {
        let Config { vocab_size, hidden_size, .. } = checkpoint.config;
        let mut loader = Loader::new(checkpoint.weights(), backend, KvType::default());
        Ok(Self {
            layers: graphs::load(checkpoint.family.graph, &mut loader)?,
            embedding: loader.table("embed", vocab_size, hidden_size)?,
            embedding_scale: loader.embedding_scale,
            ropes: loader.ropes.iter().map(|rope| rope.1).collect(),
            x: loader.own_buffer(hidden_size),
            normed: loader.own_buffer(hidden_size),
            branch: loader.own_buffer(hidden_size),
            plan: loader.plan,
        })
    }

    /// What an executor must hold.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The number of parts into which a forward pass can be cut.
    pub fn depth(&self) -> usize {
        self.layers.len()
    }

    /// Runs these `parts` of a forward pass, after the earlier ones on the same executor. Once all have run, the
    /// buffer that it returns has each row's final hidden vector.
    pub fn forward(&self, ops: &mut dyn Executor, batch: &Batch, parts: Range<usize>) -> Buffer {
        let Self { x, normed, branch, .. } = *self;
        if parts.start == 0 {
            ops.embed(batch, self.embedding, x);
            self.embedding_scale.inspect(|&scale| ops.scale(x, scale));
            self.ropes.iter().for_each(|rope| rope.prepare(ops, batch));
        }
        let mut step = Step {
            ops,
            batch,
            rows: Rows::All,
            x,
            normed,
            branch,
            ropes: &self.ropes,
            carried: &[],
        };
        self.layers[parts].iter().for_each(|layer| layer.apply(&mut step));
        x
    }
}
