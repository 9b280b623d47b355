//! gpt-oss: attention sinks, a window in every other layer, and experts with biases.

use serde_json::json;

use super::blocks::{self, BIASED, ends_period};
use super::family::Family;
use super::llama::LLAMA;
use crate::gguf::read::metadata::Metadata;
use crate::hf::config as json;
use crate::rope::Scaling;
use crate::settings::Settings;
use crate::tensor_map::{Bias, TensorMap};
use crate::{Clamp, Config, DType, Error, Experts, Graph, Layer, Rope, Tensor};

pub(super) const GPT_OSS: Family = Family {
    name: "gpt_oss",
    graph: Graph::Mixtral,
    native_type: Some(DType::MXFP4),
    model_types: &["gpt_oss"],
    gguf_architectures: &["gpt-oss"],
    exported_as: "gpt-oss",
    defaults: r#"{"vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
        "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "sliding_window": 128,
        "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "attention_bias": true, "num_experts": 128,
        "num_experts_per_tok": 4, "rope_theta": 150000, "rope_parameters": {"rope_type": "yarn", "factor": 32,
        "truncate": false, "original_max_position_embeddings": 4096}}"#,
    from_json,
    // Ollama's first files give YaRN's factor without its name.
    correct_gguf: |m| {
        if m.keys.values.contains_key("rope.scaling.factor") {
            m.keys.fill(r#"{"rope.scaling.type": "yarn"}"#);
        }
    },
    from_gguf,
    to_gguf: |writer| writer.windows(),
    layer_tensors,
    ..LLAMA
};

/// That of the published models. GGUF has no key for it.
const CLAMP: Clamp = Clamp { limit: 7.0, alpha: 1.702 };

fn from_json(s: &Settings) -> Result<Config, Error> {
    if let Some(quantization) = s.object("quantization_config")? {
        quantization.refuse_unless("quant_method", &[json!("mxfp4")])?;
    }
    let clamp = Clamp {
        limit: s.get("swiglu_limit")?.unwrap_or(CLAMP.limit),
        alpha: s.get("swiglu_alpha")?.unwrap_or(CLAMP.alpha),
    };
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
    let experts = Experts { clamp: Some(CLAMP), ..m.experts("expert_feed_forward_length")? };
    let windows = m.windows(2)?;
    m.config(|n| Ok(Layer::sparse(attention.with_window(windows[n]), &experts)))
}

fn layer_tensors(map: &mut TensorMap, layer: &Layer) -> Result<(), Error> {
    blocks::attention(map, layer, BIASED)?;
    map.parameter("attn.sinks", "self_attn.sinks", "attn_sinks.weight")?;
    map.norm("mlp_norm", "post_attention_layernorm", "post_attention_norm")?;
    map.linear("router", "mlp.router", "ffn_gate_inp", Bias::Always)?;
    let Some(experts) = layer.experts.as_ref().filter(|_| !map.is_adapter()) else { return Ok(()) };
    for part in ["weight", "bias"] {
        if map.is_gguf() {
            for ours in ["gate", "up", "down"] {
                blocks::stacked(map, experts, ours, part, &format!("ffn_{ours}_exps.{part}"))?;
            }
            continue;
        }
        let (both, down) = (
            unstack(map, experts, "gate_up_proj", part)?,
            unstack(map, experts, "down_proj", part)?,
        );
        for (e, (both, down)) in both.into_iter().zip(down).enumerate() {
            let [gate, up] = both.alternate(experts.size, 1)?;
            for (ours, tensor) in [("gate", gate), ("up", up), ("down", down)] {
                map.put_expert(e, ours, part, tensor);
            }
        }
    }
    Ok(())
}

/// Each expert's weight or bias from safetensors, outputs first.
fn unstack(
    map: &mut TensorMap,
    experts: &Experts,
    module: &str,
    part: &str,
) -> Result<Vec<Tensor>, Error> {
    let name = format!("mlp.experts.{module}");
    if part == "bias" {
        map.take(&format!("{name}_bias"))?.unstack(experts.count)
    } else if map.has(&name) {
        map.take(&name)?.unstack(experts.count)?.iter().map(Tensor::transposed).collect()
    } else {
        map.take(&format!("{name}_blocks"))?.unstack(experts.count)
    }
}
