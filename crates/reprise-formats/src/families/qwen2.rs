//! Qwen2: Llama, with biases on queries, keys and values.

use super::blocks::{self, AttentionLayout, PLAIN};
use super::family::Family;
use super::llama::LLAMA;
use crate::gguf::read::metadata::Metadata;
use crate::hf::config as json;
use crate::settings::Settings;
use crate::tensor_map::{Bias, TensorMap};
use crate::{Config, Error, Layer};

pub(super) const QWEN2: Family = Family {
    name: "qwen2",
    model_types: &["qwen2"],
    gguf_architectures: &["qwen2"],
    exported_as: "qwen2",
    defaults: r#"{"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
        "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}"#,
    from_json,
    from_gguf,
    layer_tensors: |map, it| {
        layer_tensors(map, it, AttentionLayout { qkv_bias: Bias::Always, ..PLAIN })
    },
    ..LLAMA
};

pub(super) fn window(s: &Settings) -> Result<Option<usize>, Error> {
    let is_used = s.get("use_sliding_window")? == Some(true);
    Ok(s.get("sliding_window")?.filter(|_| is_used))
}

fn from_json(s: &Settings) -> Result<Config, Error> {
    let first = if window(s)?.is_some() { s.require("max_window_layers")? } else { usize::MAX };
    json::windowed(s, &json::attention(s)?, |n| n >= first)
}

fn from_gguf(m: &Metadata) -> Result<Config, Error> {
    let layer = Layer::dense(m.attention()?, m.keys.require("feed_forward_length")?);
    m.config(|_| Ok(layer.clone()))
}

/// Qwen3 and Qwen3-MoE share this, so a layer may have experts.
pub(super) fn layer_tensors(
    map: &mut TensorMap,
    layer: &Layer,
    layout: AttentionLayout,
) -> Result<(), Error> {
    blocks::attention(map, layer, layout)?;
    blocks::mlp_norm(map)?;
    let Some(experts) = &layer.experts else { return blocks::mlp(map, Bias::Never) };
    map.weight("router", "mlp.gate", "ffn_gate_inp")?;
    blocks::experts(map, experts, "mlp.experts")
}
