//! Recurrent layers: a convolution of all rows at once, and then each chunk's rows in turn.

use reprise_backend::{
    self as backend, Batch, Buffer, Convolution, DeltaInputs, DeltaLayer, Recurrent, Rows,
    ScanInputs, ScanLayer,
};

use super::GpuExecutor;
use super::queue::Grid;
use crate::kernels::Kernel;
use crate::kernels::params::RecurrentParams;
use crate::kernels::shared::{Chunk, Pieces, STRIP};

/// Mesa's software driver silently ends a thread's loops after 65,535 turns in all, and each value of a key
/// takes two.
const KEY_VALUES_PER_DISPATCH: usize = 16_384;

/// One layer's work on the states of a batch.
#[derive(Clone, Copy)]
struct Job<'a> {
    batch: &'a Batch,
    shape: Recurrent,
    params: RecurrentParams,
    banks: u32,
}

impl Job<'_> {
    fn kernel(&self, entry: &'static str) -> Kernel {
        Kernel::Recurrent { banks: self.banks, key_dim: self.shape.key_dim.max(1), entry }
    }

    /// With a thread for each value of each head of each chunk.
    fn by_chunk(&self, entry: &'static str, heads: usize) -> Grid {
        let (kernel, values) = (self.kernel(entry), self.shape.key_dim.max(self.shape.value_dim));
        Grid::new(kernel, [values.div_ceil(kernel.threads()), self.batch.chunks().len(), heads])
    }
}

impl GpuExecutor {
    pub(super) fn convolve_in_place(
        &mut self,
        batch: &Batch,
        layer: Convolution,
        x: Buffer,
        is_replay: bool,
    ) {
        let mut job = self.job(batch, layer.index, x, is_replay);
        // It knows no heads, so any equal pieces will do.
        (job.params.key_heads, job.params.value_dim) =
            (0, job.shape.key_dim.max(job.shape.value_dim));
        self.convolve_into_spare(&mut job, layer);
        self.dispatch(job.by_chunk("put_back", job.shape.heads()), job.params);
    }

    pub(super) fn apply_delta_rule(
        &mut self,
        batch: &Batch,
        layer: DeltaLayer,
        inputs: DeltaInputs,
        out: Option<Buffer>,
    ) {
        let (index, weights) = (Some(layer.index), layer.convolution);
        let mut job = self.job(batch, index, inputs.qkv, out.is_none());
        self.convolve_into_spare(
            &mut job,
            Convolution { index, weights, bias: None, has_silu: true },
        );
        [job.params.intervals, job.params.rates] =
            [inputs.a, inputs.b].map(|x| self.arena.read(x).at);
        [job.params.decay, job.params.step] = [layer.decay, layer.step].map(|it| self.address(it));
        self.take_rows(job, job.by_chunk("delta_rule", job.shape.heads()), out);
    }

    pub(super) fn apply_scan(
        &mut self,
        batch: &Batch,
        layer: ScanLayer,
        inputs: ScanInputs,
        out: Option<Buffer>,
    ) {
        let mut job = self.job(batch, Some(layer.index), inputs.xbc, out.is_none());
        let RecurrentParams { x, convolved, intervals, decay, step, skip, .. } = &mut job.params;
        (*convolved, *intervals) = (*x, self.arena.read(inputs.steps).at);
        [*decay, *step, *skip] = [layer.decay, layer.step, layer.skip].map(|it| self.address(it));
        self.take_rows(job, job.by_chunk("scan", job.shape.value_heads), out);
    }

    /// Without an `index`, it is the side convolution's. A replay skips the tentative rows.
    fn job<'a>(
        &mut self,
        batch: &'a Batch,
        index: Option<usize>,
        x: Buffer,
        is_replay: bool,
    ) -> Job<'a> {
        let shape = self.plan.recurrent.expect("the plan has recurrent layers");
        let [strips, histories, side_histories] = self.plan.state_pieces();
        let (shape, histories) = match shape.side.filter(|_| index.is_none()) {
            Some(side) => (side.as_layer(), side_histories),
            None => (shape, histories),
        };
        let (inputs, [page_words, bank_pages]) = (&mut self.queue.inputs, self.pool.params());
        let pages = inputs.pages(batch);
        let chunks = batch.chunks().iter().map(|chunk| Chunk {
            start: chunk.settled.start,
            settled: chunk.settled.end,
            end: if is_replay { chunk.settled.end } else { chunk.tentative.end },
            is_new: batch.position(chunk.settled.start) == 0,
            state: pages + chunk.state.start,
        });
        let of_layer = |backend::Pieces { bytes, first_page, per_page, .. }, count: usize| {
            [Pieces {
                start: index.unwrap_or(0) * count,
                first_page,
                per_page,
                piece_words: bytes / 4,
            }]
        };
        let params = RecurrentParams {
            page_words,
            bank_pages,
            chunks: inputs.records(chunks),
            owners: inputs.numbers((0..batch.count(Rows::All)).map(|row| batch.chunk(row))),
            strips: inputs.records(of_layer(strips, shape.value_heads * shape.value_dim / STRIP)),
            histories: inputs.records(of_layer(histories, shape.heads())),
            channels: shape.channels(),
            key_heads: shape.key_heads,
            value_heads: shape.value_heads,
            value_dim: shape.value_dim,
            is_tiled: shape.is_tiled,
            x: self.arena.read(x).at,
            convolved: self.arena.spare,
            taps: shape.taps,
            ..RecurrentParams::default()
        };
        Job { batch, shape, params, banks: self.pool.banks() }
    }

    fn convolve_into_spare(&mut self, job: &mut Job<'_>, layer: Convolution) {
        let (weights, bias) = (self.address(layer.weights), layer.bias.map(|it| self.address(it)));
        job.params = RecurrentParams { weights, bias, has_silu: layer.has_silu, ..job.params };
        let groups = [job.shape.heads(), job.batch.count(Rows::All), 1];
        self.dispatch(Grid::new(job.kernel("convolve"), groups), job.params);
    }

    fn take_rows(
        &mut self,
        Job { batch, shape, params, .. }: Job<'_>,
        grid: Grid,
        out: Option<Buffer>,
    ) {
        let out = out.map(|out| self.arena.write(out, batch.count(Rows::All)).at);
        let span = KEY_VALUES_PER_DISPATCH.div_ceil(shape.key_dim);
        let settled = |chunk: usize| batch.chunks()[chunk].settled.len();
        // Rows wait for each other, so an operation takes far longer here than in a product.
        let row_work = 64 * (shape.value_heads * shape.value_dim * shape.key_dim) as u64;
        for done in (0..(0..batch.chunks().len()).map(settled).fold(1, usize::max)).step_by(span) {
            let work = |chunk| row_work * settled(chunk).saturating_sub(done).clamp(1, span) as u64;
            self.dispatch_heavy(grid, RecurrentParams { out, done, span, ..params }, work);
        }
    }
}
