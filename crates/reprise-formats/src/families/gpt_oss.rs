//! gpt-oss: attention sinks, a window in every other layer, and experts with biases.

use serde_json::json;

use super::blocks::{self, BIASED};
use super::llama::LLAMA;
use super::{Family, ends_period};
use crate::gguf::Metadata;
use crate::hf::config as json;
use crate::rope::Scaling;
use crate::settings::Settings;
use crate::weights::{Bias, Weights};
use crate::{Config, Error, Experts, Layer, Rope, Tensor};

pub(super) const GPT_OSS: Family = Family {
    name: "gpt_oss",
    hf: &["gpt_oss"],
    gguf: &["gpt-oss"],
    written_as: "gpt-oss",
    defaults: r#"{"vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
        "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "sliding_window": 128,
        "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "attention_bias": true, "num_experts": 128,
        "num_experts_per_tok": 4, "rope_theta": 150000, "rope_parameters": {"rope_type": "yarn", "factor": 32,
        "truncate": false, "original_max_position_embeddings": 4096}}"#,
    from_json,
    from_gguf,
    to_gguf: |network| network.windows(),
    layer,
    ..LLAMA
};

const LIMIT: f32 = 7.0;
const ALPHA: f32 = 1.702;

fn from_json(s: &Settings) -> Result<Config, Error> {
    if let Some(quantization) = s.object("quantization_config")? {
        quantization.refuse_unless("quant_method", &[json!("mxfp4")])?;
    }
    let clamp = (s.get("swiglu_limit")?.unwrap_or(LIMIT), s.get("swiglu_alpha")?.unwrap_or(ALPHA));
    let experts = Experts { clamp: Some(clamp), ..json::experts(s, "intermediate_size")? };
    let (attention, windows) = (json::attention(s)?, json::windows(s, |n| !ends_period(n, 2))?);
    json::config(s, |n| Ok(Layer::sparse(attention.with_window(windows[n]), &experts)))
}

fn from_gguf(m: &Metadata) -> Result<Config, Error> {
    let mut attention = m.attention()?;
    // The published files are older than this key, and their config.json says false.
    if let Some(Rope { scaling: Scaling::Yarn { truncate, .. }, .. }) = &mut attention.rope {
        *truncate = m.keys.get("rope.scaling.yarn_truncate")?.unwrap_or(false);
    }
    let experts =
        Experts { clamp: Some((LIMIT, ALPHA)), ..m.experts("expert_feed_forward_length")? };
    let windows = m.windows(2)?;
    m.config(|n| Ok(Layer::sparse(attention.with_window(windows[n]), &experts)))
}

fn layer(w: &mut Weights, layer: &Layer) -> Result<(), Error> {
    blocks::attention(w, layer, BIASED)?;
    w.parameter("attn.sinks", "self_attn.sinks", "attn_sinks.weight")?;
    w.norm("mlp_norm", "post_attention_layernorm", "post_attention_norm")?;
    w.linear("router", "mlp.router", "ffn_gate_inp", Bias::Always)?;
    let Some(experts) = &layer.experts else { return Ok(()) };
    for part in ["weight", "bias"] {
        if w.is_gguf() {
            for ours in ["gate", "up", "down"] {
                blocks::stacked(w, experts, ours, part, &format!("ffn_{ours}_exps.{part}"))?;
            }
            continue;
        }
        let (both, down) =
            (unstack(w, experts, "gate_up_proj", part)?, unstack(w, experts, "down_proj", part)?);
        for (e, (both, down)) in both.into_iter().zip(down).enumerate() {
            let [gate, up] = both.alternate(experts.size, 1)?;
            for (ours, tensor) in [("gate", gate), ("up", up), ("down", down)] {
                w.put_expert(e, ours, part, tensor);
            }
        }
    }
    Ok(())
}

/// Each expert's weight or bias from safetensors, outputs first.
fn unstack(
    w: &mut Weights,
    experts: &Experts,
    module: &str,
    part: &str,
) -> Result<Vec<Tensor>, Error> {
    let name = format!("mlp.experts.{module}");
    if part == "bias" {
        w.take(&format!("{name}_bias"))?.unstack(experts.count)
    } else if w.has(&name) {
        w.take(&name)?.unstack(experts.count)?.iter().map(Tensor::transposed).collect()
    } else {
        w.take(&format!("{name}_blocks"))?.unstack(experts.count)
    }
}
