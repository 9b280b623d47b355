//! The sizes of a network.

use std::path::Path;

use crate::{Activation, Error, Rope};

const MAX_LAYERS: usize = 4096;
/// In all layers together: each is a few tensors, however small the file.
const MAX_EXPERTS: usize = 1 << 16;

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
    /// Present if each token sees the later ones too.
    pub encoder: Option<Encoder>,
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
pub enum Mixer {
    /// Keeps a key and a value for each position.
    Attention(Attention),
    /// Keeps a state of fixed size.
    Delta(Delta),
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
}

/// The settings of a clamped SwiGLU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clamp {
    /// The bound on the activation's inputs.
    pub limit: f32,
    /// The sigmoid's slope.
    pub alpha: f32,
}

/// What is wrong with a config, if anything.
pub(crate) type Check = Result<(), String>;

pub(crate) fn within(name: &str, size: usize, limit: usize) -> Check {
    ensure((1..=limit).contains(&size), || {
        format!("the {name} is {size}, not between 1 and {limit}")
    })
}

pub(crate) fn positive(name: &str, value: f32) -> Check {
    ensure(value.is_normal() && value > 0.0, || format!("the {name} is {value}"))
}

pub(crate) fn ensure(holds: bool, problem: impl FnOnce() -> String) -> Check {
    if holds { Ok(()) } else { Err(problem()) }
}

/// Checks a number of layers before anything is made for each.
pub(crate) fn layer_count(count: usize, path: &Path) -> Result<usize, Error> {
    within("number of layers", count, MAX_LAYERS)
        .map_err(|problem| Error::malformed(path, problem))?;
    Ok(count)
}

/// The usual scale of scores.
pub(crate) fn inverse_root(size: f64) -> f32 {
    size.sqrt().recip() as f32
}

impl Config {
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

    fn check(&self) -> Check {
        within("vocabulary size", self.vocab_size, 1 << 24)?;
        within("hidden size", self.hidden_size, 1 << 17)?;
        within("context length", self.max_context, 1 << 30)?;
        within("per-layer embedding size", self.per_layer_size.max(1), 1 << 12)?;
        ensure((0.0..=1.0).contains(&self.norm_eps), || {
            format!("the norm epsilon is {}, not between 0 and 1", self.norm_eps)
        })?;
        self.logit_cap.map_or(Ok(()), |cap| positive("cap on logits", cap))?;
        for (n, layer) in self.layers.iter().enumerate() {
            layer.check(&self.layers[..n])?;
        }
        let experts = self.layers.iter().flat_map(|layer| &layer.experts).map(|e| e.count);
        within("number of experts in all layers", experts.sum::<usize>().max(1), MAX_EXPERTS)
    }
}

impl Layer {
    pub(crate) fn dense(attention: Attention, mlp_size: usize) -> Self {
        Self { mixer: Mixer::Attention(attention), mlp_size, experts: None }
    }

    pub(crate) fn sparse(attention: Attention, experts: &Experts) -> Self {
        Self { experts: Some(experts.clone()), ..Self::dense(attention, 0) }
    }

    fn check(&self, earlier: &[Layer]) -> Check {
        match &self.mixer {
            Mixer::Attention(attention) => attention.check(earlier)?,
            Mixer::Delta(delta) => delta.check()?,
        }
        if self.mlp_size > 0 || self.experts.is_none() {
            within("intermediate size", self.mlp_size, 1 << 20)?;
        }
        self.experts.as_ref().map_or(Ok(()), Experts::check)
    }
}

impl Attention {
    /// Over all positions, with the usual scale.
    pub(crate) fn new(heads: usize, kv_heads: usize, head_dim: usize, rope: Rope) -> Self {
        let scale = inverse_root(head_dim as f64);
        Self { heads, kv_heads, head_dim, scale, window: None, rope: Some(rope), kv_from: None }
    }

    pub(crate) fn with_window(&self, window: Option<usize>) -> Self {
        Self { window, ..self.clone() }
    }

    fn check(&self, earlier: &[Layer]) -> Check {
        let Self { heads, kv_heads, head_dim, window, .. } = *self;
        within("number of heads", heads, 4096)?;
        within("number of key and value heads", kv_heads, 4096)?;
        within("head size", head_dim, 4096)?;
        within("sliding window", window.unwrap_or(1), 1 << 30)?;
        positive("attention scale", self.scale)?;
        ensure(heads.is_multiple_of(kv_heads), || {
            format!("{heads} heads cannot share {kv_heads} key and value heads evenly")
        })?;
        ensure(head_dim.is_multiple_of(2), || format!("the head size {head_dim} is odd"))?;
        if let Some(from) = self.kv_from {
            let fits = matches!(
                earlier.get(from).map(|layer| &layer.mixer),
                Some(Mixer::Attention(it))
                    if (it.kv_heads, it.head_dim, it.window, it.kv_from) == (kv_heads, head_dim, window, None)
            );
            ensure(fits, || {
                format!("layer {} cannot read the keys and values of layer {from}", earlier.len())
            })?;
        }
        self.rope.as_ref().and_then(|rope| rope.problem(head_dim)).map_or(Ok(()), Err)
    }
}

impl Delta {
    fn check(&self) -> Check {
        let Self { key_heads, value_heads, .. } = *self;
        within("number of linear key heads", key_heads, 4096)?;
        within("number of linear value heads", value_heads, 4096)?;
        within("length of the convolution", self.taps, 8)?;
        for size in [self.key_dim, self.value_dim] {
            within("linear head size", size, 256)?;
            ensure(size.is_multiple_of(16), || {
                format!("the linear head size {size} is not a multiple of 16")
            })?;
        }
        ensure(value_heads.is_multiple_of(key_heads), || {
            format!("{value_heads} linear value heads cannot share {key_heads} key heads evenly")
        })
    }
}

impl Experts {
    /// With a softmax over the chosen ones, and no clamp.
    pub(crate) fn new(count: usize, used: usize, size: usize) -> Self {
        Self { count, used, size, normalise: true, clamp: None }
    }

    fn check(&self) -> Check {
        within("number of experts", self.count, 1024)?;
        within("number of experts for each token", self.used, self.count.min(32))?;
        within("expert size", self.size, 1 << 20)?;
        self.clamp.map_or(Ok(()), |Clamp { limit, alpha }| {
            positive("SwiGLU limit", limit).and(positive("SwiGLU alpha", alpha))
        })
    }
}
