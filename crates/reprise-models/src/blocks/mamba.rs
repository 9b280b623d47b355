//! Mamba2: a convolution, and then a state of fixed size that fades at a rate which each token sets.

use reprise_backend::{
    Activation, Batch, Buffer, Convolution, Executor, Linear, Rows, ScanInputs, ScanLayer,
};

use super::GroupNorm;
use crate::Error;
use crate::layer::{Output, Step};
use crate::loader::Loader;

pub struct Mamba {
    /// Of `xbc`, the steps, and the output's gate.
    projections: [(Linear, Buffer); 3],
    convolution: Convolution,
    layer: ScanLayer,
    inputs: ScanInputs,
    tentative: ScanInputs,
    norm: GroupNorm,
    output: Output,
    is_last_writer: bool,
}

impl Mamba {
    pub fn load(loader: &mut Loader<'_>) -> Result<Self, Error> {
        let (shape, index) = loader.recurrent()?;
        let (heads, channels, width) =
            (shape.value_heads, shape.channels(), shape.value_heads * shape.value_dim);
        let projections = [
            loader.projection("mamba.xbc", channels)?,
            loader.projection("mamba.dt", heads)?,
            loader.projection("mamba.z", width)?,
        ];
        let (weights, bias) = (
            loader.taps("mamba.taps", channels, shape.taps, 1)?,
            loader.optional_vector("mamba.bias", channels)?,
        );
        let [xbc, steps, kept] =
            [channels, heads, heads].map(|width| loader.tentative_buffer(width));
        Ok(Self {
            projections,
            convolution: Convolution { index: Some(index), weights, bias, has_silu: true },
            layer: ScanLayer {
                index,
                decay: loader.vector("mamba.decay", heads)?,
                step: loader.vector("mamba.step", heads)?,
                skip: loader.vector("mamba.skip", heads)?,
            },
            inputs: ScanInputs {
                xbc: projections[0].1,
                steps: projections[1].1,
                kept: loader.buffer("kept", heads),
            },
            tentative: ScanInputs { xbc, steps, kept },
            norm: GroupNorm::load(
                loader,
                "mamba.norm",
                [shape.key_heads, width / shape.key_heads],
                1.0,
            )?,
            output: Output {
                values: loader.buffer("recalled", width),
                projection: loader.linear("mamba.out", loader.config.hidden_size, width)?,
            },
            is_last_writer: loader.is_last_writer(),
        })
    }

    /// Takes `normed` into the state, and reads from it.
    pub fn apply(&self, step: &mut Step<'_>) -> Output {
        let (batch, gate, read) = (step.batch, self.projections[2].1, self.output.values);
        step.ops.linear(step.normed, &self.projections);
        step.ops.select(batch, Rows::Tentative, self.inputs.xbc, 0, self.tentative.xbc);
        step.ops.select(batch, Rows::Tentative, self.inputs.steps, 0, self.tentative.steps);
        self.advance(step.ops, batch, self.inputs, Some(read));
        if self.is_last_writer {
            step.keep_output_rows([read, gate]);
        }
        step.ops.gate(read, Activation::Silu, gate);
        self.norm.apply(step.ops, read, read);
        self.output
    }

    /// See [`crate::Network::replay`].
    pub fn replay(&self, ops: &mut dyn Executor, batch: &Batch) {
        self.advance(ops, batch, self.tentative, None);
    }

    fn advance(
        &self,
        ops: &mut dyn Executor,
        batch: &Batch,
        inputs: ScanInputs,
        out: Option<Buffer>,
    ) {
        ops.convolve(batch, self.convolution, inputs.xbc, out.is_none());
        ops.scan(batch, self.layer, inputs, out);
    }
}
