//! The operations that only encoders use.

use reprise_backend::{
    Activation, Batch, Buffer, EncoderOps, KvLayer, LayerNorm, Linear, Lookup, Vector,
};

use super::activations::Activations;
use super::linear::Target;
use super::{CpuExecutor, pair};
use crate::kernels::rows::Standardise;

/// An operation's output, and its input unless it works in place.
fn pair_or_one(
    buffers: &mut [Activations],
    x: Buffer,
    out: Buffer,
) -> (Option<&Activations>, &mut Activations) {
    if x == out {
        return (None, &mut buffers[x.0]);
    }
    let (x, out) = pair(buffers, x, out);
    (Some(x), out)
}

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
        let (x, out) = pair_or_one(&mut self.buffers, x, out);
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

    fn clamp(&mut self, x: Buffer, [least, greatest]: [f32; 2], out: Buffer) {
        let rows = self.buffers[x.0].rows();
        let (x, out) = pair_or_one(&mut self.buffers, x, out);
        out.update(&self.cpu.pool, rows, |row, values| {
            x.inspect(|x| values.copy_from_slice(x.lanes(row)));
            values.as_flattened_mut().iter_mut().for_each(|it| *it = it.max(least).min(greatest));
        });
    }

    fn patch(&mut self, out: Buffer, first: usize, values: &[f32], add: bool) {
        let out = &mut self.buffers[out.0];
        let (width, stride) = (out.width(), out.stride());
        let rows = out.resize(out.rows())[first * stride..].chunks_mut(stride);
        for (row, values) in rows.zip(values.chunks(width)) {
            let pairs = row.as_flattened_mut().iter_mut().zip(values);
            pairs.for_each(|(out, &value)| *out = if add { *out + value } else { value });
        }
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
