//! Shares attention out. A *bundle* is some tokens with all the query heads of one KV head, so K and V are read
//! once for all of them. They are of one sequence, or of several that begin with the same pages. Where bundles are
//! too few, threads share their segments.

use std::ops::Range;

use reprise_backend::{Batch, Error, KvLayer, PageId, Plan, Rows};

use super::activations::Activations;
use super::pages::{Pages, with_column};
use crate::Cpu;
use crate::kernels::attention::{Merge, SEGMENT, SEGMENT_PAGES, Segment, normalise, partial_len};
use crate::memory::{Disjoint, Region};
use crate::simd::{Floats, LANES};

/// Queries in a bundle, unless one token has more.
const BUNDLE_QUERIES: usize = 48;
/// Bundles for each thread, from which on they balance well enough.
const BUNDLES_PER_THREAD: usize = 8;
/// Vectors for the partials of shared segments (16 MiB, touched only as needed).
const SHARED_PARTIALS: usize = 1 << 18;

/// What one call attends with.
#[derive(Clone, Copy)]
pub struct Queries<'a> {
    pub batch: &'a Batch,
    pub rows: Rows,
    pub layer: KvLayer,
    pub q: &'a Activations,
    pub pages: &'a Pages,
}

pub struct Attention {
    /// The rows of `q`. Each sequence's are in order, and sequences that share pages are neighbours.
    order: Vec<usize>,
    /// The part of `order` in each bundle of a head.
    spans: Vec<Range<usize>>,
    partials: Region<Floats>,
}

impl Attention {
    pub fn new(plan: &Plan, tokens: usize, threads: usize) -> Result<Self, Error> {
        let bundles = plan.groups.iter().map(|group| {
            BUNDLE_QUERIES.max(group.heads / group.kv_heads) * partial_len(group.head_dim)
        });
        // Each bundle whose segments are shared needs room for two.
        let least = 2 * BUNDLES_PER_THREAD * threads * bundles.max().unwrap_or(0);
        let partials = Region::new(SHARED_PARTIALS.max(least))?;
        Ok(Self { order: Vec::with_capacity(tokens), spans: Vec::with_capacity(tokens), partials })
    }

    pub fn run(&mut self, cpu: &Cpu, queries: Queries<'_>, out: &mut Activations) {
        let group = queries.pages.group(queries.layer);
        // A draft head may read a layer's K and V with fewer heads than that has.
        let sharers = queries.q.width() / group.head_dim / group.kv_heads;
        self.split_rows(queries, (BUNDLE_QUERIES / sharers).max(1));
        let job = Job {
            cpu,
            queries,
            order: &self.order,
            spans: &self.spans,
            sharers,
            dim: group.head_dim,
            window: group.window.unwrap_or(usize::MAX),
            out_stride: out.stride() * LANES,
            out: Disjoint::new(out.resize(queries.q.rows()).as_flattened_mut()),
        };
        let bundles = group.kv_heads * self.spans.len();
        let segments = (0..self.spans.len()).map(|bundle| job.segments(bundle)).max().unwrap_or(0);
        let room = (0..self.spans.len()).map(|bundle| job.len(bundle)).max().unwrap_or(0);
        if segments > 1 && bundles < BUNDLES_PER_THREAD * cpu.pool.threads() {
            job.run_by_segment(bundles, segments, room, &mut self.partials);
        } else {
            job.run_by_bundle(bundles, room, &mut self.partials);
        }
    }

    /// Cuts the rows into spans of at most `longest`, whose sequences all begin with the same segment.
    fn split_rows(&mut self, queries: Queries<'_>, longest: usize) {
        let may_share = queries.pages.group(queries.layer).window.is_none();
        let Self { order, spans, .. } = self;
        order.clear();
        order.extend(0..queries.batch.count(queries.rows));
        if may_share {
            order.sort_unstable_by(|&a, &b| match queries.chunk(a) == queries.chunk(b) {
                true => a.cmp(&b),
                false => (queries.page_ids(a), a).cmp(&(queries.page_ids(b), b)),
            });
        }
        spans.clear();
        for (index, &row) in order.iter().enumerate() {
            let belongs = |first| {
                queries.chunk(first) == queries.chunk(row)
                    || may_share && queries.share_segment(first, row, 0)
            };
            match spans.last_mut() {
                Some(span) if span.len() < longest && belongs(order[span.start]) => span.end += 1,
                _ => spans.push(index..index + 1),
            }
        }
    }
}

/// Each method takes rows of `q`.
impl Queries<'_> {
    pub fn position(&self, row: usize) -> usize {
        self.batch.position(self.batch.row(self.rows, row))
    }

    fn horizon(&self, row: usize) -> usize {
        let has_window = self.pages.group(self.layer).window.is_some();
        self.batch.horizon(self.batch.row(self.rows, row), has_window)
    }

    fn chunk(&self, row: usize) -> usize {
        self.batch.chunk(self.batch.row(self.rows, row))
    }

    fn page_ids(&self, row: usize) -> &[PageId] {
        let list = self.batch.list(self.batch.row(self.rows, row), self.layer.group);
        &self.batch.page_ids()[list.ids.clone()]
    }

    /// Whether two rows of a layer without a window both see all of a segment, in the same pages.
    fn share_segment(&self, a: usize, b: usize, segment: usize) -> bool {
        let pages = segment * SEGMENT_PAGES..(segment + 1) * SEGMENT_PAGES;
        self.position(a).min(self.position(b)) + 1 >= (segment + 1) * SEGMENT
            && self.page_ids(a)[pages.clone()] == self.page_ids(b)[pages]
    }
}

/// Bundles are numbered `[KV head][span]`.
struct Job<'a> {
    cpu: &'a Cpu,
    queries: Queries<'a>,
    order: &'a [usize],
    spans: &'a [Range<usize>],
    /// Query heads for each KV head.
    sharers: usize,
    dim: usize,
    window: usize,
    out: Disjoint<'a, f32>,
    out_stride: usize,
}

impl Job<'_> {
    /// An item is a bundle. `room` is the most vectors that one's partials take.
    fn run_by_bundle(&self, bundles: usize, room: usize, partials: &mut [Floats]) {
        let partials = Disjoint::new(partials);
        self.cpu.pool.run(bundles, &|bundles, thread| {
            for bundle in bundles {
                // SAFETY: each thread has room of its own.
                let both = unsafe { partials.slice(2 * thread * room, 2 * self.len(bundle)) };
                let (so_far, next) = both.split_at_mut(self.len(bundle));
                self.segment(bundle, 0, so_far);
                for segment in 1..self.segments(bundle) {
                    self.segment(bundle, segment, next);
                    self.merge(so_far, next);
                }
                self.finish(bundle, so_far);
            }
        });
    }

    /// An item is a bundle's segment. Each round takes as many as there is room for, and merges them into the first.
    fn run_by_segment(
        &self,
        bundles: usize,
        segments: usize,
        room: usize,
        partials: &mut [Floats],
    ) {
        let places = segments.min(partials.len() / (bundles * room));
        let (partials, mut done) = (Disjoint::new(partials), 0);
        while done < segments {
            let first_place = usize::from(done > 0);
            let round = done..segments.min(done + places - first_place);
            let place = |segment: usize| first_place + segment - round.start;
            self.cpu.pool.run(bundles * round.len(), &|items, _| {
                for item in items {
                    let (bundle, segment) = (item / round.len(), round.start + item % round.len());
                    if segment < self.segments(bundle) {
                        let start = (bundle * places + place(segment)) * room;
                        // SAFETY: each item has room of its own.
                        self.segment(bundle, segment, unsafe {
                            partials.slice(start, self.len(bundle))
                        });
                    }
                }
            });
            self.cpu.pool.run(bundles, &|bundles, _| {
                for bundle in bundles {
                    // SAFETY: each bundle has room of its own.
                    let all = unsafe { partials.slice(bundle * places * room, places * room) };
                    let (so_far, rest) = all.split_at_mut(room);
                    let so_far = &mut so_far[..self.len(bundle)];
                    for segment in round.start.max(1)..round.end.min(self.segments(bundle)) {
                        self.merge(so_far, &rest[(place(segment) - 1) * room..]);
                    }
                    if round.end == segments {
                        self.finish(bundle, so_far);
                    }
                }
            });
            done = round.end;
        }
    }

    /// The rows of `q` in a bundle.
    fn rows(&self, bundle: usize) -> &[usize] {
        &self.order[self.spans[bundle % self.spans.len()].clone()]
    }

    /// The vectors that a bundle's partials take.
    fn len(&self, bundle: usize) -> usize {
        self.rows(bundle).len() * self.sharers * partial_len(self.dim)
    }

    /// A bundle's segments are counted from this one, the first that it sees.
    fn first_segment(&self, bundle: usize) -> usize {
        (self.queries.position(self.rows(bundle)[0]) + 1).saturating_sub(self.window) / SEGMENT
    }

    fn segments(&self, bundle: usize) -> usize {
        let end = self.rows(bundle).iter().map(|&row| self.queries.horizon(row)).max();
        end.unwrap_or(1).div_ceil(SEGMENT) - self.first_segment(bundle)
    }

    /// The query heads of a bundle.
    fn heads(&self, bundle: usize) -> Range<usize> {
        let first = bundle / self.spans.len() * self.sharers;
        first..first + self.sharers
    }

    /// The rows that find the segment in the same pages take it in one pass.
    fn segment(&self, bundle: usize, segment: usize, mut partials: &mut [Floats]) {
        let queries @ Queries { batch, layer, q, pages, .. } = self.queries;
        let (segment, window) = (self.first_segment(bundle) + segment, self.window);
        let heads = self.heads(bundle);
        let is_alike = |&a: &usize, &b: &usize| {
            queries.chunk(a) == queries.chunk(b) || queries.share_segment(a, b, segment)
        };
        for rows in self.rows(bundle).chunk_by(is_alike) {
            let len = rows.len() * self.sharers * partial_len(self.dim);
            let partials = partials.split_off_mut(..len).expect("the bundle has room for its rows");
            let each_query = rows.iter().flat_map(|&row| {
                let (values, end) = (q.row(row), queries.horizon(row));
                let start = (queries.position(row) + 1).saturating_sub(window);
                heads.clone().map(move |head| (&values[head * self.dim..], start..end))
            });
            let (row, KvLayer { scale, cap, .. }) = (batch.row(queries.rows, rows[0]), layer);
            with_column!(C = pages.kv(), {
                let head = pages.head::<C>(layer, bundle / self.spans.len(), batch, row);
                self.cpu.isa.run(Segment {
                    head,
                    segment,
                    scale,
                    cap,
                    queries: each_query,
                    partials,
                });
            });
        }
    }

    fn merge(&self, so_far: &mut [Floats], next: &[Floats]) {
        self.cpu.isa.run(Merge { so_far, next, len: partial_len(self.dim) });
    }

    fn finish(&self, bundle: usize, partials: &[Floats]) {
        let sinks = self.queries.layer.sinks.map(|sinks| self.cpu.weights.values(sinks));
        let heads = self.heads(bundle);
        let places =
            self.rows(bundle).iter().flat_map(|&row| heads.clone().map(move |head| (row, head)));
        for ((row, head), partial) in places.zip(partials.chunks_exact(partial_len(self.dim))) {
            // SAFETY: each query belongs to one bundle, which one thread finishes.
            let out = unsafe { self.out.slice(row * self.out_stride + head * self.dim, self.dim) };
            normalise(partial, sinks.map(|sinks| sinks[head]), out);
        }
    }
}
