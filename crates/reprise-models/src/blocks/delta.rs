//! Gated DeltaNet: a layer that keeps a state of fixed size in place of K and V.

use reprise_backend::{
    Activation, Batch, Buffer, DeltaInputs, DeltaLayer, Executor, Linear, Norm, Rows,
};
use reprise_formats::{Delta, Mixer};

use crate::Error;
use crate::layer::{Output, Step};
use crate::loader::Loader;

pub struct DeltaNet {
    /// `qkv`, `a`, `b`, and the output's gate.
    projections: [(Linear, Buffer); 4],
    layer: DeltaLayer,
    /// The tentative rows' `qkv`, `a` and `b`, until it is known which of them stay.
    tentative: [Buffer; 3],
    norm: Norm,
    gate: Activation,
    output: Output,
    is_last_writer: bool,
}

impl DeltaNet {
    pub fn load(loader: &mut Loader<'_>) -> Result<Self, Error> {
        let (shape, index) = loader.recurrent()?;
        let (hidden, heads, channels) =
            (loader.config.hidden_size, shape.value_heads, shape.channels());
        let width = heads * shape.value_dim;
        let projections = [
            loader.projection("delta.qkv", channels)?,
            loader.projection("delta.a", heads)?,
            loader.projection("delta.b", heads)?,
            loader.projection("delta.z", width)?,
        ];
        let convolution = loader.taps("delta.conv", channels, shape.taps, 1)?;
        let (decay, step) =
            (loader.vector("delta.decay", heads)?, loader.vector("delta.step", heads)?);
        Ok(Self {
            projections,
            layer: DeltaLayer { index, convolution, decay, step },
            tentative: [channels, heads, heads].map(|width| loader.tentative_buffer(width)),
            norm: loader.norm_of("delta.norm", shape.value_dim)?,
            gate: match loader.layer().mixer {
                Mixer::Delta(Delta { has_sigmoid_gate: true, .. }) => Activation::Sigmoid,
                _ => Activation::Silu,
            },
            output: Output {
                values: loader.buffer("recalled", width),
                projection: loader.linear("delta.out", hidden, width)?,
            },
            is_last_writer: loader.is_last_writer(),
        })
    }

    /// Takes `normed` into the state, and reads from it.
    pub fn apply(&self, step: &mut Step<'_>) -> Output {
        let ([qkv, a, b, gate], read) =
            (self.projections.map(|projection| projection.1), self.output.values);
        step.ops.linear(step.normed, &self.projections);
        for (input, kept) in [qkv, a, b].into_iter().zip(self.tentative) {
            step.ops.select(step.batch, Rows::Tentative, input, 0, kept);
        }
        step.ops.delta_rule(step.batch, self.layer, DeltaInputs { qkv, a, b }, Some(read));
        if self.is_last_writer {
            step.keep_output_rows([read, gate]);
        }
        step.ops.rms_norm(read, self.norm, read);
        step.ops.gate(read, self.gate, gate);
        self.output
    }

    /// See [`crate::Network::replay`].
    pub fn replay(&self, ops: &mut dyn Executor, batch: &Batch) {
        let [qkv, a, b] = self.tentative;
        ops.delta_rule(batch, self.layer, DeltaInputs { qkv, a, b }, None);
    }
}
