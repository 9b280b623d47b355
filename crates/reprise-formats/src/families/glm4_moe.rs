//! GLM-4.5 to 4.7: attention with RoPE on half of each head, and experts that are routed by sigmoids beside a shared one.
//! DeepSeek-V3 has the same experts.

use serde_json::json;

use super::blocks::{self, AttentionLayout, PLAIN};
use super::family::Family;
use super::llama::LLAMA;
use crate::gguf::read::metadata::Metadata;
use crate::gguf::write::metadata::MetadataWriter;
use crate::hf::config as json;
use crate::hf::rope::RopeKeys;
use crate::settings::Settings;
use crate::tensor_map::{Bias, TensorMap};
use crate::{Attention, Config, Error, Experts, Graph, Layer};

pub(super) const GLM4_MOE: Family = Family {
    name: "glm4_moe",
    graph: Graph::Hybrid,
    model_types: &["glm4_moe"],
    gguf_architectures: &["glm4moe"],
    exported_as: "glm4moe",
    defaults: r#"{"vocab_size": 151552, "intermediate_size": 10944, "num_hidden_layers": 46, "num_attention_heads": 96,
        "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5,
        "n_routed_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 1408, "n_shared_experts": 1,
        "first_k_dense_replace": 1, "norm_topk_prob": true}"#,
    from_json: |s| {
        from_json(s, &json::attention_with(s, &RopeKeys { is_partial: true, ..RopeKeys::of(s)? })?)
    },
    from_gguf: |m| from_gguf(m, &m.attention()?),
    to_gguf,
    layer_tensors: |map, layer| {
        let has_norms = map.flag("use_qk_norm")?.unwrap_or(map.has("attn_q_norm.weight"));
        blocks::attention(
            map,
            layer,
            AttentionLayout { qkv_bias: Bias::If("attention_bias"), has_norms, ..PLAIN },
        )?;
        map.norm("mlp_norm", "post_attention_layernorm", "post_attention_norm")?;
        feed_forward(map, layer)
    },
    ..LLAMA
};

/// Several shared experts are one MLP of their joint size.
fn sparse(attention: &Attention, experts: &Experts, shared: usize) -> Layer {
    Layer {
        mlp_size: experts.size.saturating_mul(shared),
        ..Layer::sparse(attention.clone(), experts)
    }
}

pub(super) fn from_json(s: &Settings, attention: &Attention) -> Result<Config, Error> {
    s.refuse_unless("moe_layer_freq", &[json!(1)])?;
    let sparse = sparse(
        attention,
        &json::sigmoid_experts(s, "n_routed_experts")?,
        s.require("n_shared_experts")?,
    );
    let (types, dense) =
        (json::layer_types(s, "mlp_layer_types")?, s.require("first_k_dense_replace")?);
    json::config(s, |n| match types.as_ref().map_or(n >= dense, |types| types[n] == "sparse") {
        true => Ok(sparse.clone()),
        false => Ok(Layer::dense(attention.clone(), s.require("intermediate_size")?)),
    })
}

pub(super) fn from_gguf(m: &Metadata, attention: &Attention) -> Result<Config, Error> {
    let sparse = sparse(
        attention,
        &m.sigmoid_experts(false)?,
        m.keys.get("expert_shared_count")?.unwrap_or(0),
    );
    let dense = m.keys.get("leading_dense_block_count")?.unwrap_or(0);
    m.config(|n| match n >= dense {
        true => Ok(sparse.clone()),
        false => Ok(Layer::dense(attention.clone(), m.keys.require("feed_forward_length")?)),
    })
}

pub(super) fn to_gguf(writer: &mut MetadataWriter) -> Result<(), Error> {
    writer.sigmoid_routing();
    writer.keys.set("expert_shared_count", writer.settings.require::<usize>("n_shared_experts")?);
    writer.leading_dense_layers()
}

pub(super) fn feed_forward(map: &mut TensorMap, layer: &Layer) -> Result<(), Error> {
    let Some(experts) = &layer.experts else { return blocks::mlp(map, Bias::Never) };
    blocks::biased_router(map, "mlp.gate")?;
    if layer.mlp_size > 0 {
        blocks::shared_expert(map, "mlp.shared_experts", &["gate", "up", "down"], Bias::Never)?;
    }
    blocks::experts(map, experts, "mlp.experts")
}
