//! Qwen3-Next: Qwen3.5 with experts, whose DeltaNet stores its projections together, key head by key head.

use serde_json::json;

use super::family::Family;
use super::qwen3_5::{self, QWEN3_5};
use crate::gguf::read::metadata::Metadata;
use crate::hf::config as json;
use crate::settings::Settings;
use crate::tensor_map::TensorMap;
use crate::{Config, Delta, Error, Experts, Mixer};

pub(crate) const NAME: &str = "qwen3_next";

pub(super) const QWEN3_NEXT: Family = Family {
    name: NAME,
    model_types: &[NAME],
    gguf_architectures: &["qwen3next"],
    exported_as: "qwen3next",
    defaults: r#"{"vocab_size": 151936, "hidden_size": 2048, "num_hidden_layers": 48, "num_attention_heads": 16,
        "head_dim": 256, "num_key_value_heads": 2, "max_position_embeddings": 32768, "partial_rotary_factor": 0.25,
        "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512, "num_experts": 512,
        "num_experts_per_tok": 10, "norm_topk_prob": true}"#,
    from_json,
    from_gguf,
    to_gguf: qwen3_5::write_hybrid,
    layer_tensors: |map, layer| qwen3_5::layer_tensors(map, layer, delta),
    ..QWEN3_5
};

fn from_json(s: &Settings) -> Result<Config, Error> {
    s.refuse_unless("decoder_sparse_step", &[json!(1)])?;
    s.refuse_unless("mlp_only_layers", &[json!([])])?;
    let normalise = s.get("norm_topk_prob")? == Some(true);
    let experts = Experts { normalise, ..json::experts(s, "moe_intermediate_size")? };
    qwen3_5::from_json(s, "shared_expert_intermediate_size", Some(experts))
}

/// Unlike Qwen3.5's, its value heads keep transformers' order.
fn from_gguf(m: &Metadata) -> Result<Config, Error> {
    let experts = m.experts("expert_feed_forward_length")?;
    let mut config = qwen3_5::from_gguf(m, "expert_shared_feed_forward_length", Some(experts))?;
    for layer in &mut config.layers {
        if let Mixer::Delta(delta) = &mut layer.mixer {
            delta.is_tiled = false;
        }
    }
    Ok(config)
}

fn delta(map: &mut TensorMap, delta: &Delta) -> Result<(), Error> {
    if map.is_adapter() {
        return Ok(());
    }
    let Delta { key_heads, value_heads, key_dim, value_dim, .. } = *delta;
    let (sharers, names) =
        (value_heads / key_heads, [("delta.qkv", "attn_qkv"), ("delta.z", "attn_gate")]);
    // Only the first GGUF files have them together.
    let together = map.by_format("linear_attn.in_proj_qkvz.weight", "ssm_in.weight");
    if map.is_gguf() && !map.has(together) {
        names.into_iter().try_for_each(|(ours, gguf)| map.weight(ours, gguf, gguf))?;
    } else {
        let sizes = [key_dim, key_dim, sharers * value_dim, sharers * value_dim];
        let parts = map.take(together)?.regrouped(key_heads, &sizes, &[&[0, 1, 2], &[3]])?;
        for (tensor, (ours, gguf)) in parts.into_iter().zip(names) {
            map.put_weight(ours, &format!("{gguf}.weight"), tensor);
        }
    }
    let gates = map.take(map.by_format("linear_attn.in_proj_ba.weight", "ssm_ba.weight"))?;
    map.gguf_stores("ssm_ba.weight", &gates);
    for (tensor, ours) in
        gates.regrouped(key_heads, &[sharers; 2], &[&[0], &[1]])?.into_iter().zip(["b", "a"])
    {
        map.put(&format!("delta.{ours}.weight"), tensor);
    }
    map.weight("delta.out", "linear_attn.out_proj", "ssm_out")?;
    qwen3_5::delta_vectors(map, delta)
}
