//! LFM2's short convolution, with a gate before and after it. Its state is its last few inputs.

use reprise_backend::{Activation, Batch, Buffer, Convolution, Executor, Linear, Rows};

use crate::Error;
use crate::layer::{Output, Step};
use crate::loader::Loader;

pub struct ShortConvolution {
    /// Of the gate before, the gate after, and the values.
    projections: [(Linear, Buffer); 3],
    convolution: Convolution,
    tentative: Buffer,
    output: Output,
    is_last_writer: bool,
}

impl ShortConvolution {
    pub fn load(loader: &mut Loader<'_>) -> Result<Self, Error> {
        let ((shape, index), width) = (loader.recurrent()?, loader.config.hidden_size);
        let projections = [
            loader.projection("conv.b", width)?,
            loader.projection("conv.c", width)?,
            loader.projection("conv.x", width)?,
        ];
        let (weights, bias) = (
            loader.taps("conv.taps", width, shape.taps, 1)?,
            loader.optional_vector("conv.bias", width)?,
        );
        Ok(Self {
            projections,
            convolution: Convolution { index: Some(index), weights, bias, has_silu: false },
            tentative: loader.tentative_buffer(width),
            output: Output {
                values: projections[2].1,
                projection: loader.linear("conv.out", width, width)?,
            },
            is_last_writer: loader.is_last_writer(),
        })
    }

    pub fn apply(&self, step: &mut Step<'_>) -> Output {
        let ([before, after, x], batch) =
            (self.projections.map(|projection| projection.1), step.batch);
        step.ops.linear(step.normed, &self.projections);
        step.ops.gate(x, Activation::Identity, before);
        step.ops.select(batch, Rows::Tentative, x, 0, self.tentative);
        step.ops.convolve(batch, self.convolution, x, false);
        if self.is_last_writer {
            step.keep_output_rows([x, after]);
        }
        step.ops.gate(x, Activation::Identity, after);
        self.output
    }

    /// See [`crate::Network::replay`].
    pub fn replay(&self, ops: &mut dyn Executor, batch: &Batch) {
        ops.convolve(batch, self.convolution, self.tentative, true);
    }
}
