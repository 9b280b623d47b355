//! A network's sizes from config.json, in the spellings of transformers 4 and 5.

use serde_json::{Value, json};

use crate::family::Family;
use crate::rope::{Scaling, yarn_magnitude};
use crate::settings::Settings;
use crate::{Config, Error, Rope};

/// A model with several parts nests its language model under `text_config`, and may leave a few keys outside.
pub(super) fn of_language_model(outer: &Settings) -> Result<Settings, Error> {
    let Some(mut inner) = outer.object("text_config")? else { return Ok(outer.clone()) };
    for key in ["model_type", "vocab_size", "tie_word_embeddings", "quantization_config"] {
        if let (None, Some(value)) = (inner.value(key), outer.value(key)) {
            inner.values.insert(key.into(), value.clone());
        }
    }
    Ok(inner)
}

/// The defaults are those of transformers' `LlamaConfig`: a nested config is saved without them.
pub(super) fn read(family: &Family, settings: &Settings) -> Result<Config, Error> {
    let hidden_size: usize = settings.get("hidden_size")?.unwrap_or(4096);
    let heads = settings.get("num_attention_heads")?.unwrap_or(32);
    let head_dim = settings.get("head_dim")?.or(hidden_size.checked_div(heads)).unwrap_or(0);
    let max_context = settings.get("max_position_embeddings")?.unwrap_or(2048);
    refuse_unsupported(settings, max_context)?;
    Config {
        architecture: family.name.into(),
        vocab_size: settings.get("vocab_size")?.unwrap_or(32000),
        hidden_size,
        intermediate_size: settings.get("intermediate_size")?.unwrap_or(11008),
        layers: settings.get("num_hidden_layers")?.unwrap_or(32),
        heads,
        kv_heads: settings.get("num_key_value_heads")?.unwrap_or(heads),
        head_dim,
        max_context,
        norm_eps: settings.get("rms_norm_eps")?.unwrap_or(1e-6),
        rope: rope(settings, head_dim, max_context as f64)?,
    }
    .validated(&settings.path)
}

fn refuse_unsupported(settings: &Settings, max_context: usize) -> Result<(), Error> {
    for key in ["quantization_config", "compression_config", "quantization"] {
        settings.refuse_unless(key, &[])?;
    }
    for key in ["num_local_experts", "num_experts"] {
        settings.refuse_unless(key, &[json!(0)])?;
    }
    settings.refuse_unless("hidden_act", &[json!("silu"), json!("swish")])?;
    settings.refuse_unless("is_causal", &[json!(true)])?;
    let mut layer_types =
        settings.value("layer_types").and_then(Value::as_array).into_iter().flatten();
    if layer_types.any(|kind| kind != "full_attention") {
        return Err(settings.unsupported("layer_types"));
    }
    let window = settings.get("sliding_window")?.unwrap_or(0);
    if (1..max_context).contains(&window) && settings.get("use_sliding_window")? != Some(false) {
        return Err(settings.unsupported("sliding_window"));
    }
    Ok(())
}

fn rope(settings: &Settings, head_dim: usize, max_context: f64) -> Result<Rope, Error> {
    let Some(keys) = settings.object("rope_scaling")?.or(settings.object("rope_parameters")?)
    else {
        return Ok(Rope::new(settings.get("rope_theta")?.unwrap_or(1e4), head_dim));
    };
    if let Some((layer_type, _)) = keys.values.iter().find(|(_, value)| value.is_object()) {
        return Err(keys.unsupported(layer_type));
    }
    let either = |key| Ok::<_, Error>(keys.get::<f64>(key)?.or(settings.get(key)?));
    let non_zero = |key| Ok::<_, Error>(keys.get::<f64>(key)?.filter(|&value| value != 0.0));
    // For this key alone, transformers prefers the top level.
    let original = "original_max_position_embeddings";
    let original_context = settings.get(original)?.or(keys.get(original)?).unwrap_or(max_context);

    let mut rope = Rope::new(either("rope_theta")?.unwrap_or(1e4), head_dim);
    let kind = if keys.value("rope_type").is_some() { "rope_type" } else { "type" };
    rope.scaling = match keys.get(kind)?.unwrap_or("default") {
        // Unscaled, transformers' Llama rotates the whole head whatever `partial_rotary_factor` says.
        "default" => return Ok(rope),
        "linear" => Scaling::Linear { factor: keys.require("factor")? },
        "llama3" => Scaling::Llama3 {
            factor: keys.require("factor")?,
            original_context,
            low_freq_factor: keys.require("low_freq_factor")?,
            high_freq_factor: keys.require("high_freq_factor")?,
        },
        "yarn" => {
            let factor = keys.get("factor")?.unwrap_or(max_context / original_context);
            let implied = match (non_zero("mscale")?, non_zero("mscale_all_dim")?) {
                (Some(mscale), Some(all)) => {
                    yarn_magnitude(factor, mscale) / yarn_magnitude(factor, all)
                }
                _ => yarn_magnitude(factor, 1.0),
            };
            rope.attention_factor = keys.get("attention_factor")?.unwrap_or(implied);
            Scaling::Yarn {
                factor,
                original_context,
                beta_fast: non_zero("beta_fast")?.unwrap_or(32.0),
                beta_slow: non_zero("beta_slow")?.unwrap_or(1.0),
                truncate: keys.get("truncate")?.unwrap_or(true),
            }
        }
        _ => return Err(keys.unsupported(kind)),
    };
    rope.dims = (head_dim as f64 * either("partial_rotary_factor")?.unwrap_or(1.0)) as usize;
    Ok(rope)
}
