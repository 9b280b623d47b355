//! The operations that only some families need.

use reprise_backend::{
    Activation, Batch, Blocks, Buffer, Convolution, ExtraOps, HeadProducts, Heads, KvLayer, Matrix,
    Rows, ScanInputs, ScanLayer, Vector,
};

use super::GpuExecutor;
use super::arena::Place;
use super::attention::Seen;
use super::queue::Grid;
use crate::kernels::Kernel;
use crate::kernels::params::{MapParams, MatchParams};
use crate::kernels::shared::Map;

impl GpuExecutor {
    /// Multiplies `x` by the factors at an address, which lie so far apart from row to row and from value to value.
    fn multiply_by(&mut self, x: Buffer, factors: usize, [x_stride, x_unit]: [usize; 2]) {
        let (x, gating) = (self.arena.write_like(x, x), Some(self.gating(Activation::Identity)));
        self.map(
            x.rows,
            MapParams { gating, x_stride, x_unit, ..MapParams::packed(Map::Gate, factors, x) },
        );
    }
}

impl ExtraOps for GpuExecutor {
    fn scale_by_position(&mut self, batch: &Batch, x: Buffer, slope: f32, period: usize) {
        let factor = |row| 1.0 + slope * libm::logf((1 + batch.position(row) / period) as f32);
        let factors =
            self.queue.inputs.append((0..batch.count(Rows::All)).map(factor).map(f32::to_bits));
        self.multiply_by(x, factors, [1, 0]);
    }

    fn weigh(&mut self, x: Buffer, factors: Vector) {
        self.multiply_by(x, self.address(factors), [0, 1]);
    }

    fn join(&mut self, parts: [Buffer; 2], out: Buffer) {
        let (mut out, parts) =
            (self.arena.write_like(parts[0], out), parts.map(|x| self.arena.read(x)));
        for x in parts {
            self.map(x.rows, MapParams { len: x.width, ..MapParams::new(Map::Copy, x, out) });
            out.at += x.width;
        }
    }

    fn rotate_neighbours(&mut self, x: Buffer, head_dim: usize, rotations: Buffer) {
        self.rotate_pairs(x, head_dim, rotations, true);
    }

    fn per_head(&mut self, x: Buffer, products: &HeadProducts, out: Buffer) {
        self.multiply_heads(x, products, out);
    }

    fn convolve(&mut self, batch: &Batch, layer: Convolution, x: Buffer, is_replay: bool) {
        self.convolve_in_place(batch, layer, x, is_replay);
    }

    fn scan(&mut self, batch: &Batch, layer: ScanLayer, inputs: ScanInputs, out: Option<Buffer>) {
        self.apply_scan(batch, layer, inputs, out);
    }

    fn repeat(&mut self, x: Buffer, out: Buffer) {
        let (x, out) = (self.arena.read(x), self.arena.write_like(x, out));
        let (parts, len) = (out.width / x.width, x.width);
        self.map(
            x.rows,
            MapParams { parts, len, out_step: len, ..MapParams::new(Map::Copy, x, out) },
        );
    }

    fn sum_parts(&mut self, x: Buffer, out: Buffer) {
        let (x, out) = (self.arena.read(x), self.arena.write_like(x, out));
        self.map(
            x.rows,
            MapParams { terms: x.width / out.width, ..MapParams::new(Map::Copy, x, out) },
        );
    }

    fn match_parts(&mut self, pair: [Buffer; 2], out: Buffer) {
        let [a, b] = pair.map(|x| self.arena.read(x));
        let Place { at: out, width: parts, rows } = self.arena.write(out, a.rows);
        let params = MatchParams { a: a.at, b: b.at, out, parts, len: a.width / parts };
        self.dispatch(Grid::new(Kernel::MatchParts, [parts, rows, 1]), params);
    }

    fn look_up(
        &mut self,
        table: Matrix,
        rows: usize,
        id: &(dyn Fn(usize, usize) -> usize + Sync),
        out: Buffer,
    ) {
        let ((tensor, origin), out) = (self.gpu.weights.table(table), self.arena.write(out, rows));
        let parts = out.width / tensor.cols();
        let read =
            (0..rows * parts).map(|index| tensor.row_to_f32(id(index / parts, index % parts)));
        // A file that has changed explains any other error.
        let values = read.collect::<Result<Vec<_>, _>>();
        match origin.check().and(values) {
            Ok(values) => self.load(Map::Copy, values.into_iter().flatten(), out),
            Err(error) => self.queue.fail(&error.into()),
        }
    }

    fn block_rotations(
        &mut self,
        batch: &Batch,
        len: usize,
        frequencies: Vector,
        factor: f32,
        out: Buffer,
    ) {
        let out = self.arena.write(out, batch.count(Rows::All));
        self.write_rotations(
            (frequencies, factor),
            |row, _, _| batch.position(row) / len * len,
            out,
        );
    }

    fn block_means(&mut self, batch: &Batch, layer: KvLayer, len: usize, out: Buffer) {
        self.write_block_means(batch, layer, len, out);
    }

    fn choose_blocks(
        &mut self,
        batch: &Batch,
        rows: Rows,
        layer: KvLayer,
        q: Buffer,
        blocks: Blocks,
    ) {
        self.choose_best_blocks(batch, rows, layer, q, blocks);
    }

    fn attend_blocks(
        &mut self,
        batch: &Batch,
        rows: Rows,
        layer: KvLayer,
        q: Buffer,
        blocks: Blocks,
        out: Buffer,
    ) {
        let q = Heads::plain(q, self.head_dim(layer));
        self.attention(batch, rows, layer, (q, Seen::Blocks(blocks)), out);
    }
}
