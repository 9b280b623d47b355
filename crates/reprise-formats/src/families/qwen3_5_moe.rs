//! Qwen3.5 with routed experts, beside which its MLP is a shared expert.

use super::family::Family;
use super::qwen3_5::{QWEN3_5, from_gguf, from_json};
use crate::hf::config as json;

pub(super) const QWEN3_5_MOE: Family = Family {
    name: "qwen3_5_moe",
    model_types: &["qwen3_5_moe_text", "qwen3_5_moe"],
    gguf_architectures: &["qwen35moe"],
    exported_as: "qwen35moe",
    defaults: r#"{"vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40, "num_attention_heads": 16,
        "head_dim": 256, "num_key_value_heads": 2, "max_position_embeddings": 32768, "partial_rotary_factor": 0.25,
        "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512, "num_experts": 256,
        "num_experts_per_tok": 8}"#,
    from_json: |s| {
        let experts = json::experts(s, "moe_intermediate_size")?;
        from_json(s, "shared_expert_intermediate_size", Some(experts))
    },
    from_gguf: |m| {
        let experts = m.experts("expert_feed_forward_length")?;
        from_gguf(m, "expert_shared_feed_forward_length", Some(experts))
    },
    ..QWEN3_5
};
