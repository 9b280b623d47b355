//! The operations of encoders: networks that take each text whole, and keep nothing of it.

use crate::{Activation, Batch, Buffer, KvLayer, Linear, Vector};

/// `(x - mean(x)) / sqrt(variance(x) + eps) * weight + bias`, over a whole row.
#[derive(Clone, Copy, Debug)]
pub struct LayerNorm {
    /// As long as a row.
    pub weight: Vector,
    /// The same.
    pub bias: Vector,
    /// Keeps the division finite.
    pub eps: f32,
}

/// What chooses a token's row of a table.
#[derive(Clone, Copy, Debug)]
pub enum Lookup {
    /// Its position.
    Position,
    /// 1 in the second text of a pair, and otherwise 0.
    TokenType,
}

/// Operations beside those of [`crate::Executor`], on the same terms. Where one takes a batch, each chunk is a whole text.
pub trait EncoderOps {
    /// Adds to each row of `out` its row of `table`, whose rows lie end to end.
    fn add_rows(&mut self, batch: &Batch, lookup: Lookup, table: Vector, out: Buffer);

    /// Normalises `x` into `out`, which may be `x`.
    fn layer_norm(&mut self, x: Buffer, norm: LayerNorm, out: Buffer);

    /// `out = activation(projection(x), 1)`.
    fn linear_activate(
        &mut self,
        x: Buffer,
        projection: Linear,
        activation: Activation,
        out: Buffer,
    );

    /// Cuts the values of `x` to these least and greatest, into `out`, which may be `x`.
    fn clamp(&mut self, x: Buffer, bounds: [f32; 2], out: Buffer);

    /// Replaces the rows of `out` from `first` on with `values`, as far as those go, or adds the values to them.
    fn patch(&mut self, out: Buffer, first: usize, values: &[f32], add: bool);

    /// Attention of each row over its own text, before and after it. K and V are not rounded.
    fn attend_both_ways(&mut self, batch: &Batch, layer: KvLayer, qkv: [Buffer; 3], out: Buffer);
}
