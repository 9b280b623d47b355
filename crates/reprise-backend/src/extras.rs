//! The operations that only some families need.

use crate::{
    Batch, Blocks, Buffer, Convolution, HeadProducts, KvLayer, Matrix, Rows, ScanInputs, ScanLayer,
    Vector,
};

/// Operations beside those of [`crate::Executor`], on the same terms.
pub trait ExtraOps {
    /// Multiplies each of the batch's rows by `1 + slope * ln(1 + floor(position / period))`.
    fn scale_by_position(&mut self, batch: &Batch, x: Buffer, slope: f32, period: usize);

    /// Multiplies each row by `factors`, value by value.
    fn weigh(&mut self, x: Buffer, factors: Vector);

    /// Each row of `out` becomes that of the first part, followed by that of the second.
    fn join(&mut self, parts: [Buffer; 2], out: Buffer);

    /// Like [`Executor::rotate`](crate::Executor::rotate), with the pairs `(2i, 2i + 1)`.
    fn rotate_neighbours(&mut self, x: Buffer, head_dim: usize, rotations: Buffer);

    /// Multiplies each head by its own matrix.
    fn per_head(&mut self, x: Buffer, products: &HeadProducts, out: Buffer);

    /// Convolves the batch's rows in place, and takes them into their sequences' histories. Tentative rows work on a
    /// copy, or in a replay are skipped.
    fn convolve(&mut self, batch: &Batch, layer: Convolution, x: Buffer, is_replay: bool);

    /// Like [`Executor::delta_rule`](crate::Executor::delta_rule), for Mamba2 and without the convolution.
    fn scan(&mut self, batch: &Batch, layer: ScanLayer, inputs: ScanInputs, out: Option<Buffer>);

    /// Fills each row of `out` with copies of that of `x`.
    fn repeat(&mut self, x: Buffer, out: Buffer);

    /// Cuts each row of `x` into parts as wide as `out`, and adds those up in order.
    fn sum_parts(&mut self, x: Buffer, out: Buffer);

    /// Cuts both rows into as many parts as `out` is wide. It takes each pair's product over the root of their length,
    /// and writes the root of that, with its sign.
    fn match_parts(&mut self, pair: [Buffer; 2], out: Buffer);

    /// Fills each of so many rows with rows of a [table](crate::WeightStore::load_table). `id` is given the row and the part.
    fn look_up(
        &mut self,
        table: Matrix,
        rows: usize,
        id: &(dyn Fn(usize, usize) -> usize + Sync),
        out: Buffer,
    );

    /// Like [`Executor::rotations`](crate::Executor::rotations), at the start of each row's block of `len` positions.
    fn block_rotations(
        &mut self,
        batch: &Batch,
        len: usize,
        frequencies: Vector,
        factor: f32,
        out: Buffer,
    );

    /// The mean of the stored V of a layer with one head, from the start of each row's block of `len` positions up to the row.
    fn block_means(&mut self, batch: &Batch, layer: KvLayer, len: usize, out: Buffer);

    /// Chooses each row's best whole blocks, and of equal ones the first. A block's key is the one at its last position,
    /// and its score is the sum of that key's positive products with the row's heads.
    fn choose_blocks(
        &mut self,
        batch: &Batch,
        rows: Rows,
        layer: KvLayer,
        q: Buffer,
        blocks: Blocks,
    );

    /// Like [`Executor::attend`](crate::Executor::attend), over the chosen blocks and the positions after the last whole one.
    fn attend_blocks(
        &mut self,
        batch: &Batch,
        rows: Rows,
        layer: KvLayer,
        q: Buffer,
        blocks: Blocks,
        out: Buffer,
    );
}
