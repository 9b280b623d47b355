//! A network's sizes from GGUF metadata.

use serde_json::json;

use super::header::{Array, Header};
use super::text::TOKENS;
use crate::family::Family;
use crate::rope::{Scaling, yarn_magnitude};
use crate::settings::Settings;
use crate::{Config, Error, Rope};

pub(super) fn read(family: &Family, header: &Header) -> Result<Config, Error> {
    let keys = header.metadata.with_prefix(&format!("{}.", family.gguf));
    let token_count = match header.arrays.get(TOKENS) {
        Some(Array::Strings(tokens)) => tokens.len(),
        _ => 0,
    };
    let vocab_size = keys.get("vocab_size")?.unwrap_or(token_count);
    if vocab_size < token_count {
        return Err(keys.expected(
            "vocab_size",
            &format!("at least the {token_count} tokens of its vocabulary"),
        ));
    }
    let hidden_size: usize = keys.require("embedding_length")?;
    let heads = keys.require("attention.head_count")?;
    let head_dim =
        keys.get("attention.key_length")?.or(hidden_size.checked_div(heads)).unwrap_or(0);
    let max_context = keys.require("context_length")?;
    refuse_unsupported(&keys, head_dim, max_context)?;
    Config {
        architecture: family.name.into(),
        vocab_size,
        hidden_size,
        intermediate_size: keys.require("feed_forward_length")?,
        layers: keys.require("block_count")?,
        heads,
        kv_heads: keys.get("attention.head_count_kv")?.unwrap_or(heads),
        head_dim,
        max_context,
        norm_eps: keys.require("attention.layer_norm_rms_epsilon")?,
        rope: rope(&keys.with_prefix("rope."), head_dim, max_context)?,
    }
    .validated(&keys.path)
}

fn refuse_unsupported(keys: &Settings, head_dim: usize, max_context: usize) -> Result<(), Error> {
    let off_at_zero = [
        "expert_count",
        "attention.scale",
        "attention.clamp_kqv",
        "attention.max_alibi_bias",
        "attention.rope_pattern",
        "attn_logit_softcapping",
        "final_logit_softcapping",
        "rope.dimension_sections",
        "rope.scaling.alpha",
        "rope.scaling.yarn_log_multiplier",
    ];
    for key in off_at_zero {
        keys.refuse_unless(key, &[json!(0)])?;
    }
    for key in ["logit_scale", "residual_scale", "embedding_scale"] {
        keys.refuse_unless(key, &[json!(0), json!(1)])?;
    }
    keys.refuse_unless("rope.scaling.yarn_ext_factor", &[json!(1)])?;
    keys.refuse_unless("hidden_activation", &[json!("silu"), json!("swish")])?;
    keys.refuse_unless("attention.causal", &[json!(true)])?;
    keys.refuse_unless("attention.value_length", &[json!(head_dim)])?;
    match keys.get("attention.sliding_window")? {
        Some(window) if (1..max_context).contains(&window) => {
            Err(keys.unsupported("attention.sliding_window"))
        }
        _ => Ok(()),
    }
}

fn rope(keys: &Settings, head_dim: usize, max_context: usize) -> Result<Rope, Error> {
    let mut rope = Rope::new(
        keys.get("freq_base")?.unwrap_or(1e4),
        keys.get("dimension_count")?.unwrap_or(head_dim),
    );
    // Older files give a factor without a type, or `scale_linear`; zero stands for none.
    let factor = keys
        .get("scaling.factor")?
        .or(keys.get("scale_linear")?)
        .filter(|&f| f != 0.0)
        .unwrap_or(1.0);
    rope.scaling = match keys.get("scaling.type")?.unwrap_or("linear") {
        "linear" if factor != 1.0 => Scaling::Linear { factor },
        "linear" | "none" => Scaling::None,
        "yarn" => {
            rope.attention_factor =
                keys.get("scaling.yarn_attn_factor")?.unwrap_or(yarn_magnitude(factor, 1.0));
            Scaling::Yarn {
                factor,
                original_context: keys
                    .get("scaling.original_context_length")?
                    .unwrap_or(max_context as f64),
                beta_fast: keys.get("scaling.yarn_beta_fast")?.unwrap_or(32.0),
                beta_slow: keys.get("scaling.yarn_beta_slow")?.unwrap_or(1.0),
                truncate: keys.get("scaling.yarn_truncate")?.unwrap_or(true),
            }
        }
        _ => return Err(keys.unsupported("scaling.type")),
    };
    rope.attention_factor *= keys.get("scaling.attn_factor")?.unwrap_or(1.0);
    Ok(rope)
}
