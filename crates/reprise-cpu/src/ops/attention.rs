//! Shares attention out. A *bundle* is some tokens of one sequence with all the query heads of one KV head,
//! so K and V are read once for all of them. Where bundles are too few, threads share their segments.

use std::ops::Range;

use reprise_backend::{Batch, Error, KvLayer, Plan, Rows};

use super::activations::Activations;
use super::pages::{Pages, with_column};
use crate::Cpu;
use crate::kernels::attention::{Merge, SEGMENT, Segment, normalise, partial_len};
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
    /// The rows of `q` in each bundle of a head.
    spans: Vec<Range<usize>>,
    partials: Region<Floats>,
}

impl Attention {
    pub fn new(plan: &Plan, tokens: usize, threads: usize) -> Result<Self, Error> {
        let bundles = plan.groups.iter().map(|group| {
            BUNDLE_QUERIES.max(group.heads / group.kv_heads) * partial_len(group.head_dim)
        });
        let unshared = 2 * threads * bundles.max().unwrap_or(0);
        let partials = Region::new(SHARED_PARTIALS.max(unshared))?;
        Ok(Self { spans: Vec::with_capacity(tokens), partials })
    }

    pub fn run(&mut self, cpu: &Cpu, queries: Queries<'_>, out: &mut Activations) {
        let group = queries.pages.group(queries.layer);
        let sharers = group.heads / group.kv_heads;
        self.split_rows(queries, (BUNDLE_QUERIES / sharers).max(1));
        let job = Job {
            cpu,
            queries,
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
        let is_shared = segments > 1
            && bundles < BUNDLES_PER_THREAD * cpu.pool.threads()
            && bundles * segments * room <= self.partials.len();
        let partials = Disjoint::new(&mut self.partials);

        if is_shared {
            cpu.pool.run(bundles * segments, &|items, _| {
                for item in items.filter(|item| item % segments < job.segments(item / segments)) {
                    // SAFETY: each item has room of its own.
                    let partials = unsafe { partials.slice(item * room, job.len(item / segments)) };
                    job.segment(item / segments, item % segments, partials);
                }
            });
            cpu.pool.run(bundles, &|bundles, _| {
                for bundle in bundles {
                    // SAFETY: each bundle has room of its own.
                    let all = unsafe { partials.slice(bundle * segments * room, segments * room) };
                    let (so_far, rest) = all.split_at_mut(room);
                    let so_far = &mut so_far[..job.len(bundle)];
                    for next in rest.chunks(room).take(job.segments(bundle) - 1) {
                        job.merge(so_far, next);
                    }
                    job.finish(bundle, so_far);
                }
            });
        } else {
            cpu.pool.run(bundles, &|bundles, thread| {
                for bundle in bundles {
                    // SAFETY: each thread has room of its own.
                    let both = unsafe { partials.slice(2 * thread * room, 2 * job.len(bundle)) };
                    let (so_far, next) = both.split_at_mut(job.len(bundle));
                    job.segment(bundle, 0, so_far);
                    for segment in 1..job.segments(bundle) {
                        job.segment(bundle, segment, next);
                        job.merge(so_far, next);
                    }
                    job.finish(bundle, so_far);
                }
            });
        }
    }

    /// Cuts the rows into spans of at most `longest`, each within one sequence.
    fn split_rows(&mut self, Queries { batch, rows, .. }: Queries<'_>, longest: usize) {
        let chunk = |index| batch.chunk(batch.row(rows, index));
        self.spans.clear();
        for index in 0..batch.count(rows) {
            match self.spans.last_mut() {
                Some(span) if span.len() < longest && chunk(span.start) == chunk(index) => {
                    span.end += 1;
                }
                _ => self.spans.push(index..index + 1),
            }
        }
    }
}

/// Bundles are numbered `[KV head][span]`.
struct Job<'a> {
    cpu: &'a Cpu,
    queries: Queries<'a>,
    spans: &'a [Range<usize>],
    /// Query heads for each KV head.
    sharers: usize,
    dim: usize,
    window: usize,
    out: Disjoint<'a, f32>,
    out_stride: usize,
}

impl Job<'_> {
    fn span(&self, bundle: usize) -> &Range<usize> {
        &self.spans[bundle % self.spans.len()]
    }

    /// The vectors that a bundle's partials take.
    fn len(&self, bundle: usize) -> usize {
        self.span(bundle).len() * self.sharers * partial_len(self.dim)
    }

    /// A bundle's segments are counted from this one, the first that it sees.
    fn first_segment(&self, bundle: usize) -> usize {
        (self.position(self.span(bundle).start) + 1).saturating_sub(self.window) / SEGMENT
    }

    fn segments(&self, bundle: usize) -> usize {
        self.position(self.span(bundle).end - 1) / SEGMENT + 1 - self.first_segment(bundle)
    }

    fn position(&self, row: usize) -> usize {
        self.queries.batch.position(self.queries.batch.row(self.queries.rows, row))
    }

    /// The row and first column of a bundle's query.
    #[inline(always)]
    fn place(&self, bundle: usize, query: usize) -> (usize, usize) {
        let head = bundle / self.spans.len() * self.sharers + query % self.sharers;
        (self.span(bundle).start + query / self.sharers, head * self.dim)
    }

    fn segment(&self, bundle: usize, segment: usize, partials: &mut [Floats]) {
        let Queries { batch, rows, layer, q, pages } = self.queries;
        let row = batch.row(rows, self.span(bundle).start);
        let (segment, window) = (self.first_segment(bundle) + segment, self.window);
        let query = |query| {
            let (row, column) = self.place(bundle, query);
            (&q.row(row)[column..], self.position(row))
        };
        with_column!(C = pages.kv(), {
            let head = pages.head::<C>(layer, bundle / self.spans.len(), batch, row);
            self.cpu.isa.run(Segment {
                head,
                segment,
                scale: layer.scale,
                window,
                query,
                partials,
            });
        });
    }

    fn merge(&self, so_far: &mut [Floats], next: &[Floats]) {
        self.cpu.isa.run(Merge { so_far, next, len: partial_len(self.dim) });
    }

    fn finish(&self, bundle: usize, partials: &[Floats]) {
        for (query, partial) in partials.chunks_exact(partial_len(self.dim)).enumerate() {
            let (row, column) = self.place(bundle, query);
            // SAFETY: each query belongs to one bundle, which one thread finishes.
            let out = unsafe { self.out.slice(row * self.out_stride + column, self.dim) };
            let sinks = self.queries.layer.sinks.map(|sinks| self.cpu.weights.values(sinks));
            normalise(partial, sinks.map(|sinks| sinks[column / self.dim]), out);
        }
    }
}
