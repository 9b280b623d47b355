//! The operations of encoders.

use reprise_backend::{
    Activation, Batch, Buffer, EncoderOps, Heads, KvLayer, LayerNorm, Linear, Lookup, Rows, Vector,
};

use super::GpuExecutor;
use super::arena::Place;
use super::attention::Seen;
use crate::kernels::params::{MapParams, NormParams};
use crate::kernels::shared::Map;

impl EncoderOps for GpuExecutor {
    fn add_rows(&mut self, batch: &Batch, lookup: Lookup, table: Vector, out: Buffer) {
        let out = self.arena.write_like(out, out);
        let list = Some(self.queue.inputs.numbers((0..out.rows).map(|row| match lookup {
            Lookup::Position => batch.position(row),
            Lookup::TokenType => batch.is_second(row).into(),
        })));
        self.map(
            out.rows,
            MapParams { list, ..MapParams::packed(Map::Add, self.address(table), out) },
        );
    }

    fn layer_norm(&mut self, x: Buffer, LayerNorm { weight, bias, eps }: LayerNorm, out: Buffer) {
        let params = NormParams { bias: Some(self.address(bias)), eps, ..NormParams::default() };
        self.normalise(x, weight, params, out);
    }

    fn linear_activate(
        &mut self,
        x: Buffer,
        projection: Linear,
        activation: Activation,
        out: Buffer,
    ) {
        self.project_gated(x, None, projection, activation, out);
    }

    fn clamp(&mut self, x: Buffer, bounds: [f32; 2], out: Buffer) {
        self.update(Map::Clamp, x, bounds, out);
    }

    fn patch(&mut self, out: Buffer, first: usize, values: &[f32], add: bool) {
        let out = self.arena.write_like(out, out);
        let rows =
            Place { at: out.at + first * out.stride(), rows: values.len() / out.width, ..out };
        self.load(if add { Map::Add } else { Map::Copy }, values.iter().copied(), rows);
    }

    fn attend_both_ways(
        &mut self,
        batch: &Batch,
        layer: KvLayer,
        [q, k, v]: [Buffer; 3],
        out: Buffer,
    ) {
        let q = Heads::plain(q, self.head_dim(layer));
        self.attention(batch, Rows::All, layer, (q, Seen::Text([k, v])), out);
    }
}
