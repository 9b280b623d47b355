//! The back end's operations. Each records dispatches, and nothing runs until a step is submitted.

mod arena;
mod attention;
mod delta;
mod inputs;
mod pages;
mod pipeline;
mod products;
mod queue;
mod rows;

use std::collections::VecDeque;
use std::sync::Arc;

use arrayvec::ArrayVec;
use reprise_backend::{
    Activation, Batch, Buffer, Capacity, DeltaInputs, DeltaLayer, Error, Executor, Experts, Glu,
    KvLayer, Linear, Matrix, Norm, PageId, Pipeline, Plan, Rows, Vector,
};

use self::arena::{Arena, Place};
use self::attention::Turn;
use self::inputs::NONE;
use self::pages::Pool;
pub use self::pages::most_pages;
use self::pipeline::Suppressed;
use self::products::Series;
use self::queue::{Queue, Read, Ticket};
use self::rows::Map;
use crate::Gpu;
use crate::kernels::Kernel;

const ALWAYS_GATED: &str = "an MLP without a gate is refused as it loads";

pub struct GpuExecutor {
    gpu: Arc<Gpu>,
    plan: Plan,
    arena: Arena,
    pool: Pool,
    queue: Queue,
    has_quantised: bool,
    widest_workgroup: u32,
    /// Within a product.
    planned: Vec<Series>,
    turns: ArrayVec<Turn, 2>,
    launched: VecDeque<Result<Ticket, Error>>,
    suppressed: Suppressed,
    /// Each buffer as it was last read back.
    copies: Vec<Vec<f32>>,
}

/// A float among a dispatch's parameters.
fn bits(value: f32) -> usize {
    value.to_bits() as usize
}

impl GpuExecutor {
    pub fn new(gpu: Arc<Gpu>, plan: &Plan, capacity: Capacity) -> Result<Self, Error> {
        let device = &gpu.device;
        let arena = Arena::new(device, plan, capacity)?;
        let pool = Pool::new(device, plan, capacity.pages)?;
        let inputs = arena.largest.min(1 << 20) + 32 * capacity.tokens + 2 * capacity.pages;
        let results = (arena.largest + arena.largest / 4).max(plan.page_bytes() / 4);
        let limits = device.raw.limits();
        let threads =
            limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
        Ok(Self {
            plan: plan.clone(),
            queue: Queue::new(
                Arc::clone(&gpu),
                &arena.memory,
                pool.bind(device),
                [inputs, results],
            )?,
            has_quantised: gpu.weights.has_quantised(),
            widest_workgroup: threads.min(1024),
            planned: Vec::new(),
            turns: ArrayVec::new(),
            launched: VecDeque::new(),
            suppressed: Suppressed::default(),
            copies: vec![Vec::new(); arena.buffers()],
            arena,
            pool,
            gpu,
        })
    }

    fn dispatch(&mut self, kernel: Kernel, groups: [usize; 3], params: &[usize]) {
        self.dispatch_on(0, kernel, groups, params);
    }

    fn dispatch_on(&mut self, slab: usize, kernel: Kernel, groups: [usize; 3], params: &[usize]) {
        self.turn();
        self.queue.push(kernel, slab, groups, params);
    }

    fn submit(&mut self, wanted: &[Buffer]) -> Result<Ticket, Error> {
        self.turn();
        let read = |&x: &Buffer| {
            let (place, from) = (self.arena.read(x), &self.arena.memory);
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

    fn read_back(&mut self, wanted: &[Buffer]) -> Result<(), Error> {
        let ticket = self.submit(wanted)?;
        self.collect(ticket)
    }

    /// `out`, with as many rows as `x`.
    fn output(&mut self, x: Buffer, out: Buffer) -> Place {
        self.arena.write(out, self.arena.read(x).rows)
    }
}

impl Executor for GpuExecutor {
    fn embed(&mut self, batch: &Batch, table: Matrix, out: Buffer) {
        self.look_up(batch, table, out);
    }

    fn rms_norm(&mut self, x: Buffer, norm: Norm, out: Buffer) {
        self.normalise(x, norm, out);
    }

    fn linear(&mut self, x: Buffer, projections: &[(Linear, Buffer)]) {
        for projections in projections.chunks(4) {
            let target = |&(linear, out): &(Linear, Buffer)| (linear, self.output(x, out));
            let targets: ArrayVec<_, 4> = projections.iter().map(target).collect();
            self.project(x, targets, false);
        }
    }

    fn linear_add(&mut self, x: Buffer, projection: Linear, out: Buffer) {
        let out = self.output(x, out);
        self.project(x, [(projection, out)], true);
    }

    fn glu(&mut self, x: Buffer, Glu { gate, up, activation }: Glu, out: Buffer) {
        let values = self.output(x, out);
        let gates = self.arena.spare_like(values);
        self.project(x, [(gate.expect(ALWAYS_GATED), gates), (up, values)], false);
        self.update(Map::Gate(activation), gates, out);
    }

    fn experts(&mut self, x: Buffer, scores: Buffer, experts: &Experts, out: Buffer) {
        self.route(x, scores, experts, out);
    }

    fn add(&mut self, x: Buffer, out: Buffer) {
        self.output(x, out);
        self.update(Map::Add, self.arena.read(x), out);
    }

    fn gate(&mut self, x: Buffer, activation: Activation, gates: Buffer) {
        self.update(Map::Gate(activation), self.arena.read(gates), x);
    }

    fn scale(&mut self, x: Buffer, factor: f32) {
        self.update(Map::Scale(factor), self.arena.read(x), x);
    }

    fn soft_cap(&mut self, x: Buffer, cap: f32) {
        self.update(Map::SoftCap(cap), self.arena.read(x), x);
    }

    /// On the host, since a GPU's sines are coarse for large angles.
    fn rotations(&mut self, batch: &Batch, frequencies: Vector, factor: f32, out: Buffer) {
        let (gpu, out) = (Arc::clone(&self.gpu), self.arena.write(out, batch.tokens().len()));
        let row = |row| {
            let position = batch.position(row) as f32;
            let angles = gpu.weights.values(frequencies).iter().map(move |each| position * each);
            angles.clone().map(libm::cosf).chain(angles.map(libm::sinf))
        };
        self.load(out, (0..out.rows).flat_map(row).map(|value| value * factor));
    }

    fn rotate(&mut self, x: Buffer, head_dim: usize, rotations: Buffer) {
        if self.turns.is_full() {
            self.turn();
        }
        let (x, rotations) = (self.output(x, x), self.arena.read(rotations));
        self.turns.push(Turn { x, head_dim, rotations });
    }

    fn store_kv(&mut self, batch: &Batch, layer: KvLayer, k: Buffer, v: Buffer) {
        self.store(batch, layer, k, v);
    }

    fn attend(&mut self, batch: &Batch, rows: Rows, layer: KvLayer, q: Buffer, out: Buffer) {
        self.attention(batch, rows, layer, q, out);
    }

    fn delta_rule(
        &mut self,
        batch: &Batch,
        layer: DeltaLayer,
        inputs: DeltaInputs,
        out: Option<Buffer>,
    ) {
        self.recur(batch, layer, inputs, out);
    }

    fn select(&mut self, batch: &Batch, rows: Rows, x: Buffer, column: usize, out: Buffer) {
        let (x, out) = (self.arena.read(x), self.arena.write(out, batch.count(rows)));
        let list = self.queue.inputs.list(batch, rows);
        self.map(Map::Copy(list), Place { at: x.at + column, ..x }, out, NONE);
    }

    fn keep_outputs(&mut self, batch: &Batch, x: Buffer) {
        let list = self.queue.inputs.list(batch, Rows::Outputs);
        if list != NONE {
            let kept = self.arena.write(x, batch.count(Rows::Outputs));
            let spare = self.arena.spare_like(kept);
            self.map(Map::Copy(list), kept, spare, NONE);
            self.map(Map::Copy(NONE), spare, kept, NONE);
        }
    }

    fn write(&mut self, out: Buffer, values: &[f32]) {
        let out = self.arena.write(out, values.len() / self.arena.read(out).width);
        self.load(out, values.iter().copied());
    }

    fn finish(&mut self, wanted: &[Buffer]) -> Result<(), Error> {
        self.read_back(wanted)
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
