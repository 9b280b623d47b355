//! The operations that only encoders use.

use reprise_backend::{
    Activation, Batch, Buffer, EncoderOps, KvLayer, LayerNorm, Linear, Lookup, Vector,
};

use super::linear::Target;
use super::{CpuExecutor, pair};
use crate::kernels::rows::Standardise;

impl EncoderOps for CpuExecutor {
    fn add_rows(&mut self, batch: &Batch, lookup: Lookup, table: Vector, out: Buffer) {
        let (table, out) = (self.cpu.weights.values(table), &mut self.buffers[out.0]);
        let width = out.width();
        out.update(&self.cpu.pool, out.rows(), |row, out| {
            let index = match lookup {
                Lookup::Position => batch.position(row),
                Lookup::TokenType => usize::from(batch.is_second(row)),
            };
            let values = &table[index * width..][..width];
            out.as_flattened_mut().iter_mut().zip(values).for_each(|(out, value)| *out += value);
        });
    }

    fn layer_norm(&mut self, x: Buffer, LayerNorm { weight, bias, eps }: LayerNorm, out: Buffer) {
        let (cpu, rows, width) = (&*self.cpu, self.buffers[x.0].rows(), self.buffers[x.0].width());
        let (weight, bias) = (cpu.weights.lanes(weight), cpu.weights.lanes(bias));
        let (x, out) = if x == out {
            (None, &mut self.buffers[x.0])
        } else {
            let (x, out) = pair(&mut self.buffers, x, out);
            (Some(x), out)
        };
        out.update(&cpu.pool, rows, |row, values| {
            x.inspect(|x| values.copy_from_slice(x.lanes(row)));
            cpu.isa.run(Standardise { values, width, weight, bias, eps });
        });
    }

    fn linear_activate(
        &mut self,
        x: Buffer,
        projection: Linear,
        activation: Activation,
        out: Buffer,
    ) {
        let target = Target { activation: Some(activation), ..Target::set(projection, out) };
        self.products.run(&self.cpu, &mut self.buffers, x, [target].into_iter());
    }

    fn attend_both_ways(
        &mut self,
        batch: &Batch,
        layer: KvLayer,
        [q, k, v]: [Buffer; 3],
        out: Buffer,
    ) {
        let Self { cpu, buffers, pages, encoder_attention: attention, .. } = self;
        let group = pages.plan().groups[layer.group];
        attention.store(cpu, batch, group, [&buffers[k.0], &buffers[v.0]]);
        let (q, out) = pair(buffers, q, out);
        attention.attend(cpu, group, layer.scale, q, out);
    }
}
