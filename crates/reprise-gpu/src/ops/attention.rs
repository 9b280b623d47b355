//! Rotary positions, the store of K and V, and attention over pages.

use reprise_backend::{Batch, Buffer, KvGroup, KvLayer, KvType, Rows};

use super::arena::Place;
use super::inputs::NONE;
use super::pages::CHUNK;
use super::rows::GROUP_COLUMNS;
use super::{GpuExecutor, bits};
use crate::kernels::Kernel;

/// Positions in a segment, and the parts that segments are dealt out to, as in shaders/attend.wgsl.
const SEGMENT: usize = 128;
pub const PARTS: usize = 8;

/// A rotation that waits, so that it can share a dispatch with the store that usually follows.
#[derive(Clone, Copy)]
pub struct Turn {
    pub x: Place,
    pub head_dim: usize,
    pub rotations: Place,
}

impl GpuExecutor {
    /// Runs the rotations that wait.
    pub(super) fn turn(&mut self) {
        for turn in self.turns.take() {
            self.push_store(turn, turn.x.width / turn.head_dim, [0; 9]);
        }
    }

    pub(super) fn store(&mut self, batch: &Batch, layer: KvLayer, k: Buffer, v: Buffer) {
        let ([k, v], group) = ([k, v].map(|x| self.arena.read(x)), self.plan.groups[layer.group]);
        let is_like = |a: &Turn, b: &Turn| {
            (a.rotations.at, a.head_dim, a.x.rows) == (b.rotations.at, b.head_dim, b.x.rows)
        };
        let (turn, turned_heads, turns_k) = match self.turns[..] {
            [q, own] if own.x.at == k.at && q.x.at != v.at && is_like(&q, &own) => {
                self.turns.clear();
                (q, q.x.width / q.head_dim, 1)
            }
            _ => {
                self.turn();
                (Turn { x: k, head_dim: group.head_dim, rotations: Place { width: 0, ..k } }, 0, 0)
            }
        };
        let ([first, head_words], rows) = (self.heads(layer), self.queue.inputs.batch(batch));
        let stored =
            [group.kv_heads, k.at, v.at, k.stride(), turns_k, rows, layer.group, first, head_words];
        self.push_store(turn, turned_heads + group.kv_heads, stored);
    }

    fn push_store(
        &mut self,
        Turn { x, head_dim, rotations }: Turn,
        heads: usize,
        stored: [usize; 9],
    ) {
        let turned =
            [head_dim, rotations.at, rotations.stride(), rotations.width / 2, x.at, x.stride()];
        let params: arrayvec::ArrayVec<_, 17> =
            self.pool.params().into_iter().chain(turned).chain(stored).collect();
        let kernel =
            Kernel::Store { banks: self.pool.banks(), is_q8: self.plan.kv == KvType::Q8_0 };
        self.queue.push(kernel, 0, [heads, x.rows, 1], &params);
    }

    pub(super) fn attention(
        &mut self,
        batch: &Batch,
        rows: Rows,
        layer: KvLayer,
        q: Buffer,
        out: Buffer,
    ) {
        let KvGroup { heads, kv_heads, head_dim, window, .. } = self.plan.groups[layer.group];
        let (q, sharing, inputs) = (self.arena.read(q), heads / kv_heads, &mut self.queue.inputs);
        let (tiles, tile_count) = inputs.tiles(batch, rows, sharing);
        let (list, batch_rows) = (inputs.list(batch, rows), inputs.batch(batch));
        let last = (0..q.rows).map(|index| batch.position(batch.row(rows, index))).max();
        let parts = (last.unwrap_or(0) / SEGMENT + 1).min(PARTS);
        let ([page_words, bank_pages], [first, head_words]) =
            (self.pool.params(), self.heads(layer));
        let (window, records) = (window.unwrap_or(NONE).min(NONE), self.arena.spare);
        let kernel = Kernel::Attend {
            banks: self.pool.banks(),
            is_q8: self.plan.kv == KvType::Q8_0,
            chunks: head_dim.div_ceil(CHUNK) as u32,
        };
        for done in (0..tile_count).step_by(1 << 15) {
            #[rustfmt::skip]
            let params = [
                page_words, bank_pages, head_dim, q.at, q.stride(), records, heads, sharing, tiles + 2 * done,
                list, batch_rows, layer.group, first, head_words, window, bits(layer.scale),
            ];
            self.dispatch(kernel, [kv_heads, (tile_count - done).min(1 << 15), parts], &params);
        }

        let sinks = layer.sinks.map_or(NONE, |sinks| self.gpu.weights.address(sinks));
        let at = self.arena.write(out, q.rows).at;
        let params = [at, self.rounding(out), q.width, records, head_dim, parts, sinks];
        self.dispatch(Kernel::Merge, [q.width.div_ceil(GROUP_COLUMNS), q.rows, 1], &params);
    }

    /// The word in a page where a layer's first head starts, and the words of each head.
    fn heads(&self, layer: KvLayer) -> [usize; 2] {
        let group = self.plan.groups[layer.group];
        let words = self.plan.head_bytes(group.head_dim) / 4;
        [layer.index * group.kv_heads * words, words]
    }
}
