//! Attention over segments that are aligned to absolute positions and merged in order.
//!
//! A query's result for a segment is a *partial*: its weighted sum of V, then one vector that holds the
//! highest score and the sum of the weights. Partials do not depend on which queries share a tile.

use reprise_backend::{PAGE_TOKENS, PageId};

use super::dense::{F16, TILE, accumulate, tile_size};
use super::with_constant;
use crate::simd::{Floats, Kernel, LANES, Simd};

/// Positions in a segment. The numbers depend on it.
pub const SEGMENT: usize = 128;
const SEGMENT_PAGES: usize = SEGMENT / PAGE_TOKENS;

// A page's positions are the lanes of its K.
const _: () = assert!(PAGE_TOKENS == LANES);

/// Vectors in a partial.
pub fn partial_len(head_dim: usize) -> usize {
    head_dim.div_ceil(LANES) + 1
}

/// One head of one sequence. In each page it has K as `[dimension]` columns of 16 positions, and then V
/// as `[16 dimensions][position]` columns.
#[derive(Clone, Copy)]
pub struct Head<'a> {
    /// The pool, from this head's place in page 0.
    pub pool: &'a [F16],
    pub page_stride: usize,
    pub pages: &'a [PageId],
    pub dim: usize,
}

impl<'a> Head<'a> {
    /// The head's data in the sequence's page `index`, or in its last page if there is no such page.
    #[inline(always)]
    fn page(&self, index: usize) -> &'a [F16] {
        &self.pool[self.pages[index.min(self.pages.len() - 1)] as usize * self.page_stride..]
    }
}

/// Computes one segment's partial for each query.
pub struct Segment<'a, Q> {
    pub head: Head<'a>,
    pub segment: usize,
    pub scale: f32,
    /// Gives query `i` and its position. Positions do not fall as `i` rises.
    pub query: Q,
    pub partials: &'a mut [Floats],
}

impl<'a, Q: Fn(usize) -> (&'a [f32], usize)> Kernel for Segment<'a, Q> {
    #[inline(always)]
    fn run<S: Simd>(mut self, s: S) {
        let queries = self.partials.len() / partial_len(self.head.dim);
        let mut weights = [[[0.0; LANES]; SEGMENT_PAGES]; TILE];
        let size = tile_size(queries);
        for first in (0..queries).step_by(size) {
            let count = size.min(queries - first);
            with_constant!(
                R = count,
                [1, 2, 3, 4, 5, 6],
                self.tile::<S, R>(s, first, &mut weights)
            );
        }
    }
}

impl<'a, Q: Fn(usize) -> (&'a [f32], usize)> Segment<'a, Q> {
    #[inline(always)]
    fn tile<S: Simd, const R: usize>(
        &mut self,
        s: S,
        first: usize,
        weights: &mut [[Floats; SEGMENT_PAGES]; TILE],
    ) {
        let (head, len) = (self.head, partial_len(self.head.dim));
        let partials = &mut self.partials[first * len..][..R * len];
        let mut queries: [&[f32]; R] = [&[]; R];
        let mut visible = [0; R];
        for r in 0..R {
            let (query, position) = (self.query)(first + r);
            queries[r] = query;
            visible[r] = SEGMENT.min((position + 1).saturating_sub(self.segment * SEGMENT));
        }
        let (first_page, pages) = (self.segment * SEGMENT_PAGES, visible[R - 1].div_ceil(LANES));

        // Reading K fetches this segment's V, and reading V fetches the next segment's K.
        for p in 0..pages {
            let (keys, values) = head.page(first_page + p).split_at(head.dim);
            let mut scores = [s.splat(0.0); R];
            accumulate(s, keys, queries, &mut scores, values.as_ptr());
            for r in 0..R {
                weights[r][p] = s.floats(s.mul(scores[r], s.splat(self.scale)));
            }
        }
        for r in 0..R {
            let [highest, total] = soften(s, &mut weights[r][..pages], visible[r]);
            partials[r * len + len - 1][..2].copy_from_slice(&[highest, total]);
        }
        for part in 0..len - 1 {
            let mut sums = [s.splat(0.0); R];
            for p in 0..pages {
                let written = LANES.min(visible[R - 1] - p * LANES);
                let values = &head.page(first_page + p)[head.dim + part * LANES..][..written];
                let ahead = head.page(first_page + p + SEGMENT_PAGES)[part * LANES..].as_ptr();
                let mut rows: [&[f32]; R] = [&[]; R];
                for r in 0..R {
                    rows[r] = &weights[r][p];
                }
                accumulate(s, values, rows, &mut sums, ahead);
            }
            for r in 0..R {
                partials[r * len + part] = s.floats(sums[r]);
            }
        }
    }
}

/// Turns the `visible` scores into weights and the others into 0. Returns the highest and the total.
#[inline(always)]
fn soften<S: Simd>(s: S, scores: &mut [Floats], visible: usize) -> [f32; 2] {
    scores.as_flattened_mut()[visible..].fill(f32::NEG_INFINITY);
    let mut highest = s.splat(f32::MIN);
    for scores in scores.iter() {
        highest = s.max(s.load(scores), highest);
    }
    let highest = s.max_lane(highest);
    let mut total = s.splat(0.0);
    for scores in scores {
        let weights = s.exp(s.sub(s.load(scores), highest));
        total = s.add(total, weights);
        *scores = s.floats(weights);
    }
    [s.floats(highest)[0], s.floats(s.sum_lanes(total))[0]]
}

/// Merges each query's next partial into what it has so far. An empty partial changes nothing.
pub struct Merge<'a> {
    pub so_far: &'a mut [Floats],
    pub next: &'a [Floats],
    pub len: usize,
}

impl Kernel for Merge<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let last = self.len - 1;
        for (a, b) in self.so_far.chunks_exact_mut(self.len).zip(self.next.chunks_exact(self.len)) {
            let ([a_highest, a_total, ..], [b_highest, b_total, ..]) = (a[last], b[last]);
            let lesser = s.floats(s.exp(s.splat(-(a_highest - b_highest).abs())))[0];
            let (a_share, b_share) =
                if a_highest < b_highest { (lesser, 1.0) } else { (1.0, lesser) };
            for i in 0..last {
                let kept = s.mul(s.load(&a[i]), s.splat(a_share));
                a[i] = s.floats(s.fma(s.load(&b[i]), s.splat(b_share), kept));
            }
            a[last][0] = a_highest.max(b_highest);
            a[last][1] = a_total * a_share + b_total * b_share;
        }
    }
}

/// Writes a query's result from the merge of all its partials.
pub fn normalise(partial: &[Floats], out: &mut [f32]) {
    let inverse = 1.0 / partial[partial.len() - 1][1];
    for (out, sum) in out.iter_mut().zip(partial.as_flattened()) {
        *out = sum * inverse;
    }
}

/// Writes one position of one head into its page.
pub struct Store<'a> {
    pub key: &'a [f32],
    pub value: &'a [f32],
    pub slot: usize,
    pub head: &'a mut [F16],
}

impl Kernel for Store<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let (keys, values) = self.head.split_at_mut(self.key.len());
        for (key, columns) in self.key.chunks(LANES).zip(keys.chunks_mut(LANES)) {
            for (column, half) in columns.iter_mut().zip(finite_halves(s, key).0) {
                column.0[self.slot] = half;
            }
        }
        for (value, columns) in self.value.chunks(LANES).zip(values.chunks_mut(LANES)) {
            columns[self.slot] = finite_halves(s, value);
        }
    }
}

/// Stored values are finite, so that a weight of 0 always adds nothing.
#[inline(always)]
fn finite_halves<S: Simd>(s: S, values: &[f32]) -> F16 {
    let values = values.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0.0; LANES];
        padded[..values.len()].copy_from_slice(values);
        padded
    });
    let largest = half::f16::MAX.to_f32_const();
    F16(s.halves(s.min(s.max(s.load(&values), s.splat(-largest)), s.splat(largest))))
}

/// Zeroes a head's positions from `slot` on.
pub fn clear_from(head: &mut [F16], dim: usize, slot: usize) {
    let (keys, values) = head.split_at_mut(dim);
    keys.iter_mut().for_each(|column| column.0[slot..].fill(0));
    values.chunks_mut(LANES).for_each(|columns| columns[slot..].fill(F16([0; LANES])));
}
