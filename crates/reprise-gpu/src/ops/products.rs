//! Matrix products: which pieces share a dispatch, and in what shape.

use arrayvec::ArrayVec;
use reprise_backend::{Activation, Batch, Buffer, Linear, Matrix};

use super::GpuExecutor;
use super::arena::{Input, Place};
use super::queue::Grid;
use crate::kernels::params::{EmbedParams, MapParams, ProductParams};
use crate::kernels::shared::{End, MAX_SLICES, Map, Method, RUN, WIDE_ROWS};
use crate::kernels::{Kernel, Shape};
use crate::weights::{Layout, Piece, Placement};

/// From so many tokens for each matrix on, arithmetic is the limit.
const MANY: usize = 24;
/// Those that one dispatch takes.
const PIECES: usize = 4;

/// The rows that a product computes.
#[derive(Clone, Copy)]
pub struct Work {
    pub input: Input,
    pub shape: Shape,
    /// The address of a list of tiles. Without one, the tiles take the input's rows in order.
    pub tiles: Option<usize>,
    pub tile_count: usize,
    /// Output rows for each row of the input.
    pub fan_out: usize,
    /// The tiles are for so many experts, of which a dispatch may have only some.
    pub experts: usize,
}

/// One piece of a matrix, or of each of some experts that lie evenly spaced.
#[derive(Clone, Copy)]
pub struct Series {
    layout: Layout,
    piece: Piece,
    bias: Option<usize>,
    first_expert: usize,
    experts: usize,
    /// From one expert to the next: of the weights, and of the bias.
    steps: [usize; 2],
}

/// What a product multiplies by, and where the results go.
pub type Target<'a> = (&'a [Series], Place);

impl Series {
    /// Those of some experts, each of which may have a bias at an address.
    pub fn of<'a>(experts: impl IntoIterator<Item = (&'a Placement, Option<usize>)>) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for (first_expert, (matrix, bias)) in experts.into_iter().enumerate() {
            for &piece in &matrix.pieces {
                let next = Self {
                    layout: matrix.layout,
                    piece,
                    bias,
                    first_expert,
                    experts: 1,
                    steps: [0; 2],
                };
                if !all.iter_mut().rev().any(|series| series.extend(&next)) {
                    all.push(next);
                }
            }
        }
        all
    }

    /// Takes in the next expert, if it lies where that would.
    fn extend(&mut self, next: &Self) -> bool {
        let distances =
            [(self.piece.base, next.piece.base), (self.bias.unwrap_or(0), next.bias.unwrap_or(0))]
                .map(|(own, theirs)| theirs.wrapping_sub(own));
        let steps = if self.experts == 1 { distances } else { self.steps };
        let fits = Piece { base: self.piece.base, ..next.piece } == self.piece
            && next.layout == self.layout
            && next.bias.is_some() == self.bias.is_some()
            && next.first_expert == self.first_expert + self.experts
            && distances == steps.map(|step| step.wrapping_mul(self.experts));
        if fits {
            (self.steps, self.experts) = (steps, self.experts + 1);
        }
        fits
    }

    /// What those in one dispatch have in common.
    fn kind(&self) -> impl Ord + use<> {
        (self.piece.slab, self.layout.is_float(), self.first_expert, self.experts, self.steps)
    }

    /// Whether one dispatch can gate `values` with it.
    fn can_gate(&self, values: &Self) -> bool {
        let rows = |series: &Self| (series.piece.first_row, series.piece.rows);
        self.kind() == values.kind() && rows(self) == rows(values)
    }
}

impl GpuExecutor {
    pub(super) fn look_up_tokens(&mut self, batch: &Batch, table: Matrix, out: Buffer) {
        let (gpu, out) = (self.gpu.clone(), self.arena.write(out, batch.tokens().len()));
        let (matrix, runs) = (gpu.weights.matrix(table), out.stride() / RUN);
        let tokens = self.queue.inputs.append(batch.tokens().iter().copied());
        let drawn = self.arena.read(self.arena.fed).at;
        for &Piece { slab, base, first_row, rows } in &matrix.pieces {
            let grid =
                Grid { slab, ..Grid::by_value(Kernel::Embed(matrix.layout), runs, out.rows) };
            self.dispatch(
                grid,
                EmbedParams { tokens, drawn, base, first_row, rows, runs, out: out.at },
            );
        }
    }

    /// The shape in which each of some matrices meets about so many `tokens`.
    pub(super) fn shape_for(&self, tokens: usize) -> Shape {
        self.shapes.product.unwrap_or(match tokens {
            ..=1 => Shape::Single,
            2..MANY => Shape::Few,
            _ => Shape::Many,
        })
    }

    pub(super) fn series(&self, linears: impl IntoIterator<Item = Linear>) -> Vec<Series> {
        let placed = |Linear { weight, bias }| {
            (self.gpu.weights.matrix(weight), bias.map(|it| self.address(it)))
        };
        Series::of(linears.into_iter().map(placed))
    }

    fn all_rows(&self, input: Input) -> Work {
        let shape = self.shape_for(input.x.rows);
        Work {
            input,
            shape,
            tiles: None,
            tile_count: input.x.rows.div_ceil(shape.tokens()),
            fan_out: 1,
            experts: 1,
        }
    }

    /// Sets or adds a few projections of `x`.
    pub(super) fn project(&mut self, x: Buffer, projections: &[(Linear, Buffer)], end: End) {
        let input = self.arena.input(x);
        let place =
            |&(linear, out): &(Linear, Buffer)| (linear, self.arena.write(out, input.x.rows));
        let placed = Vec::from_iter(projections.iter().map(place));
        debug_assert!(placed.iter().all(|it| it.1.at != input.x.at), "workgroups would race");
        let series = Vec::from_iter(placed.iter().map(|&(linear, _)| self.series([linear])));
        let targets =
            Vec::from_iter(series.iter().zip(&placed).map(|(series, it)| (&series[..], it.1)));
        self.multiply(self.all_rows(input), &targets, end);
        self.add_updates(input, &placed);
    }

    /// `out = activation(gate(x), up(x))`, or without a gate `activation(up(x), 1)`.
    pub(super) fn project_gated(
        &mut self,
        x: Buffer,
        gate: Option<Linear>,
        up: Linear,
        activation: Activation,
        out: Buffer,
    ) {
        let input = self.arena.input(x);
        let (work, out) = (self.all_rows(input), self.arena.write(out, input.x.rows));
        let (gates, values) = (gate.map(|gate| self.series([gate])), self.series([up]));
        let placed = Vec::from_iter(
            gate.map(|gate| (gate, self.arena.spare_like(out))).into_iter().chain([(up, out)]),
        );
        self.multiply_gated(work, gates.as_deref(), (&values, out), activation, &placed);
    }

    /// The same for any work. `adaptable` has the projections that adapters may add to, with their places before the activation.
    pub(super) fn multiply_gated(
        &mut self,
        work: Work,
        gates: Option<&[Series]>,
        (values, out): Target<'_>,
        activation: Activation,
        adaptable: &[(Linear, Place)],
    ) {
        let pair_up = |gates: &[Series]| {
            gates.len() == values.len()
                && gates.iter().zip(values).all(|(gate, up)| gate.can_gate(up))
        };
        let gating = Some(self.gating(activation));
        if self.shapes.fuses_gates && !self.has_updates(adaptable) && gates.is_none_or(pair_up) {
            for (index, &up) in values.iter().enumerate() {
                match gates {
                    Some(gates) => self.multiply_pieces(
                        work,
                        &[(gates[index], out), (up, out)],
                        End::Gate,
                        gating,
                    ),
                    None => self.multiply_pieces(work, &[(up, out)], End::Activate, gating),
                }
            }
            return;
        }
        let spare = self.arena.spare_like(out);
        self.multiply(work, &[(gates.unwrap_or_default(), spare), (values, out)], End::Set);
        self.add_updates(work.input, adaptable);
        let (kind, x) = if gates.is_some() { (Map::Gate, spare) } else { (Map::Activate, out) };
        self.map(out.rows, MapParams { gating, ..MapParams::new(kind, x, out) });
    }

    /// Pieces of one kind share a dispatch, as long as they have no more than two layouts.
    pub(super) fn multiply(&mut self, work: Work, targets: &[Target<'_>], end: End) {
        let each =
            targets.iter().flat_map(|&(all, out)| all.iter().map(move |&series| (series, out)));
        let mut pieces = Vec::from_iter(each);
        pieces.sort_by_key(|(series, _)| series.kind());
        for mut rest in pieces.chunk_by(|a, b| a.0.kind() == b.0.kind()) {
            while !rest.is_empty() {
                let layouts = layouts(rest);
                let len = rest
                    .iter()
                    .take(PIECES)
                    .take_while(|it| layouts.contains(&it.0.layout))
                    .count();
                self.multiply_pieces(work, &rest[..len], end, None);
                rest = &rest[len..];
            }
        }
    }

    fn multiply_pieces(
        &mut self,
        work: Work,
        pieces: &[(Series, Place)],
        end: End,
        gating: Option<usize>,
    ) {
        let (Work { input: Input { x, norm }, shape, tiles, tile_count, fan_out, .. }, layouts) =
            (work, layouts(pieces));
        let Series { piece, first_expert, experts, steps: [step, bias_step], .. } = pieces[0].0;
        let (kernel, slices) =
            (Kernel::Product(layouts, shape), (1 << (x.stride() / RUN).ilog2()).min(MAX_SLICES));
        let side_rows = if shape == Shape::Many { WIDE_ROWS } else { kernel.threads() / slices };
        let method =
            Method { slices, side_rows, end, gating, eps: norm.map_or(0.0, |norm| norm.eps) };
        let mut params = ProductParams {
            x: x.at,
            width: x.width,
            norm: norm.map(|norm| self.address(norm.weight)),
            tiles,
            count: x.rows,
            fan_out,
            method: self.queue.inputs.records([method]),
            experts: first_expert | experts << 16,
            step,
            bias_step,
            ..ProductParams::default()
        };
        for (index, (Series { layout, piece, bias, .. }, out)) in pieces.iter().enumerate() {
            (params.bases[index], params.rows[index]) = (piece.base, piece.rows);
            params.biases[index] = bias.map(|at| at + piece.first_row);
            (params.outs[index], params.out_strides[index]) =
                (out.at + piece.first_row, out.stride());
            params.seconds |= usize::from(*layout != layouts[0]) << index;
        }

        let rows = params.rows.into_iter().max().unwrap_or(0);
        let groups = match end {
            End::Gate => [rows.div_ceil(side_rows), tile_count, 1],
            _ => [rows.div_ceil(2 * side_rows), tile_count, pieces.len()],
        };
        let tile_work = 2 * (params.rows.iter().sum::<usize>() * x.width * shape.tokens()) as u64;
        let tile_work = tile_work * experts as u64 / work.experts as u64;
        self.dispatch_heavy(Grid { kernel, groups, slab: piece.slab }, params, |_| tile_work);
    }
}

/// The first two of the pieces' layouts, or the only one twice.
fn layouts(pieces: &[(Series, Place)]) -> [Layout; 2] {
    let mut found = ArrayVec::<_, 2>::new();
    for (series, _) in pieces.iter().take(PIECES) {
        if !found.is_full() && !found.contains(&series.layout) {
            found.push(series.layout);
        }
    }
    [found[0], found[found.len() - 1]]
}
