//! Qwen3-MoE: Qwen3 with routed experts.

use std::collections::BTreeSet;

use super::blocks::ends_period;
use super::family::Family;
use super::qwen2;
use super::qwen3::QWEN3;
use crate::hf::config as json;
use crate::settings::Settings;
use crate::{Config, Error, Experts, Graph, Layer};

pub(super) const QWEN3_MOE: Family = Family {
    name: "qwen3_moe",
    graph: Graph::Mixtral,
    model_types: &["qwen3_moe"],
    gguf_architectures: &["qwen3moe"],
    exported_as: "qwen3moe",
    defaults: r#"{"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
        "num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096,
        "moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8}"#,
    from_json,
    // GGUF does not keep `norm_topk_prob`, which is true in every published model.
    from_gguf: |m| {
        let layer = Layer::sparse(m.attention()?, &m.experts("expert_feed_forward_length")?);
        m.config(|_| Ok(layer.clone()))
    },
    ..QWEN3
};

fn from_json(s: &Settings) -> Result<Config, Error> {
    let attention = json::attention(s)?.with_window(qwen2::window(s)?);
    let normalise = s.get("norm_topk_prob")? == Some(true);
    let experts = Experts { normalise, ..json::experts(s, "moe_intermediate_size")? };
    let step = s.get("decoder_sparse_step")?.unwrap_or(1);
    let dense =
        BTreeSet::<usize>::from_iter(s.list::<usize>("mlp_only_layers")?.unwrap_or_default());
    json::config(s, |n| {
        Ok(if experts.count > 0 && ends_period(n, step) && !dense.contains(&n) {
            Layer::sparse(attention.clone(), &experts)
        } else {
            Layer::dense(attention.clone(), s.require("intermediate_size")?)
        })
    })
}
