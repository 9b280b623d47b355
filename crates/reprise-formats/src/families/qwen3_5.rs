//! Qwen3.5: Gated DeltaNet, and gated attention in every few layers. Its form with experts shares these functions.

use serde_json::json;

use super::blocks::{self, AttentionLayout, NORMED, ends_period};
use super::family::Family;
use super::llama::LLAMA;
use super::qwen3_vl;
use crate::gguf::read::metadata::Metadata;
use crate::gguf::write::metadata::MetadataWriter;
use crate::hf::config as json;
use crate::hf::rope::RopeKeys;
use crate::settings::Settings;
use crate::tensor_map::layout::Permutation;
use crate::tensor_map::{Bias, TensorMap};
use crate::{Attention, Config, Delta, Error, Experts, Graph, Layer, Mixer};

pub(super) const QWEN3_5: Family = Family {
    name: "qwen3_5",
    graph: Graph::Qwen3_5,
    model_types: &["qwen3_5_text", "qwen3_5"],
    gguf_architectures: &["qwen35"],
    exported_as: "qwen35",
    defaults: r#"{"vocab_size": 248320, "intermediate_size": 12288, "num_attention_heads": 16, "head_dim": 256,
        "num_key_value_heads": 4, "max_position_embeddings": 32768, "partial_rotary_factor": 0.25}"#,
    from_json: |s| from_json(s, "intermediate_size", None),
    from_gguf: |m| from_gguf(m, "feed_forward_length", None),
    to_gguf: |writer| write_hybrid(writer).and_then(|()| qwen3_vl::write_sections(writer)),
    layer_tensors: |map, layer| layer_tensors(map, layer, delta),
    adds_one_to_norms: true,
    ..LLAMA
};

pub(super) fn from_json(
    s: &Settings,
    mlp_key: &str,
    experts: Option<Experts>,
) -> Result<Config, Error> {
    s.refuse_unless("output_gate_type", &[json!("silu"), json!("swish")])?;
    with_any_gate(s, mlp_key, experts)
}

/// The same, whatever gates the output of DeltaNet.
pub(super) fn with_any_gate(
    s: &Settings,
    mlp_key: &str,
    experts: Option<Experts>,
) -> Result<Config, Error> {
    s.refuse_unless("attn_output_gate", &[json!(true)])?;
    let attention = json::attention_with(s, &RopeKeys { is_partial: true, ..RopeKeys::of(s)? })?;
    let delta = delta_from_json(s)?;
    let period = s.get("full_attention_interval")?.unwrap_or(4);
    let is_delta = json::layers_of_type(s, "linear_attention", |n| !ends_period(n, period))?;
    let mlp_size = s.require(mlp_key)?;
    json::config(s, |n| {
        Ok(Layer {
            mixer: mixer(is_delta[n], &delta, &attention),
            mlp_size,
            experts: experts.clone(),
        })
    })
}

fn delta_from_json(s: &Settings) -> Result<Delta, Error> {
    Ok(Delta {
        key_heads: s.get("linear_num_key_heads")?.unwrap_or(16),
        value_heads: s.get("linear_num_value_heads")?.unwrap_or(32),
        key_dim: s.get("linear_key_head_dim")?.unwrap_or(128),
        value_dim: s.get("linear_value_head_dim")?.unwrap_or(128),
        taps: s.get("linear_conv_kernel_dim")?.unwrap_or(4),
        is_tiled: false,
        has_sigmoid_gate: s.get("output_gate_type")? == Some("sigmoid"),
    })
}

pub(super) fn from_gguf(
    m: &Metadata,
    mlp_key: &str,
    experts: Option<Experts>,
) -> Result<Config, Error> {
    // The sections share frequencies out among an image's axes. Text has one position for all of them.
    m.keys.accept(qwen3_vl::SECTIONS);
    let attention = m.attention()?;
    let (key_heads, value_heads) =
        (m.keys.require("ssm.group_count")?, m.keys.require("ssm.time_step_rank")?);
    let delta = Delta {
        key_heads,
        value_heads,
        key_dim: m.keys.require("ssm.state_size")?,
        value_dim: m.keys.require::<usize>("ssm.inner_size")?.checked_div(value_heads).unwrap_or(0),
        taps: m.keys.require("ssm.conv_kernel")?,
        is_tiled: key_heads != value_heads,
        has_sigmoid_gate: false,
    };
    let period = m.keys.get("full_attention_interval")?.unwrap_or(4);
    let marks = m.keys.per_layer("attention.recurrent_layers", m.layers)?;
    let mlp_size = m.keys.require(mlp_key)?;
    m.config(|n| {
        let is_delta = marks.as_ref().map_or(!ends_period(n, period), |marks| marks[n] != 0);
        Ok(Layer { mixer: mixer(is_delta, &delta, &attention), mlp_size, experts: experts.clone() })
    })
}

pub(super) fn write_hybrid(writer: &mut MetadataWriter) -> Result<(), Error> {
    let layers = &writer.config.layers;
    writer.per_layer_flags("attention.recurrent_layers", |attention| attention.is_none());
    let keys = &mut writer.keys;
    // Older versions of llama.cpp read this in place of `attention.recurrent_layers`.
    let deltas = layers.iter().take_while(|layer| matches!(layer.mixer, Mixer::Delta(_)));
    keys.set("full_attention_interval", deltas.count() + 1);
    if layers[0].experts.is_some() {
        keys.set("expert_shared_feed_forward_length", layers[0].mlp_size);
    }
    let delta = delta_from_json(writer.settings)?;
    keys.set("ssm.group_count", delta.key_heads);
    keys.set("ssm.time_step_rank", delta.value_heads);
    keys.set("ssm.state_size", delta.key_dim);
    keys.set("ssm.inner_size", delta.value_heads.saturating_mul(delta.value_dim));
    keys.set("ssm.conv_kernel", delta.taps);
    Ok(())
}

fn mixer(is_delta: bool, delta: &Delta, attention: &Attention) -> Mixer {
    if is_delta { Mixer::Delta(delta.clone()) } else { Mixer::Attention(attention.clone()) }
}

pub(super) fn layer_tensors(
    map: &mut TensorMap,
    layer: &Layer,
    delta: fn(&mut TensorMap, &Delta) -> Result<(), Error>,
) -> Result<(), Error> {
    map.norm("mlp_norm", "post_attention_layernorm", "post_attention_norm")?;
    without_norms(map, layer, delta)
}

pub(super) fn without_norms(
    map: &mut TensorMap,
    layer: &Layer,
    delta: fn(&mut TensorMap, &Delta) -> Result<(), Error>,
) -> Result<(), Error> {
    match &layer.mixer {
        Mixer::Delta(it) => delta(map, it)?,
        _ => blocks::attention(map, layer, AttentionLayout { has_gate: true, ..NORMED })?,
    }
    let Some(experts) = &layer.experts else { return blocks::mlp(map, Bias::Never) };
    map.weight("router", "mlp.gate", "ffn_gate_inp")?;
    blocks::experts(map, experts, "mlp.experts")?;
    if layer.mlp_size > 0 {
        blocks::shared_expert(map, "mlp.shared_expert", &["gate", "up", "down"], Bias::Never)?;
        if map.is_adapter() {
            return map.weight("mlp.share", "mlp.shared_expert_gate", "ffn_gate_inp_shexp");
        }
        let share =
            map.take(map.by_format("mlp.shared_expert_gate.weight", "ffn_gate_inp_shexp.weight"))?;
        map.put_weight(
            "mlp.share",
            "ffn_gate_inp_shexp.weight",
            share.reshaped(&[1, map.config.hidden_size])?,
        );
    }
    Ok(())
}

pub(super) fn delta(map: &mut TensorMap, delta: &Delta) -> Result<(), Error> {
    let (heads, values) = (delta.value_heads, delta.value_heads * delta.value_dim);
    let channels = 2 * delta.key_heads * delta.key_dim + values;
    // Newer GGUF files merge these in pairs.
    let pairs = [
        ("attn_qkv_gate.weight", [("qkv", "attn_qkv"), ("z", "attn_gate")], [channels, values]),
        ("ssm_beta_alpha.weight", [("b", "ssm_beta"), ("a", "ssm_alpha")], [heads, heads]),
    ];
    for (merged, names, sizes) in pairs {
        if map.has(merged) {
            for (tensor, (ours, _)) in map.take(merged)?.split(&sizes)?.into_iter().zip(names) {
                map.put(&format!("delta.{ours}.weight"), tensor);
            }
        } else {
            for (ours, gguf) in names {
                map.weight(&format!("delta.{ours}"), &format!("linear_attn.in_proj_{ours}"), gguf)?;
            }
        }
    }
    map.weight("delta.out", "linear_attn.out_proj", "ssm_out")?;
    if map.is_adapter() {
        return Ok(());
    }
    delta_vectors(map, delta)?;
    for (_, gguf, permutation) in tilings(delta) {
        map.gguf_permutes(gguf, permutation);
    }
    Ok(())
}

/// All of DeltaNet's tensors but its projections.
pub(super) fn delta_vectors(map: &mut TensorMap, delta: &Delta) -> Result<(), Error> {
    let heads = delta.value_heads;
    let channels = 2 * delta.key_heads * delta.key_dim + heads * delta.value_dim;
    let conv = map.take(map.by_format("linear_attn.conv1d.weight", "ssm_conv1d.weight"))?;
    map.put_weight("delta.conv", "ssm_conv1d.weight", conv.reshaped(&[channels, delta.taps])?);
    let decay = if map.is_gguf() {
        map.take("ssm_a")?
    } else {
        map.take("linear_attn.A_log")?.mapped(heads, |log| -libm::expf(log))?
    };
    map.put_weight("delta.decay", "ssm_a", decay);
    map.parameter("delta.step", "linear_attn.dt_bias", "ssm_dt.bias")?;
    // Unlike the family's other norms, this one multiplies by its weight as stored.
    map.weight("delta.norm", "linear_attn.norm", "ssm_norm")
}

/// transformers keeps the value heads of a key head together, and GGUF has the first of each, then the second.
/// This gives each tensor that it affects, by our name and GGUF's, with GGUF's order.
pub(crate) fn tilings(delta: &Delta) -> [(&'static str, &'static str, Permutation); 8] {
    let Delta { key_heads, value_heads, key_dim, value_dim, .. } = *delta;
    let keys = 2 * key_heads * key_dim;
    // How many items come before the heads, and how many each head has.
    let tensors = [
        ("delta.qkv", "attn_qkv.weight", keys, value_dim),
        ("delta.conv", "ssm_conv1d.weight", keys, value_dim),
        ("delta.z", "attn_gate.weight", 0, value_dim),
        ("delta.out", "ssm_out.weight", 0, value_dim),
        ("delta.a", "ssm_alpha.weight", 0, 1),
        ("delta.b", "ssm_beta.weight", 0, 1),
        ("delta.decay", "ssm_a", 0, 1),
        ("delta.step", "ssm_dt.bias", 0, 1),
    ];
    tensors.map(|(ours, name, before, size)| {
        let source = Box::new(move |item: usize| {
            let Some(at) = item.checked_sub(before) else { return item };
            let head = at / size % key_heads * (value_heads / key_heads) + at / size / key_heads;
            before + head * size + at % size
        });
        let (len, is_of_columns) = (before + value_heads * size, name == "ssm_out.weight");
        (ours, name, Permutation { len, is_of_columns, source })
    })
}
