//! The back end's operations. Each records dispatches, and nothing runs until a step is submitted.

mod adapters;
mod arena;
mod attention;
mod blocks;
mod encoder;
mod experts;
mod extras;
mod inputs;
mod pages;
mod pipeline;
mod products;
mod queue;
mod recording;
mod recurrent;
mod rows;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use arrayvec::ArrayVec;
use reprise_backend::{
    Activation, Batch, Buffer, Capacity, DeltaInputs, DeltaLayer, Error, Executor, Experts, Glu,
    Heads, KvLayer, Linear, Matrix, Norm, PageId, Pipeline, Plan, Rows, Vector,
};

use self::adapters::AdaptedRows;
use self::arena::{Arena, Place};
use self::attention::{Seen, Store};
#[cfg(test)]
pub use self::pages::MAX_HEAD_DIM;
use self::pages::Pool;
pub use self::pages::most_pages;
pub use self::pipeline::SMALL_VOCABULARY;
use self::pipeline::Suppressed;
use self::products::Series;
use self::queue::{Grid, Queue, Read, Ticket};
use crate::Gpu;
use crate::checks::Shapes;
use crate::device::Device;
use crate::kernels::Record;
use crate::kernels::params::{MapParams, NormParams};
use crate::kernels::shared::{End, Map};

/// The most words that a frame starts with. It grows if a step needs more.
const FRAME_WORDS: usize = 1 << 22;

pub struct GpuExecutor {
    gpu: Arc<Gpu>,
    plan: Plan,
    shapes: Shapes,
    arena: Arena,
    pool: Pool,
    queue: Queue,
    waiting_store: Option<Store>,
    /// Those since imports were last waited for.
    imported_bytes: usize,
    adapted: AdaptedRows,
    expert_series: HashMap<usize, Arc<[Series]>>,
    launched: VecDeque<Result<Ticket, Error>>,
    suppressed: Suppressed,
    /// Each buffer as it was last read back.
    copies: Vec<Vec<f32>>,
}

/// Refuses a plan of which the device could not run the smallest step.
pub fn check_sizes(device: &Device, plan: &Plan) -> Result<(), Error> {
    let capacity = Capacity { tokens: 1, pages: plan.groups.len() + plan.state_pages() };
    pages::check_sizes(&device.traits, plan, capacity.pages)?;
    Arena::new(device, plan, capacity, 0).map(drop)
}

impl GpuExecutor {
    pub fn new(gpu: Arc<Gpu>, plan: &Plan, capacity: Capacity) -> Result<Self, Error> {
        let device = &gpu.device;
        pages::check_sizes(&device.traits, plan, capacity.pages)?;
        let arena = Arena::new(device, plan, capacity, gpu.weights.max_rank())?;
        let pool = Pool::new(device, plan, capacity.pages)?;
        let memory = (device.buffer(4 * arena.words as u64, false)?, arena.serial);
        let inputs = arena.largest.min(1 << 20) + 32 * capacity.tokens + 2 * capacity.pages;
        let results = (arena.largest + arena.largest / 4).max(plan.page_bytes() / 4 + 1);
        let frame_words = [inputs, results].map(|words| words.min(FRAME_WORDS));
        Ok(Self {
            plan: plan.clone(),
            shapes: gpu.choice().shapes,
            queue: Queue::new(Arc::clone(&gpu), memory, pool.bind(device), frame_words)?,
            waiting_store: None,
            imported_bytes: 0,
            adapted: AdaptedRows::new(),
            expert_series: HashMap::new(),
            launched: VecDeque::new(),
            suppressed: Suppressed::default(),
            copies: vec![Vec::new(); arena.buffers()],
            arena,
            pool,
            gpu,
        })
    }

    /// For a kernel that does little with each value, so that memory bounds it.
    fn dispatch(&mut self, grid: Grid, params: impl Record) {
        let work = 256 * (grid.groups[0] * grid.groups[2] * grid.kernel.threads()) as u64;
        self.dispatch_heavy(grid, params, |_| work);
    }

    /// `work` gives about the arithmetic operations in one row of the workgroups.
    fn dispatch_heavy(&mut self, grid: Grid, params: impl Record, work: impl Fn(usize) -> u64) {
        self.store_now();
        self.queue.push(grid, params, work);
    }

    fn submit(&mut self, wanted: &[Buffer]) -> Result<Ticket, Error> {
        self.store_now();
        let from = &self.queue.arena.clone();
        let read = |&x: &Buffer| {
            let place = self.arena.read(x);
            Read { index: x.0, from, start: place.at, len: place.rows * place.stride() }
        };
        self.queue.submit(&wanted.iter().map(read).collect::<ArrayVec<_, 4>>())
    }

    fn collect(&mut self, ticket: Ticket) -> Result<(), Error> {
        self.queue.collect(ticket, |index, bytes| {
            self.copies[index].resize(bytes.len() / 4, 0.0);
            bytemuck::cast_slice_mut(&mut self.copies[index]).copy_from_slice(bytes);
        })
    }

    fn address(&self, vector: Vector) -> usize {
        self.gpu.weights.address(vector)
    }

    fn head_dim(&self, layer: KvLayer) -> usize {
        self.plan.groups[layer.group].head_dim
    }
}

impl Executor for GpuExecutor {
    fn embed(&mut self, batch: &Batch, table: Matrix, out: Buffer) {
        self.look_up_tokens(batch, table, out);
    }

    fn rms_norm(&mut self, x: Buffer, Norm { weight, eps }: Norm, out: Buffer) {
        self.normalise(x, weight, NormParams { eps, ..NormParams::default() }, out);
    }

    fn norm_for_products(&mut self, x: Buffer, norm: Norm, out: Buffer) {
        self.arena.leave_norm(x, norm, out);
    }

    fn add_normed(&mut self, x: Buffer, Norm { weight, eps }: Norm, out: Buffer) {
        self.normalise(x, weight, NormParams { eps, adds: true, ..NormParams::default() }, out);
    }

    fn set_adapters(&mut self, batch: &Batch, rows: Rows) {
        self.adapted = adapters::adapted_rows(batch, rows);
    }

    fn linear(&mut self, x: Buffer, projections: &[(Linear, Buffer)]) {
        self.project(x, projections, End::Set);
    }

    fn linear_add(&mut self, x: Buffer, projection: Linear, out: Buffer) {
        self.project(x, &[(projection, out)], End::Add);
    }

    fn glu(&mut self, x: Buffer, Glu { gate, up, activation }: Glu, out: Buffer) {
        self.project_gated(x, gate, up, activation, out);
    }

    fn experts(&mut self, x: Buffer, scores: Buffer, experts: &Experts, out: Buffer) {
        self.route(x, scores, experts, out);
    }

    fn add(&mut self, x: Buffer, out: Buffer) {
        self.update(Map::Add, x, [0.0; 2], out);
    }

    fn gate(&mut self, x: Buffer, activation: Activation, gates: Buffer) {
        let (gates, x) = (self.arena.read(gates), self.arena.write_like(x, x));
        self.apply_gates(gates, activation, x);
    }

    fn scale(&mut self, x: Buffer, factor: f32) {
        self.update(Map::Scale, x, [factor, 0.0], x);
    }

    fn soft_cap(&mut self, x: Buffer, cap: f32) {
        self.update(Map::SoftCap, x, [cap, 0.0], x);
    }

    fn rotations(&mut self, batch: &Batch, frequencies: Vector, factor: f32, out: Buffer) {
        let out = self.arena.write(out, batch.count(Rows::All));
        let coordinate = |row, index, count| batch.coordinate(row, index, count);
        self.write_rotations((frequencies, factor), coordinate, out);
    }

    fn rotate(&mut self, x: Buffer, head_dim: usize, rotations: Buffer) {
        self.rotate_pairs(x, head_dim, rotations, false);
    }

    fn store_kv(&mut self, batch: &Batch, layer: KvLayer, k: Buffer, v: Buffer) {
        self.store_later(batch, layer, [k, v].map(|x| Heads::plain(x, self.head_dim(layer))));
    }

    fn attend(&mut self, batch: &Batch, rows: Rows, layer: KvLayer, q: Buffer, out: Buffer) {
        self.attend_heads(batch, rows, layer, Heads::plain(q, self.head_dim(layer)), out);
    }

    fn store_heads(&mut self, batch: &Batch, layer: KvLayer, kv: [Heads; 2]) {
        self.store_later(batch, layer, kv);
    }

    fn attend_heads(&mut self, batch: &Batch, rows: Rows, layer: KvLayer, q: Heads, out: Buffer) {
        self.attention(batch, rows, layer, (q, Seen::Pages), out);
    }

    fn delta_rule(
        &mut self,
        batch: &Batch,
        layer: DeltaLayer,
        inputs: DeltaInputs,
        out: Option<Buffer>,
    ) {
        self.apply_delta_rule(batch, layer, inputs, out);
    }

    fn select(&mut self, batch: &Batch, rows: Rows, x: Buffer, column: usize, out: Buffer) {
        let (x, out) = (self.arena.read(x), self.arena.write(out, batch.count(rows)));
        let (x, list) = (Place { at: x.at + column, ..x }, self.queue.inputs.list(batch, rows));
        self.map(out.rows, MapParams { list, ..MapParams::new(Map::Copy, x, out) });
    }

    fn keep_outputs(&mut self, batch: &Batch, x: Buffer) {
        if let list @ Some(_) = self.queue.inputs.list(batch, Rows::Outputs) {
            let kept = self.arena.write(x, batch.count(Rows::Outputs));
            let spare = self.arena.spare_like(kept);
            self.map(kept.rows, MapParams { list, ..MapParams::new(Map::Copy, kept, spare) });
            self.map(kept.rows, MapParams::new(Map::Copy, spare, kept));
        }
    }

    fn write(&mut self, out: Buffer, values: &[f32]) {
        let out = self.arena.write(out, values.len() / self.arena.read(out).width);
        self.load(Map::Copy, values.iter().copied(), out);
    }

    fn finish(&mut self, wanted: &[Buffer]) -> Result<(), Error> {
        let ticket = self.submit(wanted)?;
        self.collect(ticket)
    }

    fn row(&self, x: Buffer, row: usize) -> &[f32] {
        let place = self.arena.read(x);
        &self.copies[x.0][row * place.stride()..][..place.width]
    }

    fn pipeline(&mut self) -> Option<&mut dyn Pipeline> {
        Some(self)
    }

    fn copy_page(&mut self, from: PageId, to: PageId) {
        self.copy(from, to);
    }

    fn export_page(
        &mut self,
        page: PageId,
        group: usize,
        tokens: usize,
        out: &mut [u8],
    ) -> Result<(), Error> {
        let group = self.plan.groups[group];
        let (used, head_bytes) =
            (self.plan.group_bytes(&group), self.plan.head_bytes(group.head_dim));
        self.export(page, used, out)?;
        for head in out[..used].chunks_mut(head_bytes) {
            pages::clear_from(head, self.plan.kv, group.head_dim, tokens);
        }
        Ok(())
    }

    fn export_state(&mut self, page: PageId, index: usize, out: &mut [u8]) -> Result<(), Error> {
        self.export(page, self.plan.state_bytes(index), out)
    }

    fn import_page(&mut self, page: PageId, bytes: &[u8]) {
        if let Err(error) = self.import(page, bytes) {
            self.queue.fail(&error);
        }
    }
}
