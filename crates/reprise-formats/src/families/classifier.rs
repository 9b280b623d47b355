//! The head of a cross-encoder, which each family builds in its own way.

use crate::{Activation, Pooling, Stage};

/// What GGUF calls the last layer, which gives the logits.
pub(crate) const LOGITS: &str = "cls.output";

pub(crate) struct Classifier {
    pub pooling: Pooling,
    pub parts: Vec<Part>,
}

/// A stage, and how it is stored.
pub(crate) struct Part {
    pub stage: Stage,
    /// Its name in a folder, at the top or within the network.
    pub module: &'static str,
    /// Without this, it has a bias only if one is stored.
    pub needs_bias: bool,
}

impl Classifier {
    /// The first token's vector through `tanh` of one layer, and then through another.
    pub fn like_bert([inner, last]: [&'static str; 2]) -> Self {
        let layers = [(inner, "cls", Activation::Tanh), (last, LOGITS, Activation::Identity)];
        let part = |(module, name, activation)| Part {
            stage: Stage::dense(name, activation),
            module,
            needs_bias: true,
        };
        Self { pooling: Pooling::First, parts: layers.map(part).into() }
    }
}
