//! Gemma 3: windows with a RoPE of their own, and norms on both sides of each block.

use serde_json::{Value, json};

use super::blocks::{self, AttentionLayout, NORMED, ends_period};
use super::family::Family;
use super::llama::LLAMA;
use crate::config::inverse_root;
use crate::gguf::read::metadata::Metadata;
use crate::gguf::write::metadata::MetadataWriter;
use crate::hf::config as json;
use crate::hf::rope::RopeKeys;
use crate::settings::Settings;
use crate::tensor_map::{Bias, TensorMap};
use crate::{Attention, Config, Error, Graph, Layer, Rope};

pub(super) const GEMMA3: Family = Family {
    name: "gemma3",
    graph: Graph::Gemma3,
    model_types: &["gemma3_text", "gemma3"],
    gguf_architectures: &["gemma3"],
    exported_as: "gemma3",
    defaults: r#"{"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
        "tie_word_embeddings": true, "query_pre_attn_scalar": 256, "sliding_window": 4096, "rope_theta": 1e6,
        "rope_local_base_freq": 1e4}"#,
    from_json,
    correct_gguf,
    from_gguf,
    to_gguf,
    layer_tensors: |map, it| layer_tensors(map, it, NORMED),
    adds_one_to_norms: true,
    ..LLAMA
};

pub(super) fn from_json(s: &Settings) -> Result<Config, Error> {
    let mut global = RopeKeys::of_layer_type(s, "full_attention", "rope_theta")?;
    // Some configs repeat all of `rope_parameters` under its older name.
    let is_repeat = s.value("rope_scaling") == s.value("rope_parameters");
    if let Some(scaling) = s.object("rope_scaling")?.filter(|_| !is_repeat) {
        global.keys.values.extend(scaling.values);
    }
    let local = RopeKeys::of_layer_type(s, "sliding_attention", "rope_local_base_freq")?;
    let (global, local) = (json::attention_with(s, &global)?, json::attention_with(s, &local)?);
    let scale = inverse_root(s.require("query_pre_attn_scalar")?);
    let period = s.get("sliding_window_pattern")?.unwrap_or(6);
    let windows = json::windows(s, |n| !ends_period(n, period))?;
    let config = json::config(s, |n| {
        let attention = if windows[n].is_some() { &local } else { &global };
        Ok(Layer::dense(
            Attention { scale, ..attention.with_window(windows[n]) },
            s.require("intermediate_size")?,
        ))
    })?;
    with_gelu_and_cap(config, s)
}

/// Ollama's files leave out settings that its own engine supplied. The published models are known by their depth.
fn correct_gguf(Metadata { keys, layers, .. }: &mut Metadata) {
    let has = |key: &str| keys.values.contains_key(key);
    let is_ollamas = has("rope.local.freq_base")
        || has("vision.block_count")
        || !has("attention.layer_norm_rms_epsilon");
    let cap = keys.values.get("final_logit_softcapping").and_then(Value::as_f64);
    match layers {
        // The 1B model was given Gemma 2's cap.
        26 if is_ollamas && cap == Some(30.0) => {
            keys.values.remove("final_logit_softcapping");
        }
        34 | 48 | 62 if is_ollamas => keys.fill(r#"{"rope.scaling.factor": 8}"#),
        _ => {}
    }
    keys.fill(r#"{"attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 1e6}"#);
}

pub(super) fn from_gguf(m: &Metadata) -> Result<Config, Error> {
    let mut global = m.attention()?;
    // GGUF does not keep the scale. Only the 27B model's, with its 62 layers, is not the usual one.
    if m.layers == 62 {
        global.scale =
            inverse_root(m.keys.require::<f64>("embedding_length")? / global.heads as f64);
    }
    let rope = Rope::new(m.keys.get("rope.freq_base_swa")?.unwrap_or(1e4), global.head_dim);
    let (local, windows) = (Attention { rope: Some(rope), ..global.clone() }, m.windows(6)?);
    let config = m.config(|n| {
        let attention = if windows[n].is_some() { &local } else { &global };
        Ok(Layer::dense(attention.with_window(windows[n]), m.keys.require("feed_forward_length")?))
    })?;
    with_gelu_and_cap(config, &m.keys)
}

pub(super) fn to_gguf(writer: &mut MetadataWriter) -> Result<(), Error> {
    let local = writer.attention(true)?.rope.as_ref();
    writer.keys.set_some("rope.freq_base_swa", local.map(|rope| rope.base as f32));
    writer.windows()
}

/// Both formats spell these alike.
pub(super) fn with_gelu_and_cap(config: Config, keys: &Settings) -> Result<Config, Error> {
    for key in ["hidden_activation", "hidden_act"] {
        keys.refuse_unless(key, &[json!("gelu_pytorch_tanh")])?;
    }
    Ok(Config {
        logit_cap: keys.get("final_logit_softcapping")?.filter(|&cap| cap != 0.0),
        ..config
    })
}

pub(super) fn layer_tensors(
    map: &mut TensorMap,
    layer: &Layer,
    layout: AttentionLayout,
) -> Result<(), Error> {
    blocks::attention(map, layer, layout)?;
    map.norm("attn_post_norm", "post_attention_layernorm", "post_attention_norm")?;
    map.norm("mlp_norm", "pre_feedforward_layernorm", "ffn_norm")?;
    blocks::mlp(map, Bias::Never)?;
    map.norm("mlp_post_norm", "post_feedforward_layernorm", "post_ffw_norm")
}
