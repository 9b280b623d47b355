//! The sizes of a network.

use std::path::Path;

use crate::{Error, Rope};

/// The sizes of a network. In an opened checkpoint none is zero, and each is within the limit given here.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The model family, such as `llama`.
    pub architecture: String,
    /// Rows of the embedding, which may be more than the tokenizer has tokens; at most 2^24.
    pub vocab_size: usize,
    /// Width of the residual stream; at most 2^17.
    pub hidden_size: usize,
    /// Width inside the MLP; at most 2^20.
    pub intermediate_size: usize,
    /// Transformer layers; at most 4096.
    pub layers: usize,
    /// Query heads, a multiple of `kv_heads`; at most 4096.
    pub heads: usize,
    /// Key and value heads.
    pub kv_heads: usize,
    /// Width of a head; even, at most 4096.
    pub head_dim: usize,
    /// The longest sequence that the model is made for; at most 2^30.
    pub max_context: usize,
    /// The epsilon of RMS normalisation.
    pub norm_eps: f32,
    /// The rotary position embedding.
    pub rope: Rope,
}

impl Config {
    /// Checks a config read from `path`.
    pub(crate) fn validated(self, path: &Path) -> Result<Self, Error> {
        match self.problem() {
            Some(problem) => Err(Error::malformed(path, problem)),
            None => Ok(self),
        }
    }

    fn problem(&self) -> Option<String> {
        let Self { heads, kv_heads, head_dim, norm_eps, .. } = *self;
        let sizes = [
            ("vocabulary size", self.vocab_size, 1 << 24),
            ("hidden size", self.hidden_size, 1 << 17),
            ("intermediate size", self.intermediate_size, 1 << 20),
            ("number of layers", self.layers, 4096),
            ("number of heads", heads, 4096),
            ("number of key and value heads", kv_heads, 4096),
            ("head size", head_dim, 4096),
            ("context length", self.max_context, 1 << 30),
        ];
        if let Some((name, size, limit)) =
            sizes.iter().find(|&&(_, size, limit)| size == 0 || size > limit)
        {
            Some(format!("the {name} is {size}, not between 1 and {limit}"))
        } else if !heads.is_multiple_of(kv_heads) {
            Some(format!("{heads} heads cannot share {kv_heads} key and value heads evenly"))
        } else if !head_dim.is_multiple_of(2) {
            Some(format!("the head size {head_dim} is odd"))
        } else if !(0.0..=1.0).contains(&norm_eps) {
            Some(format!("the norm epsilon is {norm_eps}, not between 0 and 1"))
        } else {
            self.rope.problem(head_dim)
        }
    }
}
