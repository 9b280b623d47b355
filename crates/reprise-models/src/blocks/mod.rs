//! The parts that families are made of. Each takes its sizes from the config, and its extras, such as biases
//! and QK norms, from the tensors that the checkpoint has.

mod attention;
mod delta;
mod feed_forward;

use reprise_backend::{Batch, Buffer, Executor, Linear, Norm, Rows};

pub use self::attention::{Attention, Rope};
pub use self::delta::DeltaNet;
pub use self::feed_forward::{Mlp, Moe};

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
}

impl Step<'_> {
    /// `normed = norm(x)`.
    pub fn norm(&mut self, norm: Norm) {
        self.ops.rms_norm(self.x, norm, self.normed);
    }

    /// `x += projection(input)`.
    pub fn add(&mut self, (input, projection): Output) {
        self.ops.linear_add(input, projection, self.x);
    }

    /// `branch = projection(input)`.
    pub fn branch(&mut self, (input, projection): Output) {
        self.ops.linear(input, &[(projection, self.branch)]);
    }

    /// `x += norm(branch)`, or without the norm.
    pub fn join(&mut self, norm: Option<Norm>) {
        norm.inspect(|&norm| self.ops.rms_norm(self.branch, norm, self.branch));
        self.ops.add(self.branch, self.x);
    }

    /// All state is written, so only the output rows go on: in the stream, and in a block's `own` buffers.
    fn narrow(&mut self, own: impl IntoIterator<Item = Buffer>) {
        self.rows = Rows::Outputs;
        let shared = self.ropes.iter().map(|rope| rope.rotations).chain([self.x]);
        shared.chain(own).for_each(|buffer| self.ops.keep_outputs(self.batch, buffer));
    }
}

/// A block's result before its last projection, so that the projection can add to the stream directly.
pub type Output = (Buffer, Linear);
