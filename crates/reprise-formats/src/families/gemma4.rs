//! Gemma 4: wider global heads, shared keys and values, an embedding for each layer, and experts beside the MLP.

use std::collections::BTreeMap;

use serde_json::json;

use super::blocks::{self, AttentionLayout, NORMED, ends_period};
use super::family::Family;
use super::gemma3::{self, with_gelu_and_cap};
use super::llama::LLAMA;
use crate::gguf::read::metadata::Metadata;
use crate::gguf::write::metadata::MetadataWriter;
use crate::hf::config as json;
use crate::hf::rope::RopeKeys;
use crate::settings::Settings;
use crate::tensor_map::TensorMap;
use crate::{Attention, Config, Error, Experts, Graph, Layer, Mixer, Rope};

pub(crate) const GEMMA4: Family = Family {
    name: "gemma4",
    graph: Graph::Gemma4,
    model_types: &["gemma4_text", "gemma4"],
    gguf_architectures: &["gemma4"],
    exported_as: "gemma4",
    defaults: r#"{"vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512,
        "max_position_embeddings": 131072, "tie_word_embeddings": true, "sliding_window": 512,
        "hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262144, "rope_parameters": {
        "sliding_attention": {"rope_theta": 1e4},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}}"#,
    from_json,
    from_gguf,
    to_gguf,
    layer_tensors,
    other_tensors,
    ..LLAMA
};

fn from_json(s: &Settings) -> Result<Config, Error> {
    s.refuse_unless("use_bidirectional_attention", &[json!(false), json!("vision")])?;
    let mut windows = json::windows(s, |n| !ends_period(n, 6))?;
    // transformers makes the last layer global, whatever the config says.
    windows.pop();
    windows.push(None);
    let sources = kv_sources(s, "num_kv_shared_layers", &windows)?;
    let local = RopeKeys::of_layer_type(s, "sliding_attention", "rope_theta")?;
    let global = RopeKeys::of_layer_type(s, "full_attention", "rope_theta")?;
    let overrides = head_overrides(s, &windows)?;
    let experts = experts_from_json(s)?;
    let is_wide = s.get("use_double_wide_mlp")? == Some(true);
    let mut config = json::config(s, |n| {
        let HeadSizes { head_dim, kv_heads } = overrides.get(&n).copied().unwrap_or_default();
        let head_dim = head_dim.unwrap_or(s.require("head_dim")?);
        let kv_heads = kv_heads.unwrap_or(s.require("num_key_value_heads")?);
        let rope = if windows[n].is_some() { &local } else { &global }.rope(head_dim)?;
        let attention = Attention::new(s.require("num_attention_heads")?, kv_heads, head_dim, rope);
        let attention =
            Attention { scale: 1.0, window: windows[n], kv_from: sources[n], ..attention };
        let widening = if is_wide && sources[n].is_some() { 2 } else { 1 };
        let mlp_size = s.require::<usize>("intermediate_size")?.saturating_mul(widening);
        Ok(Layer { experts: experts.clone(), ..Layer::dense(attention, mlp_size) })
    })?;
    config.per_layer_size = s.get("hidden_size_per_layer_input")?.unwrap_or(0);
    if config.per_layer_size > 0 {
        s.refuse_unless("vocab_size_per_layer_input", &[json!(config.vocab_size)])?;
    }
    with_gelu_and_cap(config, s)
}

/// The sizes in which a layer differs from the rest of the config.
#[derive(Clone, Copy, Default)]
struct HeadSizes {
    head_dim: Option<usize>,
    kv_heads: Option<usize>,
}

/// By layer.
type Overrides = BTreeMap<usize, HeadSizes>;

fn head_overrides(s: &Settings, windows: &[Option<usize>]) -> Result<Overrides, Error> {
    if s.value("per_layer_config").is_none() {
        let shares_values = s.get("attention_k_eq_v")? == Some(true);
        let sizes = HeadSizes {
            head_dim: s.get("global_head_dim")?,
            kv_heads: s.get("num_global_key_value_heads")?.filter(|_| shares_values),
        };
        return Ok((0..windows.len())
            .filter(|&n| windows[n].is_none())
            .map(|n| (n, sizes))
            .collect());
    }
    let mut overrides = Overrides::new();
    let Some(all) = s.object("per_layer_config")? else { return Ok(overrides) };
    for key in all.values.keys() {
        let Some(layer) = all.object(key)? else { continue };
        let n = key.parse().map_err(|_| all.unsupported(key))?;
        overrides.insert(
            n,
            HeadSizes {
                head_dim: layer.get("head_dim")?,
                kv_heads: layer.get("num_key_value_heads")?,
            },
        );
        layer.values.keys().try_for_each(|key| layer.refuse_unread(key, &[]))?;
    }
    Ok(overrides)
}

fn experts_from_json(s: &Settings) -> Result<Option<Experts>, Error> {
    s.accept("num_experts");
    if s.get("enable_moe_block")? != Some(true) {
        return Ok(None);
    }
    Ok(Some(Experts::new(
        s.require("num_experts")?,
        s.require("top_k_experts")?,
        s.require("moe_intermediate_size")?,
    )))
}

fn from_gguf(m: &Metadata) -> Result<Config, Error> {
    let (keys, windows) = (&m.keys, m.windows(6)?);
    let sources = kv_sources(keys, "attention.shared_kv_layers", &windows)?;
    let heads = keys.require("attention.head_count")?;
    let kv_heads = keys.per_layer("attention.head_count_kv", m.layers)?;
    let mlp_sizes = keys.per_layer("feed_forward_length", m.layers)?;
    let (global_dim, local_dim) =
        (keys.require("attention.key_length")?, keys.require("attention.key_length_swa")?);
    keys.refuse_unless("attention.value_length", &[json!(global_dim)])?;
    keys.refuse_unless("attention.value_length_swa", &[json!(local_dim)])?;
    let global = m.rope(global_dim)?;
    let local = Rope::new(
        keys.get("rope.freq_base_swa")?.unwrap_or(1e4),
        keys.get("rope.dimension_count_swa")?.unwrap_or(local_dim),
    );
    let has_experts = keys.get::<usize>("expert_count")?.is_some_and(|count| count > 0);
    let experts = has_experts.then(|| m.experts("expert_feed_forward_length")).transpose()?;
    let mut config = m.config(|n| {
        let (head_dim, rope) =
            if windows[n].is_some() { (local_dim, &local) } else { (global_dim, &global) };
        let kv_heads = kv_heads.as_ref().map_or(heads, |all| all[n]);
        let attention = Attention::new(heads, kv_heads, head_dim, rope.clone());
        let attention =
            Attention { scale: 1.0, window: windows[n], kv_from: sources[n], ..attention };
        let mlp_size = mlp_sizes.as_ref().map_or(0, |all| all[n]);
        Ok(Layer { experts: experts.clone(), ..Layer::dense(attention, mlp_size) })
    })?;
    config.per_layer_size = keys.get("embedding_length_per_layer_input")?.unwrap_or(0);
    with_gelu_and_cap(config, keys)
}

fn to_gguf(writer: &mut MetadataWriter) -> Result<(), Error> {
    gemma3::to_gguf(writer)?;
    let (config, local) = (writer.config, writer.attention(true)?);
    let shares = |it: &&Layer| matches!(&it.mixer, Mixer::Attention(it) if it.kv_from.is_some());
    let keys = &mut writer.keys;
    keys.set("attention.shared_kv_layers", config.layers.iter().filter(shares).count());
    keys.set("attention.key_length_swa", local.head_dim);
    keys.set("attention.value_length_swa", local.head_dim);
    keys.set_some("rope.dimension_count_swa", local.rope.as_ref().map(|rope| rope.dims));
    keys.set("embedding_length_per_layer_input", config.per_layer_size);
    Ok(())
}

/// The last layers, as many as `key` says, each read the last earlier layer of their kind that has its own.
fn kv_sources(
    keys: &Settings,
    key: &str,
    windows: &[Option<usize>],
) -> Result<Vec<Option<usize>>, Error> {
    let own = &windows[..windows.len().saturating_sub(keys.get(key)?.unwrap_or(0))];
    let source = |window| {
        let found = own.iter().rposition(|other| other == window);
        found
            .map(Some)
            .ok_or_else(|| keys.expected(key, "few enough to leave a layer of each kind"))
    };
    own.iter().map(|_| Ok(None)).chain(windows[own.len()..].iter().map(source)).collect()
}

fn layer_tensors(map: &mut TensorMap, layer: &Layer) -> Result<(), Error> {
    // Keys may serve as values, but not under a window. Only the missing tensor tells which layers those are.
    let has_window = matches!(&layer.mixer, Mixer::Attention(it) if it.window.is_some());
    let has_values = has_window
        || map.flag("attention_k_eq_v")? == Some(false)
        || map.has(map.by_format("self_attn.v_proj.weight", "attn_v.weight"))
        || map.has("attn_qkv.weight");
    gemma3::layer_tensors(map, layer, AttentionLayout { has_values, ..NORMED })?;
    map.parameter("scale", "layer_scalar", "layer_output_scale.weight")?;
    if map.config.per_layer_size > 0 {
        map.weight("per_layer.gate", "per_layer_input_gate", "inp_gate")?;
        map.weight("per_layer.out", "per_layer_projection", "proj")?;
        map.norm("per_layer.norm", "post_per_layer_input_norm", "post_norm")?;
    }
    let Some(experts) = &layer.experts else { return Ok(()) };
    map.weight("router", "router.proj", "ffn_gate_inp")?;
    map.parameter("router_norm", "router.scale", "ffn_gate_inp.scale")?;
    map.parameter("expert_scale", "router.per_expert_scale", "ffn_down_exps.scale")?;
    map.norm("experts_norm", "pre_feedforward_layernorm_2", "pre_ffw_norm_2")?;
    map.norm("experts_post_norm", "post_feedforward_layernorm_2", "post_ffw_norm_2")?;
    map.norm("dense_post_norm", "post_feedforward_layernorm_1", "post_ffw_norm_1")?;
    blocks::experts(map, experts, "experts")
}

fn other_tensors(map: &mut TensorMap) -> Result<(), Error> {
    if map.config.per_layer_size > 0 {
        map.weight("per_layer.embed", "embed_tokens_per_layer", "per_layer_token_embd")?;
        map.weight("per_layer.projection", "per_layer_model_projection", "per_layer_model_proj")?;
        map.weight("per_layer.norm", "per_layer_projection_norm", "per_layer_proj_norm")?;
    }
    Ok(())
}
