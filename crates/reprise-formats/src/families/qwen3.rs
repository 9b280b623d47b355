//! Qwen3: Qwen2, with norms on queries and keys, and biases only if the config asks for them.

use std::path::Path;

use super::blocks::NORMED;
use super::classifier::{Classifier, LOGITS, Part};
use super::family::Family;
use super::qwen2::{self, QWEN2};
use crate::{Activation, Pooling, Stage};

pub(crate) const EMBEDDER: &str = "qwen3-embedding";
pub(crate) const RERANKER: &str = "qwen3-reranker";
/// The token that Qwen3-Embedding pools. Its first files name that of a chat's turn instead.
pub(crate) const END_OF_TEXT: &str = "<|endoftext|>";

/// What Qwen3-Reranker was trained to be asked, to answer, and to do if it is given no instruction.
pub(crate) const QUESTION: &str = "<|im_start|>system\nJudge whether the Document meets the requirements based on \
    the Query and the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n\
    <|im_start|>user\n<Instruct>: {instruction}\n<Query>: {query}\n<Document>: {document}<|im_end|>\n\
    <|im_start|>assistant\n<think>\n\n</think>\n\n";
pub(crate) const ANSWERS: [&str; 2] = ["yes", "no"];
pub(crate) const INSTRUCTION: &str =
    "Given a web search query, retrieve relevant passages that answer the query";

pub(crate) const QWEN3: Family = Family {
    name: "qwen3",
    model_types: &["qwen3"],
    gguf_architectures: &["qwen3"],
    exported_as: "qwen3",
    defaults: r#"{"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "head_dim": 128,
        "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}"#,
    layer_tensors: |map, it| qwen2::layer_tensors(map, it, NORMED),
    classifier: Some(|_| {
        let stage = Stage::dense(LOGITS, Activation::Identity);
        let parts = vec![Part { stage, module: "score", needs_bias: false }];
        Ok(Classifier { pooling: Pooling::Last, parts })
    }),
    ..QWEN2
};

pub(crate) fn usual_question() -> String {
    QUESTION.replace("{instruction}", INSTRUCTION)
}

/// Only its `name` tells some files of [`EMBEDDER`] and [`RERANKER`] from a chat model's.
pub(crate) fn is_named(family: &Family, path: &Path, name: &str) -> bool {
    family.name == QWEN3.name && path.to_string_lossy().to_lowercase().contains(name)
}
