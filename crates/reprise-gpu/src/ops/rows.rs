//! Operations on single rows.

use reprise_backend::{Activation, Buffer, Vector};

use super::GpuExecutor;
use super::arena::Place;
use super::queue::Grid;
use crate::kernels::Kernel;
use crate::kernels::params::{MapParams, NormParams, RotateParams};
use crate::kernels::shared::{Curve, Gating, Map};

impl MapParams {
    /// Each value of `x` acts on the one in its place in `out`. `x` may be wider.
    pub(super) fn new(kind: Map, x: Place, out: Place) -> Self {
        Self {
            kind,
            parts: 1,
            len: out.width,
            x: x.at,
            x_stride: x.stride(),
            x_unit: 1,
            out: out.at,
            out_stride: out.stride(),
            ..Self::default()
        }
    }

    /// The same for an `x` among the inputs or the vectors, whose rows have no padding.
    pub(super) fn packed(kind: Map, x: usize, out: Place) -> Self {
        Self { x, x_stride: out.width, ..Self::new(kind, out, out) }
    }
}

impl GpuExecutor {
    pub(super) fn map(&mut self, rows: usize, params: MapParams) {
        self.dispatch(Grid::by_value(Kernel::Map, params.parts * params.len, rows), params);
    }

    /// Maps `x` onto `out`, which may be `x`, with the numbers `a` and `b`.
    pub(super) fn update(&mut self, kind: Map, x: Buffer, [a, b]: [f32; 2], out: Buffer) {
        let (x, out) = (self.arena.read(x), self.arena.write_like(x, out));
        self.map(out.rows, MapParams { a, b, ..MapParams::new(kind, x, out) });
    }

    /// Sets or adds values of the host's.
    pub(super) fn load(&mut self, kind: Map, values: impl IntoIterator<Item = f32>, out: Place) {
        let at = self.queue.inputs.append(values.into_iter().map(f32::to_bits));
        self.map(out.rows, MapParams::packed(kind, at, out));
    }

    /// One of the `gates` may serve several values.
    pub(super) fn apply_gates(&mut self, gates: Place, activation: Activation, out: Place) {
        let (len, gating) = (out.width / gates.width, Some(self.gating(activation)));
        let whole = MapParams::new(Map::Gate, gates, out);
        self.map(
            out.rows,
            MapParams {
                gating,
                parts: gates.width,
                len,
                x_step: 1,
                x_unit: 0,
                out_step: len,
                ..whole
            },
        );
    }

    /// The address of an activation's record.
    pub(super) fn gating(&mut self, activation: Activation) -> usize {
        let plain = |curve| Gating { curve, ..Gating::default() };
        self.queue.inputs.records([match activation {
            Activation::Identity => plain(Curve::Identity),
            Activation::SquaredRelu => plain(Curve::SquaredRelu),
            Activation::Sigmoid => plain(Curve::Sigmoid),
            Activation::Silu => plain(Curve::Silu),
            Activation::Gelu => plain(Curve::Gelu),
            Activation::ExactGelu => plain(Curve::ExactGelu),
            Activation::Clamped { limit, alpha } => Gating { curve: Curve::Clamped, limit, alpha },
        }])
    }

    /// `params` has the settings, and this fills in the buffers and the `weight`.
    pub(super) fn normalise(&mut self, x: Buffer, weight: Vector, params: NormParams, out: Buffer) {
        let (x, out) = (self.arena.read(x), self.arena.write_like(x, out).at);
        let (len, weight) = (self.gpu.weights.values(weight).len(), self.address(weight));
        let params = NormParams { x: x.at, out, width: x.width, len, weight, ..params };
        self.dispatch(Grid::new(Kernel::Norm, [x.width / len, x.rows, 1]), params);
    }

    /// On the host, since a GPU's sines are coarse for large angles. `coordinate` is given the row, and which of how many
    /// frequencies it is for.
    pub(super) fn write_rotations(
        &mut self,
        (frequencies, factor): (Vector, f32),
        coordinate: impl Fn(usize, usize, usize) -> usize,
        out: Place,
    ) {
        let gpu = self.gpu.clone();
        let (frequencies, coordinate) = (gpu.weights.values(frequencies), &coordinate);
        let row = |row| {
            let angle =
                move |(index, each)| coordinate(row, index, frequencies.len()) as f32 * each;
            let angles = frequencies.iter().copied().enumerate().map(angle);
            angles.clone().map(libm::cosf).chain(angles.map(libm::sinf))
        };
        self.load(Map::Copy, (0..out.rows).flat_map(row).map(|value| value * factor), out);
    }

    pub(super) fn rotate_pairs(
        &mut self,
        x: Buffer,
        dim: usize,
        rotations: Buffer,
        pairs_neighbours: bool,
    ) {
        let (x, rotations) = (self.arena.write_like(x, x), self.arena.read(rotations));
        let (width, pairs) = (x.width, rotations.width / 2);
        let params =
            RotateParams { x: x.at, width, dim, rotations: rotations.at, pairs, pairs_neighbours };
        self.dispatch(Grid::by_value(Kernel::Rotate, width / dim * pairs, x.rows), params);
    }
}
