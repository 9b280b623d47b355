//! Attention over chosen blocks of positions. Each row has its own, so their K and V are gathered into pages that the
//! usual kernel reads, one segment at a time.

use bytemuck::cast_slice_mut;
use reprise_backend::{Batch, Blocks, Error, KvLayer, PAGE_TOKENS, PageId, Plan};

use super::activations::Activations;
use super::attention::Queries;
use super::pages::{Pages, with_column};
use crate::Cpu;
use crate::kernels::attention::{
    Head, IndexScores, Merge, SEGMENT, SEGMENT_PAGES, Segment, normalise, partial_len,
};
use crate::kernels::dense::Column;
use crate::kernels::kv::MeanValue;
use crate::memory::{Disjoint, Region};
use crate::simd::{Floats, LANES};

/// A block's score and its number, which an f32 holds exactly.
type Candidate = [f32; 2];

pub fn means(
    cpu: &Cpu,
    batch: &Batch,
    layer: KvLayer,
    pages: &Pages,
    len: usize,
    out: &mut Activations,
) {
    out.update(&cpu.pool, batch.tokens().len(), |row, out| {
        let (position, slot) = (batch.position(row), batch.position(row) % PAGE_TOKENS);
        with_column!(C = pages.kv(), {
            let head = pages.head::<C>(layer, 0, batch, row);
            let (page, slots) = (head.page(position / PAGE_TOKENS), slot / len * len..slot + 1);
            cpu.isa.run(MeanValue { page, layout: head.layout, slots, out });
        });
    });
}

/// Each row of `chosen` begins with its best candidates, in the order of their positions.
pub fn choose(
    cpu: &Cpu,
    queries: Queries<'_>,
    Blocks { len, count, .. }: Blocks,
    chosen: &mut Activations,
) {
    let Queries { batch, rows, layer, q, pages } = queries;
    let (stride, chosen) = (chosen.stride(), Disjoint::new(chosen.resize(q.rows())));
    let keep_best = |candidates: &mut [Candidate]| {
        if candidates.len() > count {
            candidates.select_nth_unstable_by(count, |a, b| {
                b[0].total_cmp(&a[0]).then(a[1].total_cmp(&b[1]))
            });
        }
        candidates.len().min(count)
    };
    cpu.pool.run(q.rows(), &|items, _| {
        for row in items {
            // SAFETY: each row belongs to one item.
            let room = unsafe { chosen.slice(row * stride, stride) }.as_flattened_mut();
            let (room, whole, mut held) =
                (&mut room.as_chunks_mut().0[..2 * count], (queries.position(row) + 1) / len, 0);
            let offer = |page: usize, scores: Floats| {
                for block in page * PAGE_TOKENS / len..whole.min((page + 1) * PAGE_TOKENS / len) {
                    if held == room.len() {
                        held = keep_best(room);
                    }
                    room[held] = [scores[((block + 1) * len - 1) % PAGE_TOKENS], block as f32];
                    held += 1;
                }
            };
            with_column!(C = pages.kv(), {
                let (head, pages) = (
                    pages.head::<C>(layer, 0, batch, batch.row(rows, row)),
                    (whole * len).div_ceil(PAGE_TOKENS),
                );
                cpu.isa.run(IndexScores { head, pages, queries: q.row(row), offer });
            });
            let held = keep_best(&mut room[..held]);
            room[..held].sort_unstable_by(|a, b| a[1].total_cmp(&b[1]));
        }
    });
}

/// Each thread's room for a segment's pages of one head, and for two sets of partials.
pub struct Gathered {
    room: Region<Floats>,
    page_len: usize,
    partials_len: usize,
}

impl Gathered {
    pub fn new(plan: &Plan, threads: usize) -> Result<Self, Error> {
        let groups = || plan.groups.iter();
        let page_len = groups()
            .map(|it| plan.head_bytes(it.head_dim).div_ceil(size_of::<Floats>()))
            .max()
            .unwrap_or(0);
        let partials_len =
            groups().map(|it| it.heads / it.kv_heads * partial_len(it.head_dim)).max().unwrap_or(0);
        Ok(Self {
            room: Region::new(threads * (SEGMENT_PAGES * page_len + 2 * partials_len))?,
            page_len,
            partials_len,
        })
    }

    /// An item is a row's query heads of one KV head.
    pub fn attend(
        &mut self,
        cpu: &Cpu,
        queries: Queries<'_>,
        blocks: Blocks,
        chosen: &Activations,
        out: &mut Activations,
    ) {
        let (group, rows) = (queries.pages.group(queries.layer), queries.q.rows());
        let (width, pages_len) =
            (queries.q.width() / group.kv_heads, SEGMENT_PAGES * self.page_len);
        let (own_len, room) = (pages_len + 2 * self.partials_len, Disjoint::new(&mut self.room));
        let (stride, out) =
            (out.stride() * LANES, Disjoint::new(out.resize(rows).as_flattened_mut()));
        cpu.pool.run(group.kv_heads * rows, &|items, thread| {
            // SAFETY: each thread has room of its own.
            let (pages, partials) =
                unsafe { room.slice(thread * own_len, own_len) }.split_at_mut(pages_len);
            for (head, row) in items.map(|item| (item / rows, item % rows)) {
                let item = Item {
                    cpu,
                    queries,
                    len: blocks.len,
                    head,
                    row,
                    chosen: &chosen.row(row).as_chunks().0[..blocks.count],
                };
                // SAFETY: each head of each row belongs to one item.
                let out = unsafe { out.slice(row * stride + head * width, width) };
                with_column!(
                    C = queries.pages.kv(),
                    item.attend::<C>(cast_slice_mut(pages), partials, out)
                );
            }
        });
    }
}

#[derive(Clone, Copy)]
struct Item<'a> {
    cpu: &'a Cpu,
    queries: Queries<'a>,
    /// Positions in a block.
    len: usize,
    head: usize,
    row: usize,
    chosen: &'a [Candidate],
}

impl Item<'_> {
    fn attend<C: Column>(&self, gathered: &mut [C], partials: &mut [Floats], out: &mut [f32]) {
        const IN_ORDER: [PageId; SEGMENT_PAGES] = [0, 1, 2, 3, 4, 5, 6, 7];
        let (Self { cpu, len, row, .. }, Queries { batch, rows, layer, q, pages }) =
            (*self, self.queries);
        let stored = pages.head::<C>(layer, self.head, batch, batch.row(rows, row));
        let (end, layout, page_stride) =
            (self.queries.position(row) + 1, stored.layout, gathered.len() / SEGMENT_PAGES);
        let chosen = &self.chosen[..self.chosen.len().min(end / len)];
        let seen = chosen.len() * len + end % len;
        let heads = q.row(row)[self.head * out.len()..][..out.len()].chunks_exact(layout.dim);
        let vectors = heads.len() * partial_len(layout.dim);
        let (so_far, next) = partials[..2 * vectors].split_at_mut(vectors);

        for first in (0..seen).step_by(SEGMENT) {
            let count = SEGMENT.min(seen - first);
            for place in (0..count).step_by(len) {
                // The block that is not whole comes last.
                let start =
                    len * chosen.get((first + place) / len).map_or(end / len, |it| it[1] as usize);
                let to = &mut gathered[place / PAGE_TOKENS * page_stride..];
                let slots = start % PAGE_TOKENS..start % PAGE_TOKENS + len.min(count - place);
                layout.copy(stored.page(start / PAGE_TOKENS), slots, to, place % PAGE_TOKENS);
            }
            let head =
                Head { pool: &*gathered, page_stride, pages: &IN_ORDER, first_page: 0, layout };
            let (queries, partials) = (
                heads.clone().map(|query| (query, 0..count)),
                if first == 0 { &mut *so_far } else { &mut *next },
            );
            cpu.isa.run(Segment::<C, _> {
                head,
                segment: 0,
                scale: layer.scale,
                cap: layer.cap,
                queries,
                partials,
            });
            if first > 0 {
                cpu.isa.run(Merge { so_far, next, len: partial_len(layout.dim) });
            }
        }
        for (partial, out) in
            so_far.chunks_exact(partial_len(layout.dim)).zip(out.chunks_exact_mut(layout.dim))
        {
            normalise(partial, None, out);
        }
    }
}
