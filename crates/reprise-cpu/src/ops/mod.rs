//! The back end's operations: each shares its kernels out among the threads.

mod activations;
mod attention;
mod linear;
mod pages;

use std::sync::Arc;

use reprise_backend::{
    Batch, Buffer, Capacity, Error, Executor, Height, KvLayer, LOGIT_ROWS, Linear, Matrix, PageId,
    Plan, Rows, Vector,
};

use self::activations::Activations;
use self::attention::Attention;
use self::linear::{Products, Target};
use self::pages::Pages;
use crate::Cpu;
use crate::kernels::rows::{RmsNorm, Rotate};

pub struct CpuExecutor {
    cpu: Arc<Cpu>,
    buffers: Vec<Activations>,
    pages: Pages,
    products: Products,
    attention: Attention,
}

impl CpuExecutor {
    pub fn new(cpu: Arc<Cpu>, plan: &Plan, capacity: Capacity) -> Result<Self, Error> {
        let mut buffers = Vec::new();
        let mut largest = 0;
        for shape in &plan.buffers {
            let rows = match shape.height {
                Height::Tokens => capacity.tokens,
                Height::Logits => LOGIT_ROWS,
            };
            buffers.push(Activations::new(rows, shape.width)?);
            largest = largest.max(rows * shape.width);
        }
        Ok(Self {
            buffers,
            pages: Pages::new(plan, capacity.pages)?,
            products: Products::new(largest, cpu.pool.threads())?,
            attention: Attention::new(plan, capacity.tokens, cpu.pool.threads())?,
            cpu,
        })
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

    fn rms_norm(&mut self, x: Buffer, weight: Vector, eps: f32, out: Buffer) {
        let (cpu, (x, out)) = (&*self.cpu, pair(&mut self.buffers, x, out));
        let weight = cpu.weights.lanes(weight);
        out.update(&cpu.pool, x.rows(), |row, out| {
            cpu.isa.run(RmsNorm { x: x.lanes(row), weight, width: x.width(), eps, out });
        });
    }

    fn linear(&mut self, x: Buffer, projections: &[(Linear, Buffer)]) {
        let targets = projections.iter().map(|&(linear, out)| Target::set(linear, out));
        self.products.run(&self.cpu, &mut self.buffers, x, targets);
    }

    fn linear_add(&mut self, x: Buffer, projection: Linear, out: Buffer) {
        let target = Target { add: true, ..Target::set(projection, out) };
        self.products.run(&self.cpu, &mut self.buffers, x, [target].into_iter());
    }

    fn swiglu(&mut self, x: Buffer, gate: Linear, up: Linear, out: Buffer) {
        let target = Target { gate: Some(gate), ..Target::set(up, out) };
        self.products.run(&self.cpu, &mut self.buffers, x, [target].into_iter());
    }

    fn rotations(&mut self, batch: &Batch, frequencies: Vector, factor: f32, out: Buffer) {
        let frequencies = self.cpu.weights.values(frequencies);
        self.buffers[out.0].update(&self.cpu.pool, batch.tokens().len(), |row, out| {
            let (cosines, sines) = out.as_flattened_mut().split_at_mut(frequencies.len());
            for (i, frequency) in frequencies.iter().enumerate() {
                let (sin, cos) = libm::sincosf(batch.position(row) as f32 * frequency);
                (cosines[i], sines[i]) = (cos * factor, sin * factor);
            }
        });
    }

    fn rotate(&mut self, x: Buffer, head_dim: usize, rotations: Buffer) {
        let (cpu, (rotations, x)) = (&*self.cpu, pair(&mut self.buffers, rotations, x));
        let width = x.width();
        x.update(&cpu.pool, x.rows(), |row, x| {
            let x = &mut x.as_flattened_mut()[..width];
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

    fn finish(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn row(&self, x: Buffer, row: usize) -> &[f32] {
        self.buffers[x.0].row(row)
    }

    fn copy_page(&mut self, from: PageId, to: PageId) {
        self.pages.copy(from, to);
    }

    fn export_page(&mut self, page: PageId, group: usize, tokens: usize, out: &mut [u8]) {
        self.pages.export(page, group, tokens, out);
    }

    fn import_page(&mut self, page: PageId, bytes: &[u8]) {
        self.pages.import(page, bytes);
    }
}
