//! Attention over segments that are aligned to absolute positions and merged in order.
//!
//! A query's result for a segment is a *partial*: its weighted sum of V, then one vector that holds the
//! highest score and the sum of the weights. Partials do not depend on which queries share a tile.

use std::mem::MaybeUninit;
use std::ops::Range;

use reprise_backend::{PAGE_TOKENS, PageId};

use super::dense::{Column, TILE, accumulate, tile_size};
use super::kv::{BLOCK, Layout, Side};
use super::rows::SoftCap;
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

/// A vector for each of a tile's queries and each of a segment's pages. None straddles two cache lines.
#[repr(align(64))]
struct Grid([[Floats; SEGMENT_PAGES]; TILE]);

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
    pub fn page(&self, index: usize) -> &'a [C] {
        let page = self.pages[(index - self.first_page).min(self.pages.len() - 1)];
        &self.pool[page as usize * self.page_stride..]
    }
}

/// Computes one segment's partial for each query.
pub struct Segment<'a, C, Q> {
    pub head: Head<'a, C>,
    pub segment: usize,
    pub scale: f32,
    pub cap: Option<f32>,
    /// Each query and the positions that it sees. Within the segment, neither end lies before the last query's.
    pub queries: Q,
    pub partials: &'a mut [Floats],
}

impl<'a, C: Column, Q: Iterator<Item = (&'a [f32], Range<usize>)>> Kernel for Segment<'a, C, Q> {
    #[inline(always)]
    fn run<S: Simd>(mut self, s: S) {
        let queries = self.partials.len() / partial_len(self.head.layout.dim);
        let mut weights = Grid([[[0.0; LANES]; SEGMENT_PAGES]; TILE]);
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

impl<'a, C: Column, Q: Iterator<Item = (&'a [f32], Range<usize>)>> Segment<'a, C, Q> {
    /// Takes `R` queries over `P` pages of K at a time, and then over `P` vectors of V. Where those do not
    /// divide by `P`, the last is computed twice.
    #[inline(always)]
    fn tile<S: Simd, const P: usize, const R: usize>(
        &mut self,
        s: S,
        first: usize,
        Grid(weights): &mut Grid,
    ) {
        let (head, len) = (self.head, partial_len(self.head.layout.dim));
        let partials = &mut self.partials[first * len..][..R * len];
        let mut queries: [&[f32]; R] = [&[]; R];
        let (mut hidden, mut visible) = ([0; R], [0; R]);
        for r in 0..R {
            let (query, seen) = self.queries.next().expect("each partial has a query");
            queries[r] = query;
            hidden[r] = SEGMENT.min(seen.start.saturating_sub(self.segment * SEGMENT));
            visible[r] = SEGMENT.min(seen.end.saturating_sub(self.segment * SEGMENT));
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
            if let Some(cap) = self.cap {
                SoftCap { x: &mut weights[r][..pages], cap }.run(s);
            }
            let scores = weights[r][..pages].as_flattened_mut();
            scores[..hidden[r]].fill(f32::NEG_INFINITY);
            scores[visible[r]..].fill(f32::NEG_INFINITY);
            partials[r * len + len - 1][0] = highest(s, &weights[r][..pages]);
        }
        for r in 0..R {
            let [highest, total, ..] = &mut partials[r * len + len - 1];
            *total = soften(s, &mut weights[r][..pages], *highest);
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
                    LANES.. => accumulate(s, values, rows, &mut sums, ahead, size_of::<C>()),
                    written => accumulate(
                        s,
                        cut(values, 0..written),
                        rows,
                        &mut sums,
                        ahead,
                        size_of::<C>(),
                    ),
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

/// For each position of a head's first `pages`, the sum of its key's positive products with the `queries`.
pub struct IndexScores<'a, C, O> {
    pub head: Head<'a, C>,
    pub pages: usize,
    pub queries: &'a [f32],
    /// Takes each page's number and scores.
    pub offer: O,
}

impl<C: Column, O: FnMut(usize, Floats)> Kernel for IndexScores<'_, C, O> {
    #[inline(always)]
    fn run<S: Simd>(mut self, s: S) {
        const R: usize = 4;
        let (layout, zero) = (self.head.layout, s.splat(0.0));
        let heads = self.queries.len() / layout.dim;
        for page in 0..self.pages {
            let mut total = zero;
            for first in (0..heads).step_by(R) {
                let (indices, mut queries) = (consecutive::<R>(first, heads), [self.queries; R]);
                for r in 0..R {
                    queries[r] = &self.queries[indices[r] * layout.dim..];
                }
                for [products] in scores(s, layout, [self.head.page(page)], queries)
                    .into_iter()
                    .take(heads - first)
                {
                    total = s.add(total, s.max(products, zero));
                }
            }
            (self.offer)(page, s.floats(total));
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
        accumulate(s, cut(pages, 0..layout.dim), queries, &mut scores, values, size_of::<C>());
        return scores;
    }
    for block in 0..layout.dim.div_ceil(BLOCK) {
        let dims = block * BLOCK..layout.dim.min((block + 1) * BLOCK);
        let mut sums = [[s.splat(0.0); P]; R];
        accumulate(
            s,
            cut(pages, dims.clone()),
            cut(queries, dims),
            &mut sums,
            values,
            size_of::<C>(),
        );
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

#[inline(always)]
fn highest<S: Simd>(s: S, scores: &[Floats]) -> f32 {
    let mut highest = s.splat(f32::MIN);
    for scores in scores {
        highest = s.max(s.load(scores), highest);
    }
    s.floats(s.max_lane(highest))[0]
}

/// Turns scores into weights, and returns their total. `exp` goes in two passes, since its chain of instructions
/// is too long for a CPU to overlap with the next.
#[inline(always)]
fn soften<S: Simd>(s: S, scores: &mut [Floats], highest: f32) -> f32 {
    let mut parts = [const { MaybeUninit::uninit() }; SEGMENT_PAGES];
    for (scores, parts) in scores.iter().zip(&mut parts) {
        parts.write(s.exp_parts(s.max(s.sub(s.load(scores), s.splat(highest)), s.splat(-88.0))));
    }
    let mut total = s.splat(0.0);
    for (scores, parts) in scores.iter_mut().zip(&parts) {
        // SAFETY: the first pass wrote as many.
        let weights = s.exp_of_parts(unsafe { parts.assume_init() });
        total = s.add(total, weights);
        *scores = s.floats(weights);
    }
    s.floats(s.sum_lanes(total))[0]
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
        let (len, last) = (self.len, self.len - 1);
        // The shares are worked out for 16 queries at once.
        for (a, b) in self.so_far.chunks_mut(LANES * len).zip(self.next.chunks(LANES * len)) {
            let (mut gaps, count) = ([0.0; LANES], a.len() / len);
            for query in 0..count {
                gaps[query] = a[query * len + last][0] - b[query * len + last][0];
            }
            // The share of the side whose highest score is no lower is `e^0`, which is exactly 1.
            let (gaps, zero) = (s.load(&gaps), s.splat(0.0));
            let a_shares = s.floats(s.exp(s.min(gaps, zero)));
            let b_shares = s.floats(s.exp(s.min(s.sub(zero, gaps), zero)));
            for query in 0..count {
                let (a, b) = (&mut a[query * len..][..len], &b[query * len..][..len]);
                let (a_share, b_share) = (a_shares[query], b_shares[query]);
                for i in 0..last {
                    let kept = s.mul(s.load(&a[i]), s.splat(a_share));
                    a[i] = s.floats(s.fma(s.load(&b[i]), s.splat(b_share), kept));
                }
                a[last][0] = a[last][0].max(b[last][0]);
                a[last][1] = a[last][1] * a_share + b[last][1] * b_share;
            }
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
