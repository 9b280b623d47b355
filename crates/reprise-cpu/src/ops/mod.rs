//! The back end's operations: each shares its kernels out among the threads.

mod activations;
mod adapters;
mod attention;
mod blocks;
mod encoder;
mod encoder_attention;
mod experts;
mod extras;
mod linear;
mod pages;
mod recurrent;
mod rounding;
mod routing;

use std::sync::{Arc, OnceLock};

use reprise_backend::{
    Activation, Batch, Buffer, Capacity, DeltaInputs, DeltaLayer, Error, Executor, Experts, Glu,
    KvLayer, Linear, Matrix, Norm, PageId, Plan, Rows, Vector,
};

use self::activations::Activations;
use self::attention::Attention;
use self::blocks::Gathered;
use self::encoder_attention::EncoderAttention;
use self::experts::Router;
use self::linear::{Products, Target};
use self::pages::Pages;
use crate::Cpu;
use crate::kernels::rows::{AddScaled, Gate, RmsNorm, Rotate, SoftCap};
use crate::simd::LANES;

pub struct CpuExecutor {
    cpu: Arc<Cpu>,
    buffers: Vec<Activations>,
    pages: Pages,
    products: Products,
    attention: Attention,
    encoder_attention: EncoderAttention,
    router: Router,
    gathered: Gathered,
    /// The first reading of weights that has failed since the last `finish`.
    failure: OnceLock<Error>,
}

impl CpuExecutor {
    pub fn new(cpu: Arc<Cpu>, plan: &Plan, capacity: Capacity) -> Result<Self, Error> {
        let mut buffers = Vec::new();
        let mut largest = 0;
        for shape in &plan.buffers {
            let rows = shape.height.rows(capacity.tokens);
            buffers.push(Activations::new(rows, shape.width)?);
            largest = largest.max(rows * shape.width);
        }
        let (kept, passing) =
            if plan.is_encoder { (0, capacity.pages) } else { (capacity.pages, 0) };
        Ok(Self {
            buffers,
            pages: Pages::new(plan, kept)?,
            encoder_attention: EncoderAttention::new(plan, passing, cpu.pool.threads())?,
            products: Products::new(&cpu, largest, capacity.tokens)?,
            attention: Attention::new(plan, capacity.tokens, cpu.pool.threads())?,
            router: Router::new(plan, capacity.tokens),
            gathered: Gathered::new(plan, cpu.pool.threads())?,
            failure: OnceLock::new(),
            cpu,
        })
    }

    /// `coordinate` is given a row, a frequency's index and their number.
    fn write_rotations(
        &mut self,
        rows: usize,
        (frequencies, factor): (Vector, f32),
        coordinate: impl Fn(usize, usize, usize) -> usize + Sync,
        out: Buffer,
    ) {
        let frequencies = self.cpu.weights.values(frequencies);
        self.buffers[out.0].update(&self.cpu.pool, rows, |row, out| {
            let (cosines, sines) = out.as_flattened_mut().split_at_mut(frequencies.len());
            for (i, frequency) in frequencies.iter().enumerate() {
                let (sin, cos) =
                    libm::sincosf(coordinate(row, i, frequencies.len()) as f32 * frequency);
                (cosines[i], sines[i]) = (cos * factor, sin * factor);
            }
        });
    }
}

/// An operation's input and output.
fn pair(buffers: &mut [Activations], x: Buffer, out: Buffer) -> (&Activations, &mut Activations) {
    let [x, out] = buffers.get_disjoint_mut([x.0, out.0]).expect("an output is its own input");
    (x, out)
}

impl Executor for CpuExecutor {
    fn embed(&mut self, batch: &Batch, table: Matrix, out: Buffer) {
        let (cpu, out) = (&*self.cpu, &mut self.buffers[out.0]);
        let width = out.width();
        out.update(&cpu.pool, batch.tokens().len(), |row, out| {
            let (values, padding) = out.as_flattened_mut().split_at_mut(width);
            cpu.weights.matrix(table).decode_row(cpu.isa, batch.tokens()[row] as usize, values);
            padding.fill(0.0);
        });
    }

    fn rms_norm(&mut self, x: Buffer, Norm { weight, eps }: Norm, out: Buffer) {
        let cpu = &*self.cpu;
        let (weight, rows) = (cpu.weights.values(weight), self.buffers[x.0].rows());
        let len = weight.len();
        if x == out {
            return self.buffers[x.0].update_pieces(&cpu.pool, rows, len, |_, _, out| {
                for out in out.chunks_exact_mut(len) {
                    cpu.isa.run(RmsNorm { x: None, first: 0, weight, eps, out });
                }
            });
        }
        // A row that is one run may be cut anywhere. Each piece then sums all its squares, which is the lesser part.
        let (x, out) = pair(&mut self.buffers, x, out);
        let unit = if len == x.width() && rows < cpu.pool.threads() { LANES } else { len };
        out.update_pieces(&cpu.pool, rows, unit, |row, column, out| {
            let runs = x.row(row).chunks_exact(len).skip(column / len);
            for (x, out) in runs.zip(out.chunks_mut(len)) {
                cpu.isa.run(RmsNorm { x: Some(x), first: column % len, weight, eps, out });
            }
        });
    }

    fn set_adapters(&mut self, batch: &Batch, rows: Rows) {
        self.products.adapters.set(batch, rows);
    }

    fn linear(&mut self, x: Buffer, projections: &[(Linear, Buffer)]) {
        let targets = projections.iter().map(|&(linear, out)| Target::set(linear, out));
        self.products.run(&self.cpu, &mut self.buffers, x, targets);
    }

    fn linear_add(&mut self, x: Buffer, projection: Linear, out: Buffer) {
        let target = Target { add: true, ..Target::set(projection, out) };
        self.products.run(&self.cpu, &mut self.buffers, x, [target].into_iter());
    }

    fn glu(&mut self, x: Buffer, glu: Glu, out: Buffer) {
        self.products.run(&self.cpu, &mut self.buffers, x, [Target::glu(glu, out)].into_iter());
    }

    fn experts(&mut self, x: Buffer, scores: Buffer, experts: &Experts, out: Buffer) {
        let Self { cpu, buffers, products, router, failure, .. } = self;
        if let Err(error) = router.run(cpu, products, buffers, experts, [x, scores, out]) {
            failure.get_or_init(|| error);
        }
    }

    fn add(&mut self, x: Buffer, out: Buffer) {
        let (cpu, (x, out)) = (&*self.cpu, pair(&mut self.buffers, x, out));
        out.update(&cpu.pool, x.rows(), |row, out| {
            cpu.isa.run(AddScaled { x: x.lanes(row), factor: 1.0, out });
        });
    }

    fn gate(&mut self, x: Buffer, activation: Activation, gates: Buffer) {
        let (cpu, (gates, x)) = (&*self.cpu, pair(&mut self.buffers, gates, x));
        let (width, served) = (x.width(), x.width() / gates.width());
        x.update(&cpu.pool, x.rows(), |row, values| {
            if gates.width() == width {
                return cpu.isa.run(Gate { activation, gates: gates.lanes(row), values });
            }
            for (&gate, values) in
                gates.row(row).iter().zip(values.chunks_mut(served.div_ceil(LANES)))
            {
                cpu.isa.run(Gate { activation, gates: &[[gate; LANES]], values });
            }
        });
    }

    fn scale(&mut self, x: Buffer, factor: f32) {
        let x = &mut self.buffers[x.0];
        x.update_vectors(&self.cpu.pool, |x| {
            x.as_flattened_mut().iter_mut().for_each(|x| *x *= factor);
        });
    }

    fn soft_cap(&mut self, x: Buffer, cap: f32) {
        let (cpu, x) = (&*self.cpu, &mut self.buffers[x.0]);
        x.update_vectors(&cpu.pool, |x| cpu.isa.run(SoftCap { x, cap }));
    }

    fn rotations(&mut self, batch: &Batch, frequencies: Vector, factor: f32, out: Buffer) {
        let coordinate = |row, index, count| batch.coordinate(row, index, count);
        self.write_rotations(batch.tokens().len(), (frequencies, factor), coordinate, out);
    }

    fn rotate(&mut self, x: Buffer, head_dim: usize, rotations: Buffer) {
        let (cpu, (rotations, x)) = (&*self.cpu, pair(&mut self.buffers, rotations, x));
        x.update_pieces(&cpu.pool, x.rows(), head_dim, |row, _, x| {
            cpu.isa.run(Rotate { x, head_dim, rotations: rotations.row(row) });
        });
    }

    fn store_kv(&mut self, batch: &Batch, layer: KvLayer, k: Buffer, v: Buffer) {
        self.pages.store(&self.cpu, batch, layer, &self.buffers[k.0], &self.buffers[v.0]);
    }

    fn attend(&mut self, batch: &Batch, rows: Rows, layer: KvLayer, q: Buffer, out: Buffer) {
        let (q, out) = pair(&mut self.buffers, q, out);
        let queries = attention::Queries { batch, rows, layer, q, pages: &self.pages };
        self.attention.run(&self.cpu, queries, out);
    }

    fn delta_rule(
        &mut self,
        batch: &Batch,
        layer: DeltaLayer,
        inputs: DeltaInputs,
        out: Option<Buffer>,
    ) {
        let job = recurrent::Job::new(
            &self.cpu,
            batch,
            Some(layer.index),
            &mut self.pages,
            out.is_none(),
        );
        job.delta_rule(layer, inputs, out, &mut self.buffers);
    }

    fn select(&mut self, batch: &Batch, rows: Rows, x: Buffer, column: usize, out: Buffer) {
        let (x, out) = pair(&mut self.buffers, x, out);
        let width = out.width();
        out.update(&self.cpu.pool, batch.count(rows), |index, out| {
            let values = &x.row(batch.row(rows, index))[column..][..width];
            out.as_flattened_mut()[..width].copy_from_slice(values);
        });
    }

    fn keep_outputs(&mut self, batch: &Batch, x: Buffer) {
        let kept = (0..batch.count(Rows::Outputs)).map(|index| batch.row(Rows::Outputs, index));
        self.buffers[x.0].keep(kept);
    }

    fn write(&mut self, out: Buffer, values: &[f32]) {
        let out = &mut self.buffers[out.0];
        let width = out.width();
        out.update(&self.cpu.pool, values.len() / width, |row, out| {
            out.as_flattened_mut()[..width].copy_from_slice(&values[row * width..][..width]);
        });
    }

    fn finish(&mut self, _: &[Buffer]) -> Result<(), Error> {
        self.failure.take().map_or(Ok(()), Err)
    }

    fn row(&self, x: Buffer, row: usize) -> &[f32] {
        self.buffers[x.0].row(row)
    }

    fn copy_page(&mut self, from: PageId, to: PageId) {
        self.pages.copy(&self.cpu, from, to);
    }

    fn export_page(
        &mut self,
        page: PageId,
        group: usize,
        tokens: usize,
        out: &mut [u8],
    ) -> Result<(), Error> {
        self.pages.export(page, group, tokens, out);
        Ok(())
    }

    fn export_state(&mut self, page: PageId, index: usize, out: &mut [u8]) -> Result<(), Error> {
        self.pages.export_state(page, index, out);
        Ok(())
    }

    fn import_page(&mut self, page: PageId, bytes: &[u8]) {
        self.pages.import(page, bytes);
    }
}
