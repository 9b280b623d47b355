//! The store of K and V, and attention. Together they take two dispatches at most.

use reprise_backend::{self as backend, Batch, Blocks, Buffer, Error, KvGroup, KvLayer, Rows};

use super::GpuExecutor;
use super::queue::Grid;
use crate::kernels::params::AttentionParams;
use crate::kernels::shared::{CHUNK, Heads, PARTS, QUERIES, Queries, SEGMENT, Span};
use crate::kernels::{Kernel, Keys};

/// Attention stores the K and V of chunks up to this length itself, once for each of their tiles.
const SHORT_CHUNK: usize = backend::DRAFT_ROWS + 1;
/// With more workgroups than this a GPU is busy enough, so each takes all the parts.
const FEW_WORKGROUPS: usize = 128;
/// Mesa's software driver silently ends a thread's loops after 65,535 turns in all.
const SOFTWARE_TURNS: usize = 60_000;

/// The most scratch that the records of the parts take.
pub fn records_words(head_dim: usize) -> usize {
    FEW_WORKGROUPS * PARTS * QUERIES * (head_dim + 2)
}

/// A store that waits, since the attention that usually follows can do it on the way.
pub struct Store {
    revision: u64,
    layer: [usize; 2],
    grid: Grid,
    params: AttentionParams,
}

/// What the queries attend to.
#[derive(Clone, Copy)]
pub enum Seen {
    /// The stored positions up to their horizons.
    Pages,
    /// The chosen ones of those.
    Blocks(Blocks),
    /// The rows of their own texts, in these buffers of K and V.
    Text([Buffer; 2]),
}

impl GpuExecutor {
    pub(super) fn store_later(&mut self, batch: &Batch, layer: KvLayer, kv: [backend::Heads; 2]) {
        self.store_now();
        let (keys, params) = self.layer_params(batch, Rows::All, layer);
        let [k, v] = kv.map(|heads| self.heads(heads));
        let grid = Grid::new(
            Kernel::Attention(keys, "store"),
            [params.kv_heads, batch.count(Rows::All), 1],
        );
        let (revision, layer) = (batch.revision(), [layer.group, layer.index]);
        self.waiting_store =
            Some(Store { revision, layer, grid, params: AttentionParams { k, v, ..params } });
    }

    /// Runs the store that waits, if one does.
    pub(super) fn store_now(&mut self) {
        if let Some(Store { grid, params, .. }) = self.waiting_store.take() {
            self.dispatch(grid, params);
        }
    }

    pub(super) fn attention(
        &mut self,
        batch: &Batch,
        rows: Rows,
        layer: KvLayer,
        (q, seen): (backend::Heads, Seen),
        out: Buffer,
    ) {
        let (spans, out) =
            (self.spans(batch, rows, layer, seen), self.arena.write(out, batch.count(rows)));
        let (mut keys, mut params) = self.params_for(layer, &spans);
        (params.q, params.out, params.out_stride) = (self.heads(q), out.at, out.stride());
        match seen {
            Seen::Pages => {}
            Seen::Blocks(blocks) => params = self.with_blocks(params, blocks),
            Seen::Text(kv) => {
                [params.k, params.v] = kv.map(|x| self.heads(backend::Heads::plain(x, q.head_dim)));
                keys.pages = None;
            }
        }
        let tiles = tiles(&spans, params.sharing, matches!(seen, Seen::Blocks(_)));
        params.tiles = self.queue.inputs.records(tiles.iter().copied());

        let is_short = |span: &Span| span.chunk_end - span.chunk_start <= SHORT_CHUNK;
        let can_store = |store: &mut Store| {
            (store.revision, store.layer) == (batch.revision(), [layer.group, layer.index])
                && matches!(seen, Seen::Pages)
                && spans.len() == batch.count(Rows::All)
                && spans.iter().all(is_short)
        };
        if let Some(store) =
            self.waiting_store.take_if(|store| self.shapes.splits_attention && can_store(store))
        {
            (params.stores, params.k, params.v) = (true, store.params.k, store.params.v);
        }
        let segments = spans.iter().map(|span| span.end.div_ceil(SEGMENT)).max().unwrap_or(0);
        let is_split = self.shapes.splits_attention
            && self.waiting_store.is_none()
            && segments > 1
            && tiles.len() * params.kv_heads <= FEW_WORKGROUPS;
        params.parts = if is_split { segments.min(PARTS) } else { 1 };
        params.scratch = is_split.then_some(self.arena.spare);

        let seen_by = |Queries { start, count }: Queries| {
            spans[(start + count - 1) / params.sharing].end - spans[start / params.sharing].start
        };
        self.check_turns(
            tiles.iter().copied().map(seen_by).max().unwrap_or(0) / params.parts,
            keys,
        );
        // Each tile of a long chunk reads K and V again, so memory bounds it well below a product's speed.
        let slowness = match seen {
            Seen::Text(_) => 16,
            _ if spans.iter().all(is_short) => 1,
            _ => 8,
        };
        let position_work = (slowness * 4 * params.kv_heads * QUERIES * params.dim) as u64;
        let work = |tile: usize| position_work * seen_by(tiles[tile]) as u64;
        let grid = |entry, parts| {
            Grid::new(Kernel::Attention(keys, entry), [params.kv_heads, tiles.len(), parts])
        };
        self.dispatch_heavy(grid("attend", params.parts), params, work);
        if is_split {
            self.dispatch(grid("merge_parts", 1), params);
        }
    }

    /// Fails the step if a software driver could not take a workgroup through so many `positions`.
    fn check_turns(&mut self, positions: usize, keys: Keys) {
        let turns = positions / SEGMENT * (2 * keys.chunks.next_power_of_two() + 24);
        if turns > SOFTWARE_TURNS && self.gpu.device.is_software() {
            self.queue.fail(&Error::TooLarge(
                "this context is too long for a software driver; use the device cpu".into(),
            ));
        }
    }

    /// The kernel's sizes and the parameters that go with a layer, for some rows that see its pages.
    pub(super) fn layer_params(
        &mut self,
        batch: &Batch,
        rows: Rows,
        layer: KvLayer,
    ) -> (Keys, AttentionParams) {
        let spans = self.spans(batch, rows, layer, Seen::Pages);
        self.params_for(layer, &spans)
    }

    fn params_for(&mut self, layer: KvLayer, spans: &[Span]) -> (Keys, AttentionParams) {
        let KvGroup { heads, kv_heads, head_dim: dim, .. } = self.plan.groups[layer.group];
        let ([page_words, bank_pages], head_words) =
            (self.pool.params(), self.plan.head_bytes(dim) / 4);
        let params = AttentionParams {
            page_words,
            bank_pages,
            layer: layer.index * kv_heads * head_words,
            head_words,
            dim,
            kv_heads,
            sharing: heads / kv_heads,
            spans: self.queue.inputs.records(spans.iter().copied()),
            scale: layer.scale,
            cap: layer.cap.unwrap_or(0.0),
            sinks: layer.sinks.map(|sinks| self.address(sinks)),
            ..AttentionParams::default()
        };
        (
            Keys { chunks: dim.div_ceil(CHUNK), pages: Some((self.plan.kv, self.pool.banks())) },
            params,
        )
    }

    pub(super) fn with_blocks(&self, params: AttentionParams, blocks: Blocks) -> AttentionParams {
        let (chosen, block_len, block_count) =
            (self.arena.read(blocks.chosen), blocks.len, blocks.count);
        AttentionParams {
            chosen: Some(chosen.at),
            chosen_stride: chosen.stride(),
            block_len,
            block_count,
            ..params
        }
    }

    /// The address of their record.
    fn heads(&mut self, backend::Heads { x, norm, rotations, .. }: backend::Heads) -> usize {
        let (x, rotations) =
            (self.arena.read(norm.map_or(x, |it| it.0)), rotations.map(|it| self.arena.read(it)));
        let record = Heads {
            at: x.at,
            stride: x.stride(),
            norm: norm.map(|(_, norm)| self.address(norm.weight)),
            eps: norm.map_or(1.0, |(_, norm)| norm.eps),
            rotations: rotations.map_or(0, |it| it.at),
            pairs: rotations.map_or(0, |it| it.width / 2),
        };
        self.queue.inputs.records([record])
    }

    fn spans(&mut self, batch: &Batch, rows: Rows, layer: KvLayer, seen: Seen) -> Vec<Span> {
        let (window, pages) =
            (self.plan.groups[layer.group].window, self.queue.inputs.pages(batch));
        let span = |row: usize| {
            let (position, chunk) = (batch.position(row), &batch.chunks()[batch.chunk(row)]);
            let (chunk_start, chunk_end) = (chunk.settled.start, chunk.tentative.end);
            let start = (position + 1).saturating_sub(window.unwrap_or(usize::MAX));
            let paged = || {
                let list = batch.list(row, layer.group);
                pages + list.ids.start - list.first
            };
            let (start, end, list) = match seen {
                Seen::Pages => (start, batch.horizon(row, window.is_some()), paged()),
                Seen::Blocks(Blocks { len, count, .. }) => {
                    (0, ((position + 1) / len).min(count) * len + (position + 1) % len, paged())
                }
                Seen::Text(_) => {
                    let end = position.saturating_add(window.unwrap_or(usize::MAX));
                    (start, end.min(chunk_end - chunk_start), chunk_start)
                }
            };
            Span { start, end, position, list, chunk_start, chunk_end }
        };
        (0..batch.count(rows)).map(|index| span(batch.row(rows, index))).collect()
    }
}

/// Cuts the queries of each chunk, or of each row, into tiles. A row has `sharing` of them.
fn tiles(spans: &[Span], sharing: usize, is_by_row: bool) -> Vec<Queries> {
    let (mut tiles, mut end) = (Vec::new(), 0);
    for rows in spans.chunk_by(|a, b| !is_by_row && a.chunk_start == b.chunk_start) {
        let starts = (end..end + rows.len() * sharing).step_by(QUERIES);
        end += rows.len() * sharing;
        tiles.extend(starts.map(|start| Queries { start, count: QUERIES.min(end - start) }));
    }
    tiles
}
