//! The sizes of a network.

mod check;

use std::ops::Range;
use std::path::Path;

pub use self::check::MAX_EXPERTS;
pub(crate) use self::check::{Check, ensure, layer_count, positive, within};
use crate::{Activation, Error, Rope};

/// The sizes of a network. In an opened checkpoint each is within the limit given here, and not zero unless that
/// has a meaning.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// Rows of the embedding, which may be more than the tokenizer has tokens; at most 2^24.
    pub vocab_size: usize,
    /// Width of the residual stream; at most 2^17.
    pub hidden_size: usize,
    /// The longest sequence that the model is made for; at most 2^30.
    pub max_context: usize,
    /// The epsilon of its norms.
    pub norm_eps: f32,
    /// At most 4096.
    pub layers: Vec<Layer>,
    /// Logits become `cap * tanh(logit / cap)`.
    pub logit_cap: Option<f32>,
    /// Width of the embedding that Gemma 4 gives each layer, or 0; at most 2^12.
    pub per_layer_size: usize,
    /// Factors on the way through the network.
    pub scales: Multipliers,
    /// The epsilon of the norms after its blocks, if that is another.
    pub post_norm_eps: Option<f32>,
    /// Present if the residual stream is several.
    pub streams: Option<Streams>,
    /// Embeddings of each token together with those before it. They need `streams`.
    pub ngrams: Option<Ngrams>,
    /// Present if each token sees the later ones too.
    pub encoder: Option<Encoder>,
}

/// Residual streams, from which each block reads a mixture and to which it adds in shares.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Streams {
    /// At most 16. Each is a multiple of 16 wide.
    pub count: usize,
    /// Width of the vector that a mixture's gates are made from; at most 4096.
    pub rank: usize,
}

/// A table in which each of several heads looks up a hash of the last few tokens.
#[derive(Clone, Debug, PartialEq)]
pub struct Ngrams {
    /// The layer before which they are added. It is recurrent.
    pub layer: usize,
    /// What the token, the one before it and so on are multiplied by. There are 2 to 8.
    pub multipliers: Vec<u64>,
    /// The rows of each head: first of those that hash two tokens, then of as many that hash three, and so on.
    pub heads: Vec<Range<usize>>,
    /// Width of a row; at most 4096.
    pub head_dim: usize,
    /// Length of the convolution, whose taps lie as far apart as the longest n-gram is long.
    pub taps: usize,
    /// No n-gram reaches back past this token, and it stands for those that are missing.
    pub end_token: usize,
}

impl Ngrams {
    /// The positions from the convolution's first tap to its last; at most 17.
    pub fn reach(&self) -> usize {
        (self.taps - 1) * self.multipliers.len() + 1
    }
}

/// Factors, each absent if it is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Multipliers {
    /// Of a token's embedding.
    pub embedding: Option<f32>,
    /// Of each block's result, before it is added to the stream.
    pub branches: Option<f32>,
    /// Of the logits, before any cap.
    pub logits: Option<f32>,
}

/// The settings of a network that takes a whole text at once, and keeps nothing of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Encoder {
    /// That of its MLPs: a GELU or a SiLU.
    pub activation: Activation,
}

/// One layer: a mixer, then an MLP, experts or both.
#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    /// What lets a token see the earlier ones.
    pub mixer: Mixer,
    /// Width inside the MLP that every token passes, or 0; at most 2^20.
    pub mlp_size: usize,
    /// The MLPs that a router chooses from.
    pub experts: Option<Experts>,
}

/// What lets a token see the earlier ones.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "a model has one for each layer")]
pub enum Mixer {
    /// Keeps a key and a value for each position.
    Attention(Attention),
    /// Keeps a state of fixed size.
    Delta(Delta),
    /// So does this.
    Mamba(Mamba),
    /// A gated convolution of each of the stream's channels, which are a multiple of 16. It keeps its last inputs.
    Convolution {
        /// Its length; at most 8.
        taps: usize,
    },
    /// The layer is only an MLP or experts.
    None,
}

/// Softmax attention.
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    /// Query heads, a multiple of `kv_heads`; at most 4096.
    pub heads: usize,
    /// Key and value heads.
    pub kv_heads: usize,
    /// Width of a head; even, at most 4096.
    pub head_dim: usize,
    /// What scores are multiplied by.
    pub scale: f32,
    /// Positions that a token sees, its own included; less than the model's context. In an encoder it sees as
    /// far ahead as behind.
    pub window: Option<usize>,
    /// The rotary position embedding.
    pub rope: Option<Rope>,
    /// The earlier layer whose own keys and values this one reads. It has the same `kv_heads`, `head_dim` and `window`.
    pub kv_from: Option<usize>,
    /// Scores become `cap * tanh(score / cap)`.
    pub cap: Option<f32>,
    /// Sharpens attention at late positions.
    pub temperature: Option<Temperature>,
    /// If present, there is one head of keys, which are the values too. It is what RoPE turns, and then the latent vector.
    pub latent: Option<Latent>,
    /// If present, a token sees only the blocks of positions that this chooses, and those since the last whole block.
    pub indexer: Option<Indexer>,
}

/// A small attention of its own, which scores blocks of positions by their mean key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Indexer {
    /// Query heads, which share one key; at most 64.
    pub heads: usize,
    /// Width of a head; at most 4096, and no less than RoPE turns.
    pub head_dim: usize,
    /// Positions in a block: 1, 2, 4, 8 or 16.
    pub block: usize,
    /// How many blocks are chosen; at most 2^14.
    pub blocks: usize,
}

/// A query is multiplied by `1 + slope * ln(1 + floor(position / period))`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Temperature {
    /// More than zero.
    pub slope: f32,
    /// Likewise.
    pub period: usize,
}

/// The sizes that latent attention has outside its cache, each at most 4096.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Latent {
    /// Width of the vector that queries are made from, unless that is the stream.
    pub query_rank: Option<usize>,
    /// The part of a head's query that RoPE does not turn.
    pub key_dim: usize,
    /// Width of a head's result.
    pub value_dim: usize,
    /// Whether RoPE pairs neighbours.
    pub is_interleaved: bool,
}

/// Mamba2.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mamba {
    /// A multiple of `groups`; at most 4096.
    pub heads: usize,
    /// Width of a head; a multiple of 16, at most 256.
    pub head_dim: usize,
    /// Sets of heads that share `B`, `C` and a norm.
    pub groups: usize,
    /// The state that each of a head's values has; a multiple of 16, at most 256.
    pub state_size: usize,
    /// Length of the convolution; at most 8.
    pub taps: usize,
}

/// Gated DeltaNet.
#[derive(Clone, Debug, PartialEq)]
pub struct Delta {
    /// Query and key heads.
    pub key_heads: usize,
    /// A multiple of `key_heads`; at most 4096.
    pub value_heads: usize,
    /// Width of a key head; a multiple of 16, at most 256.
    pub key_dim: usize,
    /// Width of a value head; a multiple of 16, at most 256.
    pub value_dim: usize,
    /// Length of the convolution; at most 8.
    pub taps: usize,
    /// Whether value head `v` goes with key head `v % key_heads`, not `v / (value_heads / key_heads)`.
    pub is_tiled: bool,
    /// Whether the output's gate is a sigmoid, not a SiLU.
    pub has_sigmoid_gate: bool,
}

/// Routed experts.
#[derive(Clone, Debug, PartialEq)]
pub struct Experts {
    /// At most 1024.
    pub count: usize,
    /// Experts for each token; at most 32, and at most `count`.
    pub used: usize,
    /// Width inside an expert; at most 2^20.
    pub size: usize,
    /// Whether the softmax is over the chosen experts, not over all.
    pub normalise: bool,
    /// If present, the experts have gpt-oss's clamped SwiGLU in place of the usual activation.
    pub clamp: Option<Clamp>,
    /// If present, it takes the softmax's place.
    pub sigmoid: Option<Sigmoid>,
    /// Width of the vector that the experts take and give, unless that is the stream; at most 2^17.
    pub narrow_size: Option<usize>,
}

/// Routing by the sigmoid of each expert's score.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sigmoid {
    /// Equal groups of experts.
    pub groups: usize,
    /// Those that a token may take its experts from.
    pub used_groups: usize,
    /// Multiplies the weights.
    pub scale: f32,
}

/// The settings of a clamped SwiGLU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clamp {
    /// The bound on the activation's inputs.
    pub limit: f32,
    /// The sigmoid's slope.
    pub alpha: f32,
}

/// The usual scale of scores.
pub(crate) fn inverse_root(size: f64) -> f32 {
    size.sqrt().recip() as f32
}

impl Config {
    /// The values in all of a token's residual streams.
    pub fn streams_width(&self) -> usize {
        self.hidden_size * self.streams.map_or(1, |streams| streams.count)
    }

    /// The same sizes for an encoder, whose files give a window as the positions on both sides together.
    pub(crate) fn into_encoder(mut self, activation: Activation) -> Self {
        for layer in &mut self.layers {
            if let Mixer::Attention(Attention { window: Some(window), .. }) = &mut layer.mixer {
                *window = *window / 2 + 1;
            }
        }
        Self { encoder: Some(Encoder { activation }), ..self }
    }

    /// Checks a config read from `path`, and drops the windows that hide nothing.
    pub(crate) fn validated(mut self, path: &Path) -> Result<Self, Error> {
        for layer in &mut self.layers {
            if let Mixer::Attention(attention) = &mut layer.mixer {
                attention.window.take_if(|window| *window >= self.max_context);
            }
        }
        self.check().map_err(|problem| Error::malformed(path, problem))?;
        Ok(self)
    }
}

impl Layer {
    pub(crate) fn dense(attention: Attention, mlp_size: usize) -> Self {
        Self { mixer: Mixer::Attention(attention), mlp_size, experts: None }
    }

    pub(crate) fn sparse(attention: Attention, experts: &Experts) -> Self {
        Self { experts: Some(experts.clone()), ..Self::dense(attention, 0) }
    }
}

impl Attention {
    /// Over all positions, with the usual scale.
    pub(crate) fn new(heads: usize, kv_heads: usize, head_dim: usize, rope: Rope) -> Self {
        let scale = inverse_root(head_dim as f64);
        Self {
            heads,
            kv_heads,
            head_dim,
            scale,
            window: None,
            rope: Some(rope),
            kv_from: None,
            cap: None,
            temperature: None,
            latent: None,
            indexer: None,
        }
    }

    pub(crate) fn with_window(&self, window: Option<usize>) -> Self {
        Self { window, ..self.clone() }
    }
}

impl Experts {
    /// With a softmax over the chosen ones, and no clamp.
    pub(crate) fn new(count: usize, used: usize, size: usize) -> Self {
        Self { count, used, size, normalise: true, clamp: None, sigmoid: None, narrow_size: None }
    }
}

impl Mixer {
    /// Its attention, if it is that.
    pub fn attention(&self) -> Option<&Attention> {
        if let Self::Attention(attention) = self { Some(attention) } else { None }
    }
}
