//! How a model for retrieval turns a text into an embedding, or a pair of texts into a score.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Activation;

/// All that lies around the network of an embedder or a reranker. A GGUF file that reprise writes keeps it as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pooler {
    /// What the result is.
    pub task: Task,
    /// How the tokens' hidden vectors become one. Several results lie end to end.
    pub modes: Vec<Pooling>,
    /// Whether the tokens of a prompt are among those that are pooled.
    pub pools_prompt: bool,
    /// What the pooled vector then passes through.
    pub stages: Vec<Stage>,
    /// The longest input that the model was tuned for, which may be less than it has positions.
    pub max_tokens: Option<usize>,
    /// Whether texts are put in lower case before the tokenizer sees them.
    pub lowercases: bool,
    /// Texts to put before an input, by name.
    pub prompts: BTreeMap<String, String>,
    /// The text that is put there if none is chosen.
    pub default_prompt: Option<String>,
    /// How a decoder is asked about a pair. An encoder has its tokenizer join the two.
    pub question: Option<Question>,
    /// Whether the model is also a whole language model.
    pub generates: bool,
}

/// What a model for retrieval gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// A vector for each text.
    Embed,
    /// A logit for a query and a document, or one for "yes" and one for "no".
    Rerank,
}

/// A way to make one vector of many, under sentence-transformers' name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pooling {
    /// The first.
    #[serde(rename = "cls")]
    First,
    /// The last.
    #[serde(rename = "lasttoken")]
    Last,
    /// The largest value in each place.
    #[serde(rename = "max")]
    Max,
    /// The mean.
    #[serde(rename = "mean")]
    Mean,
    /// The sum, over the root of their number.
    #[serde(rename = "mean_sqrt_len_tokens")]
    SumOverRoot,
    /// A mean in which the vector at position `n` counts `n + 1` times.
    #[serde(rename = "weightedmean")]
    WeightedMean,
}

/// A step after pooling. Its tensors are called `name.weight` and, if there is one, `name.bias`, as in GGUF.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the fields are the field's own words")]
pub enum Stage {
    /// `activation(weight x + bias)`.
    Dense { name: String, activation: Activation },
    /// Takes out the mean and the variance.
    LayerNorm { name: String, eps: f32 },
    /// Scales the vector to a length of 1.
    Normalize,
}

/// The prompt that holds a query and a document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// A text with `{query}` and `{document}` in it, and perhaps `{instruction}`.
    Text(String),
    /// What the chat template makes of messages with the roles `system`, `query` and `document`.
    ChatTemplate {
        /// The template's variable of this name.
        add_generation_prompt: bool,
    },
}

impl Pooler {
    pub(crate) fn new(task: Task, pooling: Pooling, stages: Vec<Stage>) -> Self {
        Self {
            task,
            modes: vec![pooling],
            pools_prompt: true,
            stages,
            max_tokens: None,
            lowercases: false,
            prompts: BTreeMap::new(),
            default_prompt: None,
            question: None,
            generates: true,
        }
    }

    /// The names that its tensors may have.
    pub(crate) fn tensor_names(&self) -> impl Iterator<Item = String> {
        let names = self.stages.iter().filter_map(Stage::name);
        names.flat_map(|name| [format!("{name}.weight"), format!("{name}.bias")])
    }
}

impl Stage {
    pub(crate) fn dense(name: &str, activation: Activation) -> Self {
        Self::Dense { name: name.into(), activation }
    }

    pub(crate) fn name(&self) -> Option<&str> {
        match self {
            Self::Dense { name, .. } | Self::LayerNorm { name, .. } => Some(name),
            Self::Normalize => None,
        }
    }
}
