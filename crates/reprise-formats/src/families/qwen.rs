//! Qwen2, Qwen3 and Qwen3-MoE.

use std::collections::BTreeSet;

use super::blocks::{self, Heads, NORMED, PLAIN};
use super::llama::LLAMA;
use super::{Family, ends_period};
use crate::gguf::Metadata;
use crate::hf::config as json;
use crate::settings::Settings;
use crate::weights::{Bias, Weights};
use crate::{Config, Error, Experts, Layer};

pub(super) const QWEN2: Family = Family {
    name: "qwen2",
    hf: &["qwen2"],
    gguf: &["qwen2"],
    written_as: "qwen2",
    defaults: r#"{"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
        "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}"#,
    from_json: dense_from_json,
    from_gguf: dense_from_gguf,
    layer: |w, it| layer(w, it, Heads { qkv_bias: Bias::Always, ..PLAIN }),
    ..LLAMA
};

pub(super) const QWEN3: Family = Family {
    name: "qwen3",
    hf: &["qwen3"],
    gguf: &["qwen3"],
    written_as: "qwen3",
    defaults: r#"{"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "head_dim": 128,
        "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}"#,
    layer: |w, it| layer(w, it, NORMED),
    ..QWEN2
};

pub(super) const QWEN3_MOE: Family = Family {
    name: "qwen3_moe",
    hf: &["qwen3_moe"],
    gguf: &["qwen3moe"],
    written_as: "qwen3moe",
    defaults: r#"{"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
        "num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096,
        "moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8}"#,
    from_json: moe_from_json,
    // GGUF does not keep `norm_topk_prob`, which is true in every published model.
    from_gguf: |m| {
        let layer = Layer::sparse(m.attention()?, &m.experts("expert_feed_forward_length")?);
        m.config(|_| Ok(layer.clone()))
    },
    ..QWEN3
};

fn window(s: &Settings) -> Result<Option<usize>, Error> {
    let is_used = s.get("use_sliding_window")? == Some(true);
    Ok(s.get("sliding_window")?.filter(|_| is_used))
}

fn dense_from_json(s: &Settings) -> Result<Config, Error> {
    let first = if window(s)?.is_some() { s.require("max_window_layers")? } else { usize::MAX };
    json::windowed(s, &json::attention(s)?, |n| n >= first)
}

fn dense_from_gguf(m: &Metadata) -> Result<Config, Error> {
    let layer = Layer::dense(m.attention()?, m.keys.require("feed_forward_length")?);
    m.config(|_| Ok(layer.clone()))
}

fn moe_from_json(s: &Settings) -> Result<Config, Error> {
    let attention = json::attention(s)?.with_window(window(s)?);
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

fn layer(w: &mut Weights, layer: &Layer, heads: Heads) -> Result<(), Error> {
    blocks::attention(w, layer, heads)?;
    blocks::mlp_norm(w)?;
    let Some(experts) = &layer.experts else { return blocks::mlp(w, Bias::Never) };
    w.weight("router", "mlp.gate", "ffn_gate_inp")?;
    blocks::experts(w, experts, "mlp.experts")
}
