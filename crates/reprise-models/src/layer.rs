//! What a layer is, and the step that it acts on.

use reprise_backend::{Activation, Batch, Buffer, Executor, LayerNorm, Linear, Norm, Rows};
use reprise_formats as formats;

use crate::Error;
use crate::rope::Rope;

/// The back end's name for the activation of an encoder's MLPs.
pub fn activation(activation: formats::Activation) -> Result<Activation, Error> {
    match activation {
        formats::Activation::Gelu => Ok(Activation::ExactGelu),
        formats::Activation::GeluTanh => Ok(Activation::Gelu),
        formats::Activation::Silu => Ok(Activation::Silu),
        _ => Err(Error::Layers),
    }
}

/// Something that acts on the residual stream.
pub trait Layer: Send + Sync {
    fn apply(&self, step: &mut Step<'_>);

    /// See [`crate::Network::replay`].
    fn replay(&self, _ops: &mut dyn Executor, _batch: &Batch) {}
}

/// Normalises the stream itself.
impl Layer for Norm {
    fn apply(&self, step: &mut Step<'_>) {
        step.ops.rms_norm(step.x, *self, step.x);
    }
}

impl Layer for LayerNorm {
    fn apply(&self, step: &mut Step<'_>) {
        step.layer_norm(*self, step.x);
    }
}

/// One step on its way through the layers.
pub struct Step<'a> {
    pub ops: &'a mut dyn Executor,
    pub batch: &'a Batch,
    /// The rows that are still computed.
    pub rows: Rows,
    /// The residual stream.
    pub x: Buffer,
    /// A block's input.
    pub normed: Buffer,
    /// A block's output, where it is not added to `x` at once.
    pub branch: Buffer,
    pub ropes: &'a [Rope],
    /// Further buffers that have a row for each of `rows`.
    pub carried: &'a [Buffer],
}

impl Step<'_> {
    /// `normed = norm(x)`, for the products that come before `x` changes.
    pub fn norm(&mut self, norm: Norm) {
        self.ops.norm_for_products(self.x, norm, self.normed);
    }

    /// `out = norm(x)`.
    pub fn layer_norm(&mut self, norm: LayerNorm, out: Buffer) {
        self.ops.layer_norm(self.x, norm, out);
    }

    /// The same step, in which a block's input is the stream itself.
    pub fn without_norm(&mut self) -> Step<'_> {
        let Self { batch, rows, x, branch, ropes, carried, .. } = *self;
        Step { ops: self.ops, batch, rows, x, normed: x, branch, ropes, carried }
    }

    /// `x += projection(values)`.
    pub fn add(&mut self, Output { values, projection }: Output) {
        self.ops.linear_add(values, projection, self.x);
    }

    /// `branch = projection(values)`.
    pub fn set_branch(&mut self, Output { values, projection }: Output) {
        self.ops.linear(values, &[(projection, self.branch)]);
    }

    /// `x += norm(branch)`, or without the norm.
    pub fn add_branch(&mut self, norm: Option<Norm>) {
        match norm {
            Some(norm) => self.ops.add_normed(self.branch, norm, self.x),
            None => self.ops.add(self.branch, self.x),
        }
    }

    /// All state is written, so only the output rows go on: in the stream, and in a block's `own` buffers.
    pub fn keep_output_rows(&mut self, own: impl IntoIterator<Item = Buffer>) {
        self.rows = Rows::Outputs;
        self.ops.set_adapters(self.batch, self.rows);
        let shared = self.ropes.iter().map(|rope| rope.rotations).chain([self.x]);
        shared
            .chain(self.carried.iter().copied())
            .chain(own)
            .for_each(|buffer| self.ops.keep_outputs(self.batch, buffer));
    }
}

/// A block's result before its last projection, so that the projection can add to the stream directly.
#[derive(Clone, Copy)]
pub struct Output {
    pub values: Buffer,
    pub projection: Linear,
}
