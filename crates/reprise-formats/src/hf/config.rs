//! A network's sizes from config.json, in the spellings of transformers 4 and 5.

use serde_json::Value;

use super::rope::RopeKeys;
use crate::settings::Settings;
use crate::{Attention, Config, Error, Experts, Layer, Sigmoid, config};

/// Those of transformers' `LlamaConfig`.
pub(crate) const DEFAULTS: &str = r#"{"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
    "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6}"#;

/// A model with several parts nests its language model under `text_config`, and may leave a few keys outside.
pub(crate) fn of_language_model(outer: &Settings) -> Result<Settings, Error> {
    let Some(mut inner) = outer.object("text_config")? else { return Ok(outer.clone()) };
    for key in ["model_type", "vocab_size", "tie_word_embeddings", "quantization_config"] {
        if let (None, Some(value)) = (inner.value(key), outer.value(key)) {
            inner.values.insert(key.into(), value.clone());
        }
    }
    // The output head belongs to the outer model.
    if outer.get("tie_word_embeddings")? == Some(true) {
        inner.values.insert("tie_word_embeddings".into(), true.into());
    }
    // A copy, in which the keys above count as unread.
    Ok(inner.with_prefix(""))
}

pub(crate) fn layer_count(s: &Settings) -> Result<usize, Error> {
    config::layer_count(s.require("num_hidden_layers")?, &s.path)
}

/// The settings that all families share, around the layers that `layer` makes.
pub(crate) fn config(
    s: &Settings,
    layer: impl Fn(usize) -> Result<Layer, Error>,
) -> Result<Config, Error> {
    Ok(Config {
        vocab_size: s.require("vocab_size")?,
        hidden_size: s.require("hidden_size")?,
        max_context: max_context(s)?,
        norm_eps: s.require("rms_norm_eps")?,
        layers: (0..layer_count(s)?).map(layer).collect::<Result<_, _>>()?,
        logit_cap: None,
        per_layer_size: 0,
        scales: Default::default(),
        post_norm_eps: None,
        streams: None,
        ngrams: None,
        encoder: None,
    })
}

/// Qwen's models for a million tokens attend in the usual way only within their first chunk.
fn max_context(s: &Settings) -> Result<usize, Error> {
    let positions: usize = s.require("max_position_embeddings")?;
    let Some(chunks) = s.object("dual_chunk_attention_config")? else { return Ok(positions) };
    Ok(positions.min(chunks.require("chunk_size")?))
}

/// Equal layers without experts.
pub(crate) fn dense(s: &Settings, attention: &Attention) -> Result<Config, Error> {
    config(s, |_| Ok(Layer::dense(attention.clone(), s.require("intermediate_size")?)))
}

/// As [`dense`], with [`windows`].
pub(crate) fn windowed(
    s: &Settings,
    attention: &Attention,
    default: impl Fn(usize) -> bool,
) -> Result<Config, Error> {
    let windows = windows(s, default)?;
    config(s, |n| {
        Ok(Layer::dense(attention.with_window(windows[n]), s.require("intermediate_size")?))
    })
}

pub(crate) fn attention(s: &Settings) -> Result<Attention, Error> {
    attention_with(s, &RopeKeys::of(s)?)
}

pub(crate) fn attention_with(s: &Settings, rope: &RopeKeys) -> Result<Attention, Error> {
    let heads = s.require("num_attention_heads")?;
    let implied = s.require::<usize>("hidden_size")?.checked_div(heads);
    let head_dim = s.get("head_dim")?.or(implied).unwrap_or(0);
    let kv_heads = s.get("num_key_value_heads")?.unwrap_or(heads);
    Ok(Attention::new(heads, kv_heads, head_dim, rope.rope(head_dim)?))
}

pub(crate) fn experts(s: &Settings, size_key: &str) -> Result<Experts, Error> {
    // transformers takes either name, and the defaults use the second.
    let count = s.get("num_local_experts")?.unwrap_or(s.require("num_experts")?);
    Ok(Experts::new(count, s.require("num_experts_per_tok")?, s.require(size_key)?))
}

/// Experts that are routed by sigmoids, as DeepSeek-V3's.
pub(crate) fn sigmoid_experts(s: &Settings, count_key: &str) -> Result<Experts, Error> {
    s.refuse_unless("scoring_func", &["sigmoid".into()])?;
    let count = s.get("num_local_experts")?.unwrap_or(s.require(count_key)?);
    let sigmoid = Sigmoid {
        groups: s.get("n_group")?.unwrap_or(1),
        used_groups: s.get("topk_group")?.unwrap_or(1),
        scale: s.get("routed_scaling_factor")?.unwrap_or(1.0),
    };
    Ok(Experts {
        normalise: s.get("norm_topk_prob")? == Some(true),
        sigmoid: Some(sigmoid),
        ..Experts::new(
            count,
            s.require("num_experts_per_tok")?,
            s.require("moe_intermediate_size")?,
        )
    })
}

/// What `layer_types`, or another `key`, calls each layer.
pub(crate) fn layer_types<'a>(s: &'a Settings, key: &str) -> Result<Option<Vec<&'a str>>, Error> {
    let count = layer_count(s)?;
    match s.list::<&str>(key)? {
        Some(types) if types.len() != count => {
            Err(s.expected(key, &format!("a list of {count} layers")))
        }
        types => Ok(types),
    }
}

pub(crate) fn unknown_layer_type(s: &Settings, name: &str) -> Error {
    Error::unsupported(&s.path, format!("a layer of the type \"{name}\""))
}

/// Each layer's window. `default` tells which layers have one if `layer_types` does not.
pub(crate) fn windows(
    s: &Settings,
    default: impl Fn(usize) -> bool,
) -> Result<Vec<Option<usize>>, Error> {
    s.accept("sliding_window");
    let window = |slides: bool| slides.then(|| s.require("sliding_window")).transpose();
    layers_of_type(s, "sliding_attention", default)?.into_iter().map(window).collect()
}

/// Whether each layer is of the type `special`; the others must be full attention.
pub(crate) fn layers_of_type(
    s: &Settings,
    special: &str,
    default: impl Fn(usize) -> bool,
) -> Result<Vec<bool>, Error> {
    let count = layer_count(s)?;
    match s.value("layer_types") {
        None => Ok((0..count).map(default).collect()),
        Some(Value::Array(types)) if types.len() == count => {
            // transformers renames the layers that have an indexer.
            let is_indexed = |it| it == "indexed_attention" && !s.is_unread("indexer_budget");
            match types
                .iter()
                .find(|&it| it != special && it != "full_attention" && !is_indexed(it))
            {
                Some(other) => {
                    Err(Error::unsupported(&s.path, format!("{other} in `layer_types`")))
                }
                None => Ok(types.iter().map(|it| it == special).collect()),
            }
        }
        Some(_) => Err(s.expected("layer_types", &format!("a list of {count} layers"))),
    }
}
