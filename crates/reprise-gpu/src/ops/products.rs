//! Matrix products, and the experts that are made of them.

use std::sync::Arc;

use arrayvec::ArrayVec;
use reprise_backend::{Batch, Buffer, Experts, Linear, Matrix};
use reprise_formats::DType;

use super::GpuExecutor;
use super::arena::Place;
use super::inputs::NONE;
use super::rows::{GROUP_COLUMNS, Map};
use crate::kernels::{Kernel, PARAM_WORDS, Shape};
use crate::weights::{Layout, PANEL_ROWS, Piece, RUN};

/// The most slices of a row: with a panel's rows, a whole workgroup of the narrow shapes.
const MAX_SLICES: usize = 32;
/// From so many tokens on, arithmetic is the limit.
const MANY: usize = 48;
/// Pieces that one dispatch takes.
const PIECES: usize = 3;

/// The rows that a product computes.
#[derive(Clone, Copy)]
struct Work {
    x: Buffer,
    shape: Shape,
    /// Tokens, or tiles if those are listed.
    count: usize,
    tiles: usize,
    /// Output rows for each row of `x`.
    fan_out: usize,
    adds: bool,
}

/// One piece of a matrix, or of each of some experts that lie evenly spaced.
#[derive(Clone, Copy)]
pub struct Series {
    dtype: DType,
    piece: Piece,
    out: Place,
    bias: Option<usize>,
    first_expert: usize,
    experts: usize,
    /// From one expert to the next: of the weights, and of the bias.
    steps: [usize; 2],
}

impl Series {
    /// Takes in the next expert, if it lies where that would.
    fn extend(&mut self, next: &Self) -> bool {
        let distances =
            [(self.piece.base, next.piece.base), (self.bias.unwrap_or(0), next.bias.unwrap_or(0))]
                .map(|(own, theirs)| theirs.wrapping_sub(own));
        let steps = if self.experts == 1 { distances } else { self.steps };
        let fits = Piece { base: self.piece.base, ..next.piece } == self.piece
            && (next.dtype, next.out.at) == (self.dtype, self.out.at)
            && next.bias.is_some() == self.bias.is_some()
            && next.first_expert == self.first_expert + self.experts
            && distances == steps.map(|step| step.wrapping_mul(self.experts));
        if fits {
            (self.steps, self.experts) = (steps, self.experts + 1);
        }
        fits
    }

    fn params(&self) -> [usize; 8] {
        let Self { piece, out, steps: [step, bias_step], .. } = *self;
        let bias = self.bias.map_or(NONE, |at| at + piece.first_row);
        let experts = self.first_expert | self.experts << 16;
        [
            piece.base,
            piece.rows,
            out.at + piece.first_row,
            out.stride(),
            bias,
            experts,
            step,
            bias_step,
        ]
    }
}

impl GpuExecutor {
    pub(super) fn look_up(&mut self, batch: &Batch, table: Matrix, out: Buffer) {
        let (gpu, out) = (Arc::clone(&self.gpu), self.arena.write(out, batch.tokens().len()));
        let (matrix, rows) = (gpu.weights.matrix(table), self.queue.inputs.batch(batch));
        let fed = self.arena.read(self.arena.fed).at;
        for piece in &matrix.pieces {
            let params = [out.at, matrix.runs, rows, piece.base, piece.first_row, piece.rows, fed];
            let groups = [matrix.runs.div_ceil(64), out.rows, 1];
            self.dispatch_on(piece.slab, Kernel::Embed(matrix.dtype), groups, &params);
        }
    }

    pub(super) fn project(
        &mut self,
        x: Buffer,
        targets: impl IntoIterator<Item = (Linear, Place)>,
        adds: bool,
    ) {
        let count = self.arena.read(x).rows;
        let shape = match count {
            1 => Shape::Single,
            ..MANY => Shape::Few,
            _ => Shape::Many,
        };
        targets.into_iter().for_each(|(linear, out)| self.plan_product(linear, 0, out));
        self.multiply(Work { x, shape, count, tiles: NONE, fan_out: 1, adds });
    }

    pub(super) fn route(&mut self, x: Buffer, scores: Buffer, experts: &Experts, out: Buffer) {
        let Experts { ref all, used, normalise, scales, sigmoid: _, scratch: [outputs, inside] } =
            *experts;
        let (scores, [routes, gathered]) = (self.arena.read(scores), self.arena.routes);
        let (tokens, route_count) = (scores.rows, scores.rows * used);
        let (shape, tiles, count) = match route_count / 4 + all.len() {
            _ if tokens == 1 => (Shape::Single, routes, route_count),
            most if route_count < MANY / 4 * all.len() => {
                (Shape::Few, gathered, most.min(route_count))
            }
            most => (Shape::Many, gathered, most),
        };
        let scales = scales.map_or(NONE, |scales| self.gpu.weights.address(scales));
        let params = |out: Place, x: Place| {
            let (experts, normalises) = (all.len(), usize::from(normalise));
            [
                out.at, NONE, out.width, x.at, routes, tiles, count, tokens, experts, used,
                normalises, scales,
            ]
        };
        self.dispatch(Kernel::Experts("choose"), [1, tokens, 1], &params(scores, scores));
        if tokens > 1 {
            self.dispatch(Kernel::Experts("gather"), [1, 1, 1], &params(scores, scores));
        }

        let work = Work { x, shape, count, tiles, fan_out: used, adds: false };
        let values = self.arena.write(inside, route_count);
        let gates = self.arena.spare_like(values);
        for (expert, (glu, _)) in all.iter().enumerate() {
            self.plan_product(glu.gate.expect(super::ALWAYS_GATED), expert, gates);
            self.plan_product(glu.up, expert, values);
        }
        self.multiply(work);
        self.update(Map::Gate(all[0].0.activation), gates, inside);
        let outputs = self.arena.write(outputs, route_count);
        for (expert, &(_, down)) in all.iter().enumerate() {
            self.plan_product(down, expert, outputs);
        }
        self.multiply(Work { x: inside, fan_out: 1, ..work });
        let out = self.arena.write(out, tokens);
        let groups = [out.width.div_ceil(GROUP_COLUMNS), tokens, 1];
        self.dispatch(Kernel::Experts("combine"), groups, &params(out, outputs));
    }

    fn plan_product(&mut self, Linear { weight, bias }: Linear, expert: usize, out: Place) {
        let (matrix, bias) =
            (self.gpu.weights.matrix(weight), bias.map(|b| self.gpu.weights.address(b)));
        for &piece in &matrix.pieces {
            let (dtype, first_expert) = (matrix.dtype, expert);
            let next = Series { dtype, piece, out, bias, first_expert, experts: 1, steps: [0; 2] };
            if !self.planned.iter_mut().rev().any(|series| series.extend(&next)) {
                self.planned.push(next);
            }
        }
    }

    /// Runs what is planned. Pieces of one type in one slab share a dispatch.
    fn multiply(&mut self, work: Work) {
        let mut planned = std::mem::take(&mut self.planned);
        let key = |series: &Series| (series.piece.slab, series.dtype as u8);
        planned.sort_unstable_by_key(key);
        for pieces in planned.chunk_by(|a, b| key(a) == key(b)).flat_map(|all| all.chunks(PIECES)) {
            self.multiply_pieces(work, pieces);
        }
        planned.clear();
        self.planned = planned;
    }

    fn multiply_pieces(&mut self, work: Work, pieces: &[Series]) {
        let (Series { dtype, piece, .. }, x) = (pieces[0], self.arena.read(work.x));
        let at = if Layout::of(dtype).is_dense() { x.at } else { self.rounded(work.x) };
        let runs = x.width.div_ceil(RUN);
        // The order of summation depends on this alone.
        let slices = (1 << runs.ilog2()).min(MAX_SLICES);
        let rows = pieces.iter().map(|series| series.piece.rows).max().unwrap_or(0);
        let tiles = if work.tiles == NONE { work.count.div_ceil(4) } else { work.count };
        let groups = match work.shape {
            Shape::Many => [rows.div_ceil(32), tiles.div_ceil(16), pieces.len()],
            _ => [rows.div_ceil(PANEL_ROWS * MAX_SLICES / slices), tiles, pieces.len()],
        };
        let (slice_bits, adds) = (slices.ilog2() as usize, usize::from(work.adds));
        let common = [at, runs, slice_bits, work.count, work.tiles, work.fan_out, adds, 0];
        let params: ArrayVec<_, PARAM_WORDS> =
            common.into_iter().chain(pieces.iter().flat_map(Series::params)).collect();
        self.dispatch_on(piece.slab, Kernel::Product(dtype, work.shape), groups, &params);
    }
}
