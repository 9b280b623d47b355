//! An encoder's attention. K and V are laid out as pages of f32, which last for one layer. Then the usual kernel takes
//! each *span* of a text's queries over the segments that it sees.

use std::ops::Range;

use reprise_backend::{Batch, Error, KvGroup, PAGE_TOKENS, PageId, Plan};

use super::activations::Activations;
use crate::Cpu;
use crate::kernels::attention::{Head, Merge, SEGMENT, Segment, normalise, partial_len};
use crate::kernels::dense::F32;
use crate::kernels::kv::{Layout, StoreKeys};
use crate::memory::{Disjoint, Region};
use crate::simd::{Floats, LANES};

/// Tokens whose queries take a segment in one pass.
const SPAN: usize = 48;

pub struct EncoderAttention {
    /// `[page][KV head]`. Each text begins a page.
    pages: Region<F32>,
    /// The numbers from 0 on, of which a text's page list is a part.
    page_ids: Vec<PageId>,
    /// The rows in each page.
    paged: Vec<Range<usize>>,
    spans: Vec<Span>,
    /// For each thread, a span's results so far and those of the next segment.
    partials: Region<Floats>,
}

struct Span {
    rows: Range<usize>,
    /// The rows of its text.
    text: Range<usize>,
    first_page: usize,
}

/// A head's columns in one page.
fn page_len(head_dim: usize) -> usize {
    head_dim + head_dim.next_multiple_of(LANES)
}

fn pieces(rows: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    rows.clone().step_by(len).map(move |first| first..rows.end.min(first + len))
}

impl EncoderAttention {
    pub fn new(plan: &Plan, pages: usize, threads: usize) -> Result<Self, Error> {
        let most = |size: fn(&KvGroup) -> usize| plan.groups.iter().map(size).max().unwrap_or(0);
        Ok(Self {
            pages: Region::new(pages * most(|it| it.kv_heads * page_len(it.head_dim)))?,
            page_ids: (0..pages as PageId).collect(),
            paged: Vec::with_capacity(pages),
            spans: Vec::with_capacity(pages),
            partials: Region::new(2 * threads * SPAN * most(|it| partial_len(it.head_dim)))?,
        })
    }

    /// Lays out the K and V of the batch's texts.
    pub fn store(&mut self, cpu: &Cpu, batch: &Batch, group: KvGroup, [k, v]: [&Activations; 2]) {
        let Self { pages, paged, spans, .. } = self;
        paged.clear();
        spans.clear();
        for text in batch.chunks().iter().map(|chunk| &chunk.settled) {
            let span = |rows| Span { rows, text: text.clone(), first_page: paged.len() };
            spans.extend(pieces(text.clone(), SPAN).map(span));
            paged.extend(pieces(text.clone(), PAGE_TOKENS));
        }
        let (dim, len, pages) = (group.head_dim, page_len(group.head_dim), Disjoint::new(pages));
        cpu.pool.run(group.kv_heads * paged.len(), &|items, _| {
            for item in items {
                let (page, head) = (item / group.kv_heads, item % group.kv_heads);
                let columns = head * dim..(head + 1) * dim;
                // SAFETY: each item has a page of its own.
                let (keys, values) = unsafe { pages.slice(item * len, len) }.split_at_mut(dim);
                // The last key fills the page. No query sees those places.
                let rows = paged[page].clone();
                let key =
                    |slot: usize| &k.row((rows.start + slot).min(rows.end - 1))[columns.clone()];
                cpu.isa.run(StoreKeys { keys: std::array::from_fn(key), columns: keys });
                for (slot, row) in rows.enumerate() {
                    let (whole, rest) = v.row(row)[columns.clone()].as_chunks();
                    for (part, &lanes) in whole.iter().enumerate() {
                        values[part * LANES + slot] = F32(lanes);
                    }
                    if !rest.is_empty() {
                        values[whole.len() * LANES + slot].0[..rest.len()].copy_from_slice(rest);
                    }
                }
            }
        });
    }

    /// Attends over what was stored last. An item is one span of one query head.
    pub fn attend(
        &mut self,
        cpu: &Cpu,
        group: KvGroup,
        scale: f32,
        q: &Activations,
        out: &mut Activations,
    ) {
        let Self { pages, page_ids, spans, partials, .. } = self;
        let KvGroup { heads, kv_heads, head_dim: dim, window, .. } = group;
        let (window, len) = (window.unwrap_or(usize::MAX), partial_len(dim));
        let (stride, partials) = (out.stride() * LANES, Disjoint::new(partials));
        let out = Disjoint::new(out.resize(q.rows()).as_flattened_mut());
        cpu.pool.run(heads * spans.len(), &|items, thread| {
            for item in items {
                let (Span { rows, text, first_page }, query_head) =
                    (&spans[item / heads], item % heads);
                let head = Head {
                    pool: &pages[query_head / (heads / kv_heads) * page_len(dim)..],
                    page_stride: kv_heads * page_len(dim),
                    pages: &page_ids[*first_page..][..text.len().div_ceil(PAGE_TOKENS)],
                    first_page: 0,
                    layout: Layout::new(dim),
                };
                let seen = |row: usize| {
                    let position = row - text.start;
                    (position + 1).saturating_sub(window)
                        ..text.len().min(position.saturating_add(window))
                };
                let take = |segment, partials: &mut [Floats]| {
                    let queries =
                        rows.clone().map(|row| (&q.row(row)[query_head * dim..], seen(row)));
                    cpu.isa.run(Segment { head, segment, scale, cap: None, queries, partials });
                };
                // SAFETY: each thread has room of its own.
                let both = unsafe { partials.slice(2 * thread * SPAN * len, 2 * rows.len() * len) };
                let (so_far, next) = both.split_at_mut(rows.len() * len);
                let segments =
                    seen(rows.start).start / SEGMENT..seen(rows.end - 1).end.div_ceil(SEGMENT);
                take(segments.start, so_far);
                for segment in segments.skip(1) {
                    take(segment, next);
                    cpu.isa.run(Merge { so_far, next, len });
                }
                for (row, partial) in rows.clone().zip(so_far.chunks_exact(len)) {
                    // SAFETY: each head of each row belongs to one item.
                    normalise(partial, None, unsafe {
                        out.slice(row * stride + query_head * dim, dim)
                    });
                }
            }
        });
    }
}
