//! An indexer's choice of blocks of positions.

use reprise_backend::{Batch, Blocks, Buffer, KvLayer, Rows};

use super::GpuExecutor;
use super::queue::Grid;
use crate::kernels::params::AttentionParams;
use crate::kernels::shared::{Heads, Span};
use crate::kernels::{Kernel, Record};

impl GpuExecutor {
    pub(super) fn write_block_means(
        &mut self,
        batch: &Batch,
        layer: KvLayer,
        block_len: usize,
        out: Buffer,
    ) {
        let (keys, params) = self.layer_params(batch, Rows::All, layer);
        let out = self.arena.write(out, batch.count(Rows::All));
        let params = AttentionParams { block_len, out: out.at, out_stride: out.stride(), ..params };
        self.dispatch(Grid::new(Kernel::Blocks(keys, "block_means"), [1, out.rows, 1]), params);
    }

    /// The rows take turns, as many at a time as the spare memory holds the scores of.
    pub(super) fn choose_best_blocks(
        &mut self,
        batch: &Batch,
        rows: Rows,
        layer: KvLayer,
        q: Buffer,
        blocks: Blocks,
    ) {
        let whole = |index: usize| (batch.position(batch.row(rows, index)) + 1) / blocks.len;
        let (count, (keys, params)) = (batch.count(rows), self.layer_params(batch, rows, layer));
        let most = (0..count).map(whole).max().unwrap_or(0).max(1);
        let (chosen, at_a_time) =
            (self.arena.write(blocks.chosen, count), self.arena.spare_words / most);
        let all = AttentionParams {
            scratch: Some(self.arena.spare),
            scores_stride: most,
            ..self.with_blocks(params, blocks)
        };
        let q = self.arena.read(q);
        for first in (0..count).step_by(at_a_time) {
            let len = at_a_time.min(count - first);
            let params = AttentionParams {
                q: self.queue.inputs.records([Heads {
                    at: q.at + first * q.stride(),
                    stride: q.stride(),
                    ..Heads::default()
                }]),
                spans: all.spans + first * Span::FIELDS.len(),
                chosen: Some(chosen.at + first * chosen.stride()),
                ..all
            };
            let work = |row| 2 * (all.sharing * all.dim * whole(first + row)) as u64;
            self.dispatch_heavy(
                Grid::by_value(Kernel::Blocks(keys, "score_blocks"), most, len),
                params,
                work,
            );
            self.dispatch(Grid::new(Kernel::Blocks(keys, "choose_blocks"), [1, len, 1]), params);
        }
    }
}
