//! Several residual streams: a block reads a gated mean of them, and adds its result to each in a share of its own.

use reprise_backend::{Activation, Buffer, Glu, Linear};

use super::GroupNorm;
use crate::Error;
use crate::layer::{Layer, Step};
use crate::loader::Loader;

/// Makes `normed` of the streams.
pub struct Mixture {
    streams: Buffer,
    /// It divides by the number of streams, as all that reads its result would.
    norm: GroupNorm,
    normed: Buffer,
    down: (Glu, Buffer),
    up: (Linear, Buffer),
}

impl Mixture {
    pub fn load(loader: &mut Loader<'_>, name: &str) -> Result<Self, Error> {
        let (shape, width) =
            (loader.config.streams.ok_or(Error::Layers)?, loader.config.streams_width());
        let down = Glu {
            gate: None,
            up: loader.linear(&format!("{name}.down"), shape.rank, width)?,
            activation: Activation::Silu,
        };
        Ok(Self {
            streams: loader.buffer("streams", width),
            norm: GroupNorm::of_streams(loader, &format!("{name}.norm"), 1.0 / shape.count as f32)?,
            normed: loader.buffer("normed streams", width),
            down: (down, loader.buffer("mixture", shape.rank)),
            up: (
                loader.linear(&format!("{name}.up"), width, shape.rank)?,
                loader.buffer("wide", width),
            ),
        })
    }

    /// `beside` is a further projection of the normed streams.
    fn mix(&self, step: &mut Step<'_>, beside: Option<(Linear, Buffer)>) {
        self.norm.apply(step.ops, self.streams, self.normed);
        beside.inspect(|&projection| step.ops.linear(self.normed, &[projection]));
        step.ops.glu(self.normed, self.down.0, self.down.1);
        step.ops.linear(self.down.1, &[self.up]);
        step.ops.gate(self.normed, Activation::Sigmoid, self.up.1);
        let out = step.normed;
        step.ops.sum_parts(self.normed, out);
    }
}

/// After the last layer, it stands for the final norm.
impl Layer for Mixture {
    fn apply(&self, step: &mut Step<'_>) {
        self.mix(step, None);
    }
}

/// What lies between the streams and a block, on the way there and back.
pub struct Connection {
    mixture: Mixture,
    /// Gives the logit of half of each stream's share.
    shares: (Linear, Buffer),
}

impl Connection {
    pub fn load(loader: &mut Loader<'_>, name: &str, shares: Buffer) -> Result<Self, Error> {
        let (mixture, width) = (Mixture::load(loader, name)?, loader.config.streams_width());
        let linear =
            loader.linear(&format!("{name}.shares"), width / loader.config.hidden_size, width)?;
        Ok(Self { mixture, shares: (linear, shares) })
    }

    /// Makes `normed`.
    pub fn read(&self, step: &mut Step<'_>) {
        self.mixture.mix(step, Some(self.shares));
    }

    /// Adds `branch` to the streams.
    pub fn write(&self, step: &mut Step<'_>) {
        let (branch, wide) = (step.branch, self.mixture.up.1);
        step.ops.scale(branch, 2.0);
        step.ops.repeat(branch, wide);
        step.ops.gate(wide, Activation::Sigmoid, self.shares.1);
        step.ops.add(wide, self.mixture.streams);
    }
}
