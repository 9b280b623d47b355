//! Operations on single rows. Those that feed products round their results on the way, which saves a dispatch.

use reprise_backend::{Activation, Buffer, Norm};

use super::arena::Place;
use super::inputs::NONE;
use super::{GpuExecutor, bits};
use crate::kernels::Kernel;

/// Values of a row that a workgroup writes.
pub const GROUP_COLUMNS: usize = 1024;

/// How `x` acts on the output.
#[derive(Clone, Copy)]
pub enum Map {
    /// `x` lies in the step's inputs, with no padding.
    Load,
    /// Of the rows in this list.
    Copy(usize),
    Add,
    Scale(f32),
    SoftCap(f32),
    Gate(Activation),
}

impl GpuExecutor {
    /// `x` may be wider than `out`, or have one column that serves all.
    pub(super) fn map(&mut self, map: Map, x: Place, out: Place, rounded: usize) {
        let (case, a, b) = match map {
            Map::Load => (0, 0.0, 0.0),
            Map::Copy(_) => (1, 0.0, 0.0),
            Map::Add => (2, 0.0, 0.0),
            Map::Scale(factor) => (3, factor, 0.0),
            Map::SoftCap(cap) => (4, cap, 0.0),
            Map::Gate(Activation::Sigmoid) => (5, 0.0, 0.0),
            Map::Gate(Activation::Silu) => (6, 0.0, 0.0),
            Map::Gate(Activation::Gelu) => (7, 0.0, 0.0),
            Map::Gate(Activation::Clamped { limit, alpha }) => (8, limit, alpha),
            Map::Gate(Activation::ExactGelu | Activation::Identity | Activation::SquaredRelu) => {
                unreachable!("such models are refused as they load")
            }
        };
        let stride = if matches!(map, Map::Load) { x.width } else { x.stride() };
        let list = if let Map::Copy(list) = map { list } else { NONE };
        let step = usize::from(x.width > 1);
        let params = [out.at, rounded, out.width, case, x.at, stride, step, list, bits(a), bits(b)];
        self.dispatch(
            Kernel::Elementwise,
            [out.width.div_ceil(GROUP_COLUMNS), out.rows, 1],
            &params,
        );
    }

    /// Changes a buffer in place.
    pub(super) fn update(&mut self, map: Map, x: Place, out: Buffer) {
        let place = self.arena.write(out, self.arena.read(out).rows);
        let rounded = if matches!(map, Map::Gate(_)) { self.rounding(out) } else { NONE };
        self.map(map, x, place, rounded);
    }

    pub(super) fn load(&mut self, out: Place, values: impl IntoIterator<Item = f32>) {
        let at = self.queue.inputs.append(values.into_iter().map(f32::to_bits));
        self.map(Map::Load, Place { at, ..out }, out, NONE);
    }

    /// Where the kernel that writes `out` is to round it, if any product could use that.
    pub(super) fn rounding(&mut self, out: Buffer) -> usize {
        if !self.has_quantised {
            return NONE;
        }
        self.arena.rounded_from = Some(out);
        self.arena.rounded
    }

    /// Where `x` lies rounded.
    pub(super) fn rounded(&mut self, x: Buffer) -> usize {
        if self.arena.rounded_from != Some(x) {
            let (place, rounded) = (self.arena.read(x), self.rounding(x));
            self.map(Map::Copy(NONE), place, place, rounded);
        }
        self.arena.rounded
    }

    pub(super) fn normalise(&mut self, x: Buffer, Norm { weight, eps }: Norm, out: Buffer) {
        let (x, len) = (self.arena.read(x), self.gpu.weights.values(weight).len());
        let at = self.arena.write(out, x.rows).at;
        let rounded = if len == x.width { self.rounding(out) } else { NONE };
        let params = [at, rounded, x.width, x.at, self.gpu.weights.address(weight), len, bits(eps)];
        self.dispatch(Kernel::Norm, [x.width / len, x.rows, 1], &params);
    }
}
