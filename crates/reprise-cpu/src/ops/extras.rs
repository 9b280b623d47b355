//! The operations that only some families need.

use reprise_backend::{
    Batch, Blocks, Buffer, Convolution, Executor, ExtraOps, HeadProducts, KvLayer, Linear, Matrix,
    Rows, ScanInputs, ScanLayer, Vector,
};

use super::attention::Queries;
use super::linear::Target;
use super::recurrent::Job;
use super::{CpuExecutor, blocks, pair};
use crate::simd::{Floats, LANES};
use crate::weights::OnDisk;

impl ExtraOps for CpuExecutor {
    fn scale_by_position(&mut self, batch: &Batch, x: Buffer, slope: f32, period: usize) {
        self.buffers[x.0].update(&self.cpu.pool, batch.tokens().len(), |row, x| {
            let factor = 1.0 + slope * libm::logf((1 + batch.position(row) / period) as f32);
            x.as_flattened_mut().iter_mut().for_each(|x| *x *= factor);
        });
    }

    fn weigh(&mut self, x: Buffer, factors: Vector) {
        let (factors, x) = (self.cpu.weights.values(factors), &mut self.buffers[x.0]);
        x.update(&self.cpu.pool, x.rows(), |_, x| {
            x.as_flattened_mut().iter_mut().zip(factors).for_each(|(x, factor)| *x *= factor);
        });
    }

    fn join(&mut self, [first, second]: [Buffer; 2], out: Buffer) {
        let [first, second, out] =
            self.buffers.get_disjoint_mut([first.0, second.0, out.0]).expect("three buffers");
        out.update(&self.cpu.pool, first.rows(), |row, out| {
            let (start, rest) = out.as_flattened_mut().split_at_mut(first.width());
            start.copy_from_slice(first.row(row));
            rest[..second.width()].copy_from_slice(second.row(row));
        });
    }

    fn rotate_neighbours(&mut self, x: Buffer, head_dim: usize, rotations: Buffer) {
        let (rotations, x) = pair(&mut self.buffers, rotations, x);
        x.update_pieces(&self.cpu.pool, x.rows(), head_dim, |row, _, x| {
            let (cosines, sines) = rotations.row(row).split_at(rotations.width() / 2);
            for head in x.chunks_exact_mut(head_dim) {
                for ([a, b], (cos, sin)) in
                    head.as_chunks_mut().0.iter_mut().zip(cosines.iter().zip(sines))
                {
                    (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
                }
            }
        });
    }

    /// Each head is taken as an expert that every token uses.
    fn per_head(
        &mut self,
        x: Buffer,
        HeadProducts { matrices, skipped, scratch }: &HeadProducts,
        out: Buffer,
    ) {
        let Self { cpu, buffers, products, router, .. } = self;
        let [x, inputs, outputs, out] = buffers
            .get_disjoint_mut([x, scratch[0], scratch[1], out].map(|it| it.0))
            .expect("four buffers");
        let (heads, tokens) = (matrices.len(), x.rows());
        let (in_dim, out_dim, multiplied) =
            (x.width() / heads, out.width() / heads, inputs.width());
        let head_of = |row: usize, head: usize| {
            x.row(row)[head * in_dim..][*skipped..in_dim].split_at(multiplied)
        };
        inputs.update(&cpu.pool, heads * tokens, |place, input| {
            input.as_flattened_mut()[..multiplied]
                .copy_from_slice(head_of(place % tokens, place / tokens).0);
        });
        let target =
            |head: usize| Target::set(Linear { weight: matrices[head], bias: None }, scratch[1]);
        let (groups, resident) =
            (router.all_for_each(heads, tokens), |_, matrix| cpu.weights.matrix(matrix));
        products.run_grouped(cpu, inputs, groups, target, resident, outputs);
        out.update(&cpu.pool, tokens, |row, out| {
            for (head, out) in
                out.as_flattened_mut().chunks_exact_mut(out_dim).take(heads).enumerate()
            {
                let (carried, product) = out.split_at_mut(out_dim - outputs.width());
                carried.copy_from_slice(head_of(row, head).1);
                product.copy_from_slice(outputs.row(head * tokens + row));
            }
        });
    }

    fn convolve(&mut self, batch: &Batch, layer: Convolution, x: Buffer, is_replay: bool) {
        let job = Job::new(&self.cpu, batch, layer.index, &mut self.pages, is_replay);
        job.convolve(layer, &mut self.buffers[x.0], |_| None);
    }

    fn scan(&mut self, batch: &Batch, layer: ScanLayer, inputs: ScanInputs, out: Option<Buffer>) {
        let job = Job::new(&self.cpu, batch, Some(layer.index), &mut self.pages, out.is_none());
        job.scan(layer, inputs, out, &mut self.buffers);
    }

    fn repeat(&mut self, x: Buffer, out: Buffer) {
        let (x, out) = pair(&mut self.buffers, x, out);
        out.update_pieces(&self.cpu.pool, x.rows(), x.width(), |row, _, out| {
            out.chunks_exact_mut(x.width()).for_each(|copy| copy.copy_from_slice(x.row(row)));
        });
    }

    fn sum_parts(&mut self, x: Buffer, out: Buffer) {
        let (x, out) = pair(&mut self.buffers, x, out);
        let width = out.width();
        out.update_pieces(&self.cpu.pool, x.rows(), LANES, |row, column, out| {
            out.fill(0.0);
            for part in x.row(row).chunks_exact(width) {
                out.iter_mut().zip(&part[column..]).for_each(|(sum, value)| *sum += value);
            }
        });
    }

    fn match_parts(&mut self, [a, b]: [Buffer; 2], out: Buffer) {
        let [a, b, out] = self.buffers.get_disjoint_mut([a.0, b.0, out.0]).expect("three buffers");
        let len = a.width() / out.width();
        out.update(&self.cpu.pool, a.rows(), |row, out| {
            let parts =
                a.lanes(row).chunks_exact(len / LANES).zip(b.lanes(row).chunks_exact(len / LANES));
            for (out, (a, b)) in out.as_flattened_mut().iter_mut().zip(parts) {
                let add = |sums: Floats, (a, b): (&Floats, &Floats)| {
                    std::array::from_fn(|i| sums[i] + a[i] * b[i])
                };
                let score = a.iter().zip(b).fold([0.0; LANES], add).iter().sum::<f32>()
                    / (len as f32).sqrt();
                *out = score.abs().max(1e-6).sqrt().copysign(score);
            }
        });
    }

    fn look_up(
        &mut self,
        table: Matrix,
        rows: usize,
        id: &(dyn Fn(usize, usize) -> usize + Sync),
        out: Buffer,
    ) {
        let (OnDisk { tensor, origin }, failure) = (self.cpu.weights.on_disk(table), &self.failure);
        let len = tensor.cols();
        self.buffers[out.0].update_pieces(&self.cpu.pool, rows, len, |row, column, out| {
            for (part, out) in (column / len..).zip(out.chunks_exact_mut(len)) {
                match tensor.row_to_f32(id(row, part)) {
                    Ok(values) => out.copy_from_slice(&values),
                    Err(error) => drop(failure.set(origin.check().err().unwrap_or(error).into())),
                }
            }
        });
        if let Err(error) = origin.check() {
            failure.get_or_init(|| error.into());
        }
    }

    fn block_rotations(
        &mut self,
        batch: &Batch,
        len: usize,
        frequencies: Vector,
        factor: f32,
        out: Buffer,
    ) {
        let start = |row, _, _| batch.position(row) / len * len;
        self.write_rotations(batch.tokens().len(), (frequencies, factor), start, out);
    }

    fn block_means(&mut self, batch: &Batch, layer: KvLayer, len: usize, out: Buffer) {
        blocks::means(&self.cpu, batch, layer, &self.pages, len, &mut self.buffers[out.0]);
    }

    fn choose_blocks(
        &mut self,
        batch: &Batch,
        rows: Rows,
        layer: KvLayer,
        q: Buffer,
        blocks: Blocks,
    ) {
        let (q, chosen) = pair(&mut self.buffers, q, blocks.chosen);
        blocks::choose(
            &self.cpu,
            Queries { batch, rows, layer, q, pages: &self.pages },
            blocks,
            chosen,
        );
    }

    fn attend_blocks(
        &mut self,
        batch: &Batch,
        rows: Rows,
        layer: KvLayer,
        q: Buffer,
        blocks: Blocks,
        out: Buffer,
    ) {
        // While every block is chosen, the usual attention gives the same numbers, and reads K and V once for many rows.
        let sees_all =
            |row| (batch.position(batch.row(rows, row)) + 1) / blocks.len <= blocks.count;
        if (0..batch.count(rows)).all(sees_all) {
            return self.attend(batch, rows, layer, q, out);
        }
        let [q, chosen, out] =
            self.buffers.get_disjoint_mut([q.0, blocks.chosen.0, out.0]).expect("three buffers");
        self.gathered.attend(
            &self.cpu,
            Queries { batch, rows, layer, q, pages: &self.pages },
            blocks,
            chosen,
            out,
        );
    }
}
