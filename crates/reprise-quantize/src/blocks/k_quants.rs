//! The types with blocks of 256 values, in groups whose steps and origins are small multiples of the block's units.
//!
//! The grids that are finally compared are those that can be stored, so rounding a step never undoes the search.

use half::f16;

use super::lanes::{LANES, Lanes, byte, inverse};
use super::search::{Grid, Groups, best};
use super::{pack, put_half};

type Block = [f32; 256];

/// Q4_K and Q5_K: a free fit of each group, and then the best of six grids around it.
pub(super) fn shifted<const BITS: u8>(block: &Block, out: &mut Vec<u8>) {
    let top = f32::from((1_u8 << BITS) - 1);
    let groups = Groups::<32>::new(block, (0.0, top));
    let free = groups.fit();
    let [steps, depths] =
        [free.step, free.origin].map(|it| Unit::new(it.largest() / 63.0, (0.0, 63.0)));
    let grid = best((0..6).map(|i| {
        let step = steps.near(free.step, [0.0, -1.0, 1.0][i / 2]);
        // The grid's middle stays where it was.
        let depth = depths.near((step - free.step) * (top / 2.0) - free.origin, [-0.5, 0.5][i % 2]);
        groups.judge(Grid { step, origin: Lanes::ZERO - depth })
    }));

    put_half(steps.size, out);
    put_half(depths.size, out);
    let (scales, minima) = (steps.count(grid.step), depths.count(Lanes::ZERO - grid.origin));
    for six_bits in [scales, minima] {
        out.extend((0..4).map(|i| six_bits[i] | six_bits[i + 4] >> 4 << 6));
    }
    out.extend((4..8).map(|i| scales[i] & 15 | minima[i] << 4));
    let codes = groups.codes(grid, 0.0);
    if BITS == 5 {
        pack::<32>(codes.as_flattened(), 4, 1, out);
    }
    pack::<32>(codes.as_flattened(), 0, 4, out);
}

/// Q6_K has only steps, and they are fine enough to be tried as they are.
pub(super) fn q6_k(block: &Block, out: &mut Vec<u8>) {
    /// The codes that a group's peak is tried at. With so few values, a coarser grid often happens to fit better.
    const PEAKS: [f32; 10] = [-32.0, -32.4, -31.6, -31.2, -30.8, -30.4, -30.0, -29.5, -29.0, -28.0];
    let halves = [0, 128].map(|at| Groups::<16>::new(&block[at..], (-32.0, 31.0)));
    let peak = halves[0].peak().largest().max(halves[1].peak().largest());
    // The largest group has room for most of those.
    let steps = Unit::new(peak / (30.0 * 127.0), (-128.0, 127.0));
    let grids = halves.each_ref().map(|groups| {
        let grid = |code| Grid { step: steps.near(groups.peak() / code, 0.0), origin: Lanes::ZERO };
        best(PEAKS.into_iter().map(|code| groups.judge(grid(code))))
    });

    let codes = [0, 1].map(|i| halves[i].codes(grids[i], 32.0));
    let codes = codes.as_flattened().as_flattened();
    pack::<64>(codes, 0, 4, out);
    pack::<32>(codes, 4, 2, out);
    out.extend(grids.iter().flat_map(|grid| steps.count(grid.step)));
    put_half(steps.size, out);
}

/// The f16 that the groups' steps or origins are multiples of.
struct Unit {
    size: f32,
    inverse: f32,
    /// The lowest and the highest multiple.
    bounds: (f32, f32),
}

impl Unit {
    /// Rounds up: f16 is coarse near zero, and too small a unit would clip the largest group.
    fn new(least: f32, bounds: (f32, f32)) -> Self {
        let nearest = f16::from_f32(least);
        let size = f16::from_bits(nearest.to_bits() + u16::from(nearest.to_f32() < least)).to_f32();
        Self { size, inverse: inverse(size), bounds }
    }

    /// The multiple that is nearest to `shift` units above `target`.
    fn near(&self, target: Lanes, shift: f32) -> Lanes {
        (target * self.inverse + shift).round_within(self.bounds) * self.size
    }

    fn count(&self, multiple: Lanes) -> [u8; LANES] {
        (multiple * self.inverse).0.map(byte)
    }
}
