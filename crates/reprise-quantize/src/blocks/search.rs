//! Finds the evenly spaced values that a group of weights is rounded to, for eight groups at once.
//!
//! The squared error is a jagged function of the spacing, so a search tries several grids and keeps the best.

use std::array;

use super::lanes::{LANES, Lanes, clamp, inverse};

/// For each group, the values `origin + step * code`.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub step: Lanes,
    pub origin: Lanes,
}

/// For each group, the grid with the least error. The first wins a tie.
pub(super) fn best(candidates: impl Iterator<Item = (Grid, Lanes)>) -> Grid {
    let mut best = Grid { step: Lanes::ZERO, origin: Lanes::ZERO };
    let mut least = Lanes::from(f32::INFINITY);
    for (grid, error) in candidates {
        best.step = error.if_less(least, grid.step, best.step);
        best.origin = error.if_less(least, grid.origin, best.origin);
        least = error.min(least);
    }
    best
}

/// Eight groups of `N` weights.
pub(super) struct Groups<'a, const N: usize> {
    groups: &'a [[f32; N]],
    /// The same, with a group in each lane.
    values: [Lanes; N],
    /// The lowest and the highest code.
    bounds: (f32, f32),
    low: Lanes,
    high: Lanes,
    sum: Lanes,
}

impl<'a, const N: usize> Groups<'a, N> {
    /// The first eight groups of `values`.
    pub fn new(values: &'a [f32], bounds: (f32, f32)) -> Self {
        let groups = &values.as_chunks::<N>().0[..LANES];
        let values = array::from_fn(|i| Lanes(array::from_fn(|lane| groups[lane][i])));
        let (mut low, mut high, mut sum) = (values[0], values[0], Lanes::ZERO);
        for &value in &values {
            (low, high, sum) = (low.min(value), high.max(value), sum + value);
        }
        Self { groups, values, bounds, low, high, sum }
    }

    /// Each group's value of the largest magnitude.
    pub fn peak(&self) -> Lanes {
        self.high.if_less(Lanes::ZERO - self.low, self.low, self.high)
    }

    /// Each group's codes on this grid, plus `bias`.
    pub fn codes(&self, grid: Grid, bias: f32) -> [[u8; N]; LANES] {
        let (inverses, bounds) = (grid.step.map(inverse), self.bounds);
        array::from_fn(|i| {
            let (origin, inverse) = (grid.origin.0[i], inverses.0[i]);
            super::codes(&self.groups[i], |value| clamp((value - origin) * inverse, bounds) + bias)
        })
    }

    /// Each value, with its nearest code.
    #[inline]
    fn rounded(&self, grid: Grid) -> impl Iterator<Item = (Lanes, Lanes)> {
        let inverse = grid.step.map(inverse);
        let code = move |value: Lanes| ((value - grid.origin) * inverse).round_within(self.bounds);
        self.values.iter().map(move |&value| (value, code(value)))
    }

    /// The grid and its error.
    #[inline(never)] // Alone, its loop is vectorised by lanes.
    pub fn judge(&self, grid: Grid) -> (Grid, Lanes) {
        let mut error = Lanes::ZERO;
        for (value, code) in self.rounded(grid) {
            let miss = value - grid.origin - grid.step * code;
            error = error + miss * miss;
        }
        (grid, error)
    }

    /// A good grid for codes that start at zero, with any step and an origin that is not positive.
    pub fn fit(&self) -> Grid {
        /// How many steps the lowest or the highest value starts inside the grid.
        const INSETS: [f32; 3] = [0.15, -0.35, 0.8];
        let low = self.low.min(0.0);
        best(INSETS.into_iter().flat_map(|below| INSETS.map(|above| (below, above))).map(
            |(below, above)| {
                let step = (self.high - low) / (self.bounds.1 - below - above);
                self.refit(Grid { step, origin: low - step * below })
            },
        ))
    }

    /// Rounds to `start`, and fits a line through the codes by least squares. The error lacks a term that all grids
    /// share.
    #[inline(never)] // As `judge`.
    fn refit(&self, start: Grid) -> (Grid, Lanes) {
        let [mut codes, mut squares, mut products] = [Lanes::ZERO; 3];
        for (value, code) in self.rounded(start) {
            (codes, squares) = (codes + code, squares + code * code);
            products = products + code * value;
        }
        // This is exact, and zero if all codes are alike. Then any origin will do.
        let spread = squares * N as f32 - codes * codes;
        let fitted = (self.sum * squares - products * codes) * spread.map(inverse);
        let origin = Lanes::ZERO.if_less(spread, fitted, start.origin).min(0.0);
        let along = products - origin * codes;
        let step = along * squares.map(inverse);
        (Grid { step, origin }, origin * (origin * N as f32 - self.sum * 2.0) - step * along)
    }
}
