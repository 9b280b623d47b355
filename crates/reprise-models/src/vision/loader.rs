//! Moves a vision encoder's tensors onto a back end, as the two parts that it is made of: norms and projections.

use std::collections::HashMap;

use reprise_backend::{Activation, Buffer, Executor, Height, LayerNorm, Linear, Plan, WeightStore};
use reprise_formats::{Tensor, Vision, VisionConfig};
use xxhash_rust::xxh3::Xxh3;

use crate::Error;

/// Names leave out `.weight`.
pub struct Loader<'a> {
    pub config: &'a VisionConfig,
    pub backend: &'a mut dyn WeightStore,
    pub plan: Plan,
    /// Of all that [`Loader::read`] has given. The back end's fingerprint lacks what stays on the host.
    pub digest: Xxh3,
    vision: &'a Vision,
    buffers: HashMap<(&'static str, usize), Buffer>,
}

#[derive(Clone, Copy)]
pub enum Norm {
    Rms(reprise_backend::Norm),
    Layer(LayerNorm),
}

/// A matrix, and the buffer for its results.
#[derive(Clone, Copy)]
pub struct Projection {
    linear: Linear,
    out: Buffer,
    clipping: Option<Clipping>,
}

/// Gemma 4's small models cut what goes into each matrix, and what comes out.
#[derive(Clone, Copy)]
struct Clipping {
    input: [f32; 2],
    output: [f32; 2],
    clipped: Buffer,
}

impl<'a> Loader<'a> {
    pub fn new(vision: &'a Vision, backend: &'a mut dyn WeightStore) -> Self {
        let (plan, digest, buffers) = Default::default();
        Self { config: &vision.config, backend, plan, digest, vision, buffers }
    }

    /// A buffer with a row for each patch of a piece, shared by all that ask for this role and width.
    pub fn buffer(&mut self, role: &'static str, width: usize) -> Buffer {
        *self
            .buffers
            .entry((role, width))
            .or_insert_with(|| self.plan.buffer(Height::Tokens, width))
    }

    pub fn stream(&mut self) -> Buffer {
        self.buffer("stream", self.config.hidden_size)
    }

    pub fn find(&self, name: &str) -> Option<&'a Tensor> {
        self.vision.find_tensor(&format!("{name}.weight"))
    }

    pub fn weight(&self, name: &str, shape: &[usize]) -> Result<&'a Tensor, Error> {
        Ok(self.vision.tensor(&format!("{name}.weight"), shape)?)
    }

    /// The values of the tensor whose whole name this is.
    pub fn read(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>, Error> {
        let values = self.vision.tensor(name, shape)?.to_f32()?;
        self.digest.update(bytemuck::cast_slice(&values));
        Ok(values)
    }

    /// The same for a vector, if the encoder has it.
    pub fn values(&mut self, name: &str, len: usize) -> Result<Option<Vec<f32>>, Error> {
        self.vision.find_tensor(name).map(|_| self.read(name, &[len])).transpose()
    }

    /// A layer norm if it has a bias, and otherwise an RMS norm.
    pub fn norm(&mut self, name: &str, len: usize, eps: f32) -> Result<Norm, Error> {
        let weight = self.backend.load_vector(&self.weight(name, &[len])?.to_f32()?);
        Ok(match self.values(&format!("{name}.bias"), len)? {
            Some(bias) => {
                Norm::Layer(LayerNorm { weight, bias: self.backend.load_vector(&bias), eps })
            }
            None => Norm::Rms(reprise_backend::Norm { weight, eps }),
        })
    }

    pub fn optional_norm(
        &mut self,
        name: &str,
        len: usize,
        eps: f32,
    ) -> Result<Option<Norm>, Error> {
        self.find(name).map(|_| self.norm(name, len, eps)).transpose()
    }

    /// `shape` is `[outputs, inputs]`, and `role` names the buffer for the results.
    pub fn projection(
        &mut self,
        name: &str,
        shape: [usize; 2],
        role: &'static str,
    ) -> Result<Projection, Error> {
        self.projection_with(name, self.weight(name, &shape)?, role)
    }

    /// The same with another `weight` than the stored one.
    pub fn projection_with(
        &mut self,
        name: &str,
        weight: &Tensor,
        role: &'static str,
    ) -> Result<Projection, Error> {
        let bias = self.values(&format!("{name}.bias"), weight.rows())?;
        let bias = bias.map(|bias| self.backend.load_vector(&bias));
        let mut bounds = |side: &str| {
            let mut bound = |end: &str| self.values(&format!("{name}.{side}_{end}"), 1);
            Ok::<_, Error>(bound("min")?.zip(bound("max")?).map(|(min, max)| [min[0], max[0]]))
        };
        let clipping = bounds("input")?.zip(bounds("output")?).map(|(input, output)| Clipping {
            input,
            output,
            clipped: self.buffer("clipped", weight.cols()),
        });
        let linear = Linear { weight: self.backend.load_matrix(weight)?, bias };
        Ok(Projection { linear, out: self.buffer(role, weight.rows()), clipping })
    }
}

impl Norm {
    /// Normalises `x` into `out`, which may be `x`.
    pub fn apply(self, ops: &mut dyn Executor, x: Buffer, out: Buffer) {
        match self {
            Self::Rms(norm) => ops.rms_norm(x, norm, out),
            Self::Layer(norm) => ops.layer_norm(x, norm, out),
        }
    }
}

impl Projection {
    pub fn apply(self, ops: &mut dyn Executor, x: Buffer) -> Buffer {
        let Self { linear, out, clipping } = self;
        match clipping {
            Some(Clipping { input, output, clipped }) => {
                ops.clamp(x, input, clipped);
                ops.linear(clipped, &[(linear, out)]);
                ops.clamp(out, output, out);
            }
            None => ops.linear(x, &[(linear, out)]),
        }
        out
    }

    /// Adds the results to `sum`. No family clips such a projection.
    pub fn add_to(self, ops: &mut dyn Executor, x: Buffer, sum: Buffer) {
        ops.linear_add(x, self.linear, sum);
    }

    /// The results after an activation. No family clips this one either.
    pub fn apply_activated(self, ops: &mut dyn Executor, x: Buffer, with: Activation) -> Buffer {
        ops.linear_activate(x, self.linear, with, self.out);
        self.out
    }
}
