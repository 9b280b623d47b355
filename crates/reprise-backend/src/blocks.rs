//! The weights and settings that operations take.

use crate::{Buffer, Executor};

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
    /// `g * x`.
    Identity,
    /// `max(g, 0)² * x`.
    SquaredRelu,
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

/// `x -> activation(gate(x), up(x))`, or without a gate `activation(up(x), 1)`.
#[derive(Clone, Copy, Debug)]
pub struct Glu {
    /// Gives the gates.
    pub gate: Option<Linear>,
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
    /// Each score then becomes `cap * tanh(score / cap)`.
    pub cap: Option<f32>,
    /// For each query head, a score that joins the softmax and has no value.
    pub sinks: Option<Vector>,
}

/// Queries, keys or values, and what becomes of them before they attend or are stored.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    /// Their buffer.
    pub x: Buffer,
    /// Values in each.
    pub head_dim: usize,
    /// First each is normalised, from the buffer that is given with the norm. That may be `x`.
    pub norm: Option<(Buffer, Norm)>,
    /// Then it is [rotated](Executor::rotate).
    pub rotations: Option<Buffer>,
}

impl Heads {
    /// Those that need no preparation.
    pub fn plain(x: Buffer, head_dim: usize) -> Self {
        Self { x, head_dim, norm: None, rotations: None }
    }

    /// Normalises and rotates them, and gives their buffer.
    pub fn prepare(self, ops: &mut (impl Executor + ?Sized)) -> Buffer {
        self.norm.inspect(|&(from, norm)| ops.rms_norm(from, norm, self.x));
        self.rotations.inspect(|&rotations| ops.rotate(self.x, self.head_dim, rotations));
        self.x
    }
}

/// Feed-forward blocks, of which each token takes a few.
#[derive(Clone, Debug)]
pub struct Experts {
    /// Each expert's way up and its way down.
    pub all: Vec<(Glu, Linear)>,
    /// How many a token takes: those with the highest scores, and of equal ones the first.
    pub used: usize,
    /// Their weights sum to 1. So they are the softmax of their own scores, not of all.
    pub normalise: bool,
    /// If present, it takes the softmax's place.
    pub sigmoid: Option<SigmoidRouting>,
    /// Multiplies each expert's weight.
    pub scales: Option<Vector>,
    /// Scratch with `used` rows for each token: as wide as the input, and as an expert's inside.
    pub scratch: [Buffer; 2],
}

/// An expert's weight is the sigmoid of its score, and it is ranked by that plus its bias.
#[derive(Clone, Copy, Debug)]
pub struct SigmoidRouting {
    /// One value for each expert.
    pub bias: Option<Vector>,
    /// The experts are cut into so many equal groups, which are ranked by the sum of their two best.
    pub groups: usize,
    /// Only so many of the best groups' experts can be taken.
    pub used_groups: usize,
}

/// A matrix for each head. An input head is `[skipped | multiplied | carried]`, and an output head `[carried | product]`.
#[derive(Clone, Debug)]
pub struct HeadProducts {
    /// One for each head.
    pub matrices: Vec<Matrix>,
    /// The values at a head's start that are left out.
    pub skipped: usize,
    /// Scratch with a row for each head of each token: as wide as a matrix's input, and as its output.
    pub scratch: [Buffer; 2],
}

/// Attention that sees only some blocks of positions, and those since the last whole block.
#[derive(Clone, Copy, Debug)]
pub struct Blocks {
    /// Positions in a block, which divide a page.
    pub len: usize,
    /// The most blocks that a row chooses.
    pub count: usize,
    /// Each row's choice, in a form of the back end's own. It is as wide as [`Blocks::width`] says.
    pub chosen: Buffer,
}

impl Blocks {
    /// Values in a row's choice of `count` blocks, with room to make it.
    pub fn width(count: usize) -> usize {
        4 * count
    }
}

/// A causal convolution of each channel alone, over the histories of [`crate::Plan::recurrent`].
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    /// Its place among the recurrent layers, unless it is their [side convolution](crate::Recurrent::side).
    pub index: Option<usize>,
    /// `[tap][channel]`, the oldest tap first.
    pub weights: Vector,
    /// One value for each channel.
    pub bias: Option<Vector>,
    /// Whether a SiLU follows.
    pub has_silu: bool,
}

/// One Mamba2 layer, of the shape [`crate::Plan::recurrent`]. Each vector has a value for each head.
#[derive(Clone, Copy, Debug)]
pub struct ScanLayer {
    /// Its place among the recurrent layers.
    pub index: usize,
    /// With `dt = softplus(steps + step)`, a head's state shrinks by `exp(decay * dt)` and gains `dt * x * B`.
    pub decay: Vector,
    /// See `decay`.
    pub step: Vector,
    /// The share of `x` that is added to what `C` reads.
    pub skip: Vector,
}

/// What a scan reads.
#[derive(Clone, Copy, Debug)]
pub struct ScanInputs {
    /// Each head's `x`, then each group's `B`, then each group's `C`, all after the convolution.
    pub xbc: Buffer,
    /// A value for each head. It is overwritten.
    pub steps: Buffer,
    /// Scratch of the same shape.
    pub kept: Buffer,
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
