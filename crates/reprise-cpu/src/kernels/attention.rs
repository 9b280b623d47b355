//! Attention over segments that are aligned to absolute positions and merged in order.
//!
//! A query's result for a segment is a *partial*: its weighted sum of V, then one vector that holds the
//! highest score and the sum of the weights. Partials do not depend on which queries share a tile.

use std::ops::Range;

use reprise_backend::{PAGE_TOKENS, PageId};

use super::dense::{Column, TILE, accumulate, tile_size};
use super::kv::{BLOCK, Layout, Side};
use super::{with_constant, with_panels};
use crate::simd::{Floats, Kernel, LANES, MAX_PANELS, Simd};

/// Positions in a segment. The numbers depend on it.
pub const SEGMENT: usize = 128;
pub const SEGMENT_PAGES: usize = SEGMENT / PAGE_TOKENS;

// A page's positions are the lanes of its K.
const _: () = assert!(PAGE_TOKENS == LANES);
// The vectors of V that a tile takes side by side share one scale.
const _: () = assert!(BLOCK.is_multiple_of(MAX_PANELS * LANES));

/// Vectors in a partial.
pub fn partial_len(head_dim: usize) -> usize {
    head_dim.div_ceil(LANES) + 1
}

/// One head of one sequence.
#[derive(Clone, Copy)]
pub struct Head<'a, C> {
    /// The pool, from this head's place in page 0.
    pub pool: &'a [C],
    pub page_stride: usize,
    /// The sequence's pages from index `first_page` on.
    pub pages: &'a [PageId],
    pub first_page: usize,
    pub layout: Layout<C>,
}

impl<'a, C> Head<'a, C> {
    /// The head's data in the sequence's page `index`, or in its last page if there is no such page.
    #[inline(always)]
    fn page(&self, index: usize) -> &'a [C] {
        let page = self.pages[(index - self.first_page).min(self.pages.len() - 1)];
        &self.pool[page as usize * self.page_stride..]
    }
}

/// Computes one segment's partial for each query.
pub struct Segment<'a, C, Q> {
    pub head: Head<'a, C>,
    pub segment: usize,
    pub scale: f32,
    /// The positions that a query sees, its own included.
    pub window: usize,
    /// Gives query `i` and its position. No query sees less of the segment than the one before it.
    pub query: Q,
    pub partials: &'a mut [Floats],
}

impl<'a, C: Column, Q: Fn(usize) -> (&'a [f32], usize)> Kernel for Segment<'a, C, Q> {
    #[inline(always)]
    fn run<S: Simd>(mut self, s: S) {
        let queries = self.partials.len() / partial_len(self.head.layout.dim);
        let mut weights = [[[0.0; LANES]; SEGMENT_PAGES]; TILE];
        let size = tile_size(queries);
        for first in (0..queries).step_by(size) {
            let count = size.min(queries - first);
            with_constant!(
                R = count,
                [1, 2, 3, 4, 5, 6],
                with_panels!(P of S, self.tile::<S, P, R>(s, first, &mut weights))
            );
        }
    }
}

impl<'a, C: Column, Q: Fn(usize) -> (&'a [f32], usize)> Segment<'a, C, Q> {
    /// Takes `R` queries over `P` pages of K at a time, and then over `P` vectors of V. Where those do not
    /// divide by `P`, the last is computed twice.
    #[inline(always)]
    fn tile<S: Simd, const P: usize, const R: usize>(
        &mut self,
        s: S,
        first: usize,
        weights: &mut [[Floats; SEGMENT_PAGES]; TILE],
    ) {
        let (head, len) = (self.head, partial_len(self.head.layout.dim));
        let partials = &mut self.partials[first * len..][..R * len];
        let mut queries: [&[f32]; R] = [&[]; R];
        let (mut hidden, mut visible) = ([0; R], [0; R]);
        for r in 0..R {
            let (query, position) = (self.query)(first + r);
            queries[r] = query;
            let end = (position + 1).saturating_sub(self.segment * SEGMENT);
            (hidden[r], visible[r]) =
                (SEGMENT.min(end.saturating_sub(self.window)), SEGMENT.min(end));
        }
        // Pages that lie before every window may be gone.
        let skipped = hidden[0] / LANES;
        for r in 0..R {
            hidden[r] -= skipped * LANES;
            visible[r] -= skipped * LANES;
        }
        let (first_page, pages) =
            (self.segment * SEGMENT_PAGES + skipped, visible[R - 1].div_ceil(LANES));

        let (layout, mut data) = (head.layout, [head.pool; 2 * SEGMENT_PAGES]);
        for p in 0..pages {
            data[p] = head.page(first_page + p);
            data[SEGMENT_PAGES + p] = head.page(first_page + SEGMENT_PAGES + p);
        }

        // Reading K fetches this segment's V, and reading V fetches the next segment's K.
        for page in (0..pages).step_by(P) {
            let (group, mut keys) = (consecutive::<P>(page, pages), [head.pool; P]);
            for p in 0..P {
                keys[p] = data[group[p]];
            }
            let scores = scores(s, layout, keys, queries);
            for r in 0..R {
                for p in 0..P {
                    weights[r][group[p]] = s.floats(s.mul(scores[r][p], s.splat(self.scale)));
                }
            }
        }
        for r in 0..R {
            let [highest, total] = soften(s, &mut weights[r][..pages], hidden[r]..visible[r]);
            partials[r * len + len - 1][..2].copy_from_slice(&[highest, total]);
        }
        for part in (0..len - 1).step_by(P) {
            let parts = consecutive::<P>(part, len - 1);
            let mut sums = [[s.splat(0.0); P]; R];
            for page in 0..pages {
                let mut scaled = [[0.0; LANES]; R];
                let mut rows: [&[f32]; R] = [&[]; R];
                for (r, scaled) in scaled.iter_mut().enumerate() {
                    rows[r] = &weights[r][page];
                    if Layout::<C>::IS_SCALED {
                        let scales = layout.scales(data[page], Side::Value, part * LANES / BLOCK);
                        *scaled = s.floats(s.mul(s.load(&weights[r][page]), s.load_f16(&scales)));
                        rows[r] = scaled;
                    }
                }
                let (mut values, mut ahead) = ([head.pool; P], [std::ptr::null(); P]);
                for p in 0..P {
                    values[p] = &data[page][layout.dim + parts[p] * LANES..][..LANES];
                    ahead[p] = data[SEGMENT_PAGES + page].as_ptr().wrapping_add(parts[p] * LANES);
                }
                // A whole page has a loop of known length.
                match visible[R - 1] - page * LANES {
                    LANES.. => accumulate(s, values, rows, &mut sums, ahead),
                    written => accumulate(s, cut(values, 0..written), rows, &mut sums, ahead),
                }
            }
            for r in 0..R {
                for p in 0..P {
                    partials[r * len + parts[p]] = s.floats(sums[r][p]);
                }
            }
        }
    }
}

/// `P` indices from `first` on, none past the last of `count`.
#[inline(always)]
fn consecutive<const P: usize>(first: usize, count: usize) -> [usize; P] {
    let mut indices = [first; P];
    for p in 1..P {
        indices[p] = (first + p).min(count - 1);
    }
    indices
}

/// The same range of each slice.
#[inline(always)]
fn cut<T, const N: usize>(mut slices: [&[T]; N], range: Range<usize>) -> [&[T]; N] {
    for i in 0..N {
        slices[i] = &slices[i][range.clone()];
    }
    slices
}

/// Each query's product with the 16 keys of each page.
#[inline(always)]
fn scores<S: Simd, C: Column, const P: usize, const R: usize>(
    s: S,
    layout: Layout<C>,
    pages: [&[C]; P],
    queries: [&[f32]; R],
) -> [[S::F; P]; R] {
    let (mut scores, mut values) = ([[s.splat(0.0); P]; R], [std::ptr::null(); P]);
    for p in 0..P {
        values[p] = pages[p].as_ptr().wrapping_add(layout.dim);
    }
    if !Layout::<C>::IS_SCALED {
        accumulate(s, cut(pages, 0..layout.dim), queries, &mut scores, values);
        return scores;
    }
    for block in 0..layout.dim.div_ceil(BLOCK) {
        let dims = block * BLOCK..layout.dim.min((block + 1) * BLOCK);
        let mut sums = [[s.splat(0.0); P]; R];
        accumulate(s, cut(pages, dims.clone()), cut(queries, dims), &mut sums, values);
        for p in 0..P {
            values[p] = values[p].wrapping_add(BLOCK);
            let scales = s.load_f16(&layout.scales(pages[p], Side::Key, block));
            for r in 0..R {
                scores[r][p] = s.fma(sums[r][p], scales, scores[r][p]);
            }
        }
    }
    scores
}

/// Turns the `visible` scores into weights and the others into 0. Returns the highest and the total.
#[inline(always)]
fn soften<S: Simd>(s: S, scores: &mut [Floats], visible: Range<usize>) -> [f32; 2] {
    scores.as_flattened_mut()[..visible.start].fill(f32::NEG_INFINITY);
    scores.as_flattened_mut()[visible.end..].fill(f32::NEG_INFINITY);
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
pub fn normalise(partial: &[Floats], sink: Option<f32>, out: &mut [f32]) {
    let [highest, total, ..] = partial[partial.len() - 1];
    let inverse = 1.0 / sink.map_or(total, |sink| total + libm::expf(sink - highest));
    for (out, sum) in out.iter_mut().zip(partial.as_flattened()) {
        *out = sum * inverse;
    }
}
