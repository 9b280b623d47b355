//! The weights and settings that operations take.

use crate::Buffer;

/// A loaded matrix, `[outputs, inputs]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matrix(pub usize);

/// One of a model's LoRA adapters, which are numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Adapter(pub usize);

/// A loaded f32 vector.
#[derive(Clone, Copy, Debug)]
pub struct Vector(pub usize);

/// `x -> weight x + bias`.
#[derive(Clone, Copy, Debug)]
pub struct Linear {
    /// The matrix, in the type that it was stored in.
    pub weight: Matrix,
    /// One value per output.
    pub bias: Option<Vector>,
}

/// `x / sqrt(mean(x²) + eps) * weight`, for each run of as many values as `weight` has.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    /// As long as a row, or as a head.
    pub weight: Vector,
    /// Keeps the division finite.
    pub eps: f32,
}

/// How a gate `g` acts on a value `x`.
#[derive(Clone, Copy, Debug)]
pub enum Activation {
    /// `sigmoid(g) * x`.
    Sigmoid,
    /// `g * sigmoid(g) * x`.
    Silu,
    /// `gelu(g) * x`, in the tanh form.
    Gelu,
    /// `g * Φ(g) * x`, with the normal distribution function. Only encoders use it.
    ExactGelu,
    /// `g * sigmoid(alpha * g) * (x + 1)`, with `g` cut to `limit` and `x` to ±`limit`.
    Clamped {
        /// The largest magnitude.
        limit: f32,
        /// The sigmoid's slope.
        alpha: f32,
    },
}

/// `x -> activation(gate(x), up(x))`.
#[derive(Clone, Copy, Debug)]
pub struct Glu {
    /// Gives the gates.
    pub gate: Linear,
    /// Gives the values.
    pub up: Linear,
    /// Joins them.
    pub activation: Activation,
}

/// One attention layer.
#[derive(Clone, Copy, Debug)]
pub struct KvLayer {
    /// Its group in [`crate::Plan::groups`].
    pub group: usize,
    /// Its place in the group.
    pub index: usize,
    /// Multiplies each `q · k`.
    pub scale: f32,
    /// For each query head, a score that joins the softmax and has no value.
    pub sinks: Option<Vector>,
}

/// Feed-forward blocks, of which each token takes a few.
#[derive(Clone, Debug)]
pub struct Experts {
    /// Each expert's way up and its way down.
    pub all: Vec<(Glu, Linear)>,
    /// How many a token takes: those with the highest scores, and of equal ones the first.
    pub used: usize,
    /// Their weights are the softmax of their own scores, not of all.
    pub normalise: bool,
    /// Multiplies each expert's weight.
    pub scales: Option<Vector>,
    /// Scratch with `used` rows for each token: as wide as the input, and as an expert's inside.
    pub scratch: [Buffer; 2],
}

/// One Gated DeltaNet layer, of the shape [`crate::Plan::recurrent`].
#[derive(Clone, Copy, Debug)]
pub struct DeltaLayer {
    /// Its place among those layers.
    pub index: usize,
    /// `[tap][channel]`, the oldest tap first.
    pub convolution: Vector,
    /// With `step`, for each value head: its state shrinks by `exp(decay * softplus(a + step))`.
    pub decay: Vector,
    /// See `decay`.
    pub step: Vector,
}

/// What the delta rule reads, and overwrites.
#[derive(Clone, Copy, Debug)]
pub struct DeltaInputs {
    /// The query, key and value heads before the convolution.
    pub qkv: Buffer,
    /// For each value head, how much to forget.
    pub a: Buffer,
    /// For each value head, the logit of how much to learn.
    pub b: Buffer,
}
