//! Muse Glimmer: gated attention, RoPE only in the layers with windows, and norms on both sides of each block.

use serde_json::json;

use super::blocks::{AttentionLayout, BIASED};
use super::family::Family;
use super::gemma3;
use super::llama::LLAMA;
use crate::gguf::read::metadata::Metadata;
use crate::gguf::write::metadata::MetadataWriter;
use crate::hf::config as json;
use crate::settings::Settings;
use crate::tensor_map::TensorMap;
use crate::{Attention, Config, Error, Graph, Layer, Multipliers, Tensor};

/// GGUF has no key for it.
const POST_NORM_EPS: f32 = 1e-8;

pub(super) const MUSE_GLIMMER: Family = Family {
    name: "muse_glimmer",
    graph: Graph::Hybrid,
    model_types: &["muse_glimmer_text", "muse_glimmer"],
    gguf_architectures: &["muse-glimmer"],
    exported_as: "muse-glimmer",
    defaults: r#"{"vocab_size": 202048, "hidden_size": 6656, "intermediate_size": 19968, "num_hidden_layers": 52,
        "num_key_value_heads": 2, "head_dim": 128, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
        "sliding_window": 2048, "final_logit_softcapping": 20, "qk_scale_factor": 3.87,
        "output_multiplier": 0.19611613513818404}"#,
    from_json,
    from_gguf,
    to_gguf,
    has_rms_norms: false,
    layer_tensors,
    other_tensors,
    adds_one_to_norms: true,
    ..LLAMA
};

fn layer(attention: &Attention, window: Option<usize>, has_rope: bool, mlp_size: usize) -> Layer {
    let rope = attention.rope.clone().filter(|_| has_rope);
    Layer::dense(Attention { rope, ..attention.with_window(window) }, mlp_size)
}

fn with_head(config: Config, keys: &Settings, scale_key: &str) -> Result<Config, Error> {
    Ok(Config {
        logit_cap: keys.get("final_logit_softcapping")?,
        scales: Multipliers { logits: keys.get(scale_key)?, ..Multipliers::default() },
        post_norm_eps: Some(keys.get("post_norm_eps")?.unwrap_or(POST_NORM_EPS)),
        ..config
    })
}

fn from_json(s: &Settings) -> Result<Config, Error> {
    s.refuse_unless("hidden_activation", &[json!("silu")])?;
    let (attention, count) = (json::attention(s)?, json::layer_count(s)?);
    let is_local = |n: usize| !(count - 1 - n).is_multiple_of(4);
    // transformers takes only from these whether a layer has RoPE.
    let (windows, bases) = (json::windows(s, is_local)?, s.list::<f64>("layer_rope_theta")?);
    let has_rope =
        |n: usize| bases.as_ref().and_then(|it| it.get(n)).map_or(is_local(n), |&base| base != 0.0);
    let config = json::config(s, |n| {
        Ok(layer(&attention, windows[n], has_rope(n), s.require("intermediate_size")?))
    })?;
    with_head(config, s, "output_multiplier")
}

fn from_gguf(m: &Metadata) -> Result<Config, Error> {
    let (attention, windows, size) =
        (m.attention()?, m.windows(4)?, m.keys.require("feed_forward_length")?);
    with_head(
        m.config(|n| Ok(layer(&attention, windows[n], windows[n].is_some(), size)))?,
        &m.keys,
        "logit_scale",
    )
}

fn to_gguf(writer: &mut MetadataWriter) -> Result<(), Error> {
    writer.keys.set_some("logit_scale", writer.config.scales.logits);
    writer.windows()
}

fn layer_tensors(map: &mut TensorMap, layer: &Layer) -> Result<(), Error> {
    map.norm("attn_norm", "input_layernorm", "attn_norm")?;
    gemma3::layer_tensors(map, layer, AttentionLayout { is_interleaved: true, ..BIASED })?;
    map.weight("attn.gate", "self_attn.gate_proj", "attn_gate")?;
    // The norms of queries and keys have no weights, so the converter makes them of the queries' factor.
    let head_dim = layer.mixer.attention().map_or(0, |it| it.head_dim);
    for (name, factor) in [("q", map.setting("qk_scale_factor")?), ("k", Some(1.0))] {
        let (ours, gguf) = (format!("attn.{name}_norm"), format!("attn_{name}_norm.weight"));
        match factor.filter(|_| !map.is_gguf() && !map.is_adapter()) {
            Some(factor) => map.put_weight(&ours, &gguf, Tensor::filled(head_dim, factor)?),
            None => map.parameter(&ours, "self_attn.q_norm.weight", &gguf)?,
        }
    }
    Ok(())
}

fn other_tensors(map: &mut TensorMap) -> Result<(), Error> {
    if !map.is_adapter() {
        map.put("embed_norm.weight", Tensor::filled(map.config.hidden_size, 1.0)?);
    }
    // Unlike the layers' norms, this one multiplies by its weight as stored.
    map.parameter("norm", "norm.weight", "output_norm.weight")
}
