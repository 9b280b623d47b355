//! Qwen3: Qwen2, with norms on queries and keys, and biases only if the config asks for them.

use super::blocks::NORMED;
use super::family::Family;
use super::qwen2::{self, QWEN2};

pub(super) const QWEN3: Family = Family {
    name: "qwen3",
    model_types: &["qwen3"],
    gguf_architectures: &["qwen3"],
    exported_as: "qwen3",
    defaults: r#"{"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "head_dim": 128,
        "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}"#,
    layer_tensors: |map, it| qwen2::layer_tensors(map, it, NORMED),
    ..QWEN2
};
