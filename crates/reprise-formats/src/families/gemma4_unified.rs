//! The Gemma 4 models that take images and sound without an encoder. Only their defaults differ.

use super::family::Family;
use super::gemma4::GEMMA4;

pub(super) const GEMMA4_UNIFIED: Family = Family {
    model_types: &["gemma4_unified_text", "gemma4_unified"],
    gguf_architectures: &[],
    defaults: r#"{"vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512,
        "max_position_embeddings": 262144, "tie_word_embeddings": true, "sliding_window": 1024, "rope_parameters": {
        "sliding_attention": {"rope_theta": 1e4},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}}"#,
    ..GEMMA4
};
