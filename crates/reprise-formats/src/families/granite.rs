//! Granite: Llama with four multipliers. Its larger forms add experts, a shared MLP, and Mamba2 in most layers.

use super::blocks::{self, AttentionLayout, BIASED};
use super::family::Family;
use super::llama::LLAMA;
use super::mamba;
use crate::gguf::read::metadata::Metadata;
use crate::gguf::write::metadata::MetadataWriter;
use crate::hf::config as json;
use crate::settings::Settings;
use crate::tensor_map::{Bias, TensorMap};
use crate::{Attention, Config, Error, Experts, Graph, Layer, Mamba, Mixer, Multipliers};

/// In these files it says whether attention has RoPE.
const HAS_ROPE: &str = "rope.scaling.finetuned";

pub(super) const GRANITE: Family = Family {
    name: "granite",
    graph: Graph::Hybrid,
    model_types: &["granite"],
    gguf_architectures: &["granite", "granitemoe", "granitehybrid"],
    exported_as: "granite",
    from_json: |s| from_json(s, s.require("intermediate_size")?, None),
    from_gguf,
    to_gguf,
    layer_tensors,
    ..LLAMA
};

pub(super) const GRANITE_MOE: Family = Family {
    model_types: &["granitemoe", "granitemoeshared"],
    exported_as: "granitemoe",
    defaults: r#"{"num_experts": 8, "num_experts_per_tok": 2, "shared_intermediate_size": 0}"#,
    from_json: with_shared_mlp,
    ..GRANITE
};

pub(super) const GRANITE_HYBRID: Family = Family {
    model_types: &["granitemoehybrid"],
    exported_as: "granitehybrid",
    defaults: r#"{"num_experts": 8, "num_experts_per_tok": 2, "shared_intermediate_size": 1024, "mamba_n_heads": 128,
        "mamba_n_groups": 1, "mamba_d_state": 256, "mamba_d_conv": 4, "mamba_expand": 2}"#,
    from_json: hybrid_from_json,
    ..GRANITE
};

/// `names` are those of the factors for embeddings and for branches, and of the logits' divisor.
fn multipliers(keys: &Settings, names: [&str; 3]) -> Result<Multipliers, Error> {
    let [embedding, branches, logits] =
        names.map(|name| keys.get::<f32>(name).map(|it| it.filter(|&it| it != 1.0)));
    Ok(Multipliers { embedding: embedding?, branches: branches?, logits: logits?.map(f32::recip) })
}

fn from_json(s: &Settings, mlp_size: usize, experts: Option<Experts>) -> Result<Config, Error> {
    let attention =
        Attention { scale: s.get("attention_multiplier")?.unwrap_or(1.0), ..json::attention(s)? };
    let layer = Layer { experts, ..Layer::dense(attention, mlp_size) };
    let scales = multipliers(s, ["embedding_multiplier", "residual_multiplier", "logits_scaling"])?;
    Ok(Config { scales, ..json::config(s, |_| Ok(layer.clone()))? })
}

fn with_shared_mlp(s: &Settings) -> Result<Config, Error> {
    let experts = Some(json::experts(s, "intermediate_size")?).filter(|it| it.count > 0);
    from_json(s, s.require("shared_intermediate_size")?, experts)
}

fn hybrid_from_json(s: &Settings) -> Result<Config, Error> {
    mamba::refuse_step_limit(s)?;
    let (mut config, heads) = (with_shared_mlp(s)?, s.require("mamba_n_heads")?);
    let width = config.hidden_size.saturating_mul(s.require("mamba_expand")?);
    let mamba = Mamba {
        heads,
        head_dim: width.checked_div(heads).unwrap_or(0),
        groups: s.require("mamba_n_groups")?,
        state_size: s.require("mamba_d_state")?,
        taps: s.require("mamba_d_conv")?,
    };
    let has_rope = s.get("position_embedding_type")? == Some("rope");
    let types = json::layer_types(s, "layer_types")?;
    for (n, layer) in config.layers.iter_mut().enumerate() {
        match (types.as_ref().map_or("mamba", |types| types[n]), &mut layer.mixer) {
            ("attention" | "full_attention", Mixer::Attention(it)) => {
                drop(it.rope.take_if(|_| !has_rope))
            }
            ("mamba" | "linear_attention", mixer) => *mixer = Mixer::Mamba(mamba),
            (other, _) => return Err(json::unknown_layer_type(s, other)),
        }
    }
    Ok(config)
}

fn from_gguf(m: &Metadata) -> Result<Config, Error> {
    let (keys, mut attention) = (&m.keys, m.attention()?);
    attention.scale =
        keys.get("attention.scale")?.filter(|&it| it != 0.0).unwrap_or(attention.scale);
    if keys.get(HAS_ROPE)? == Some(false) {
        attention.rope = None;
    }
    let has_experts = keys.get("expert_count")?.unwrap_or(0usize) > 0;
    let experts = has_experts.then(|| m.experts("feed_forward_length")).transpose()?;
    let size_key =
        if has_experts { "expert_shared_feed_forward_length" } else { "feed_forward_length" };
    let (mlp_size, is_mamba) = (keys.get(size_key)?.unwrap_or(0), m.without_attention()?);
    // A hybrid without any such layer has these keys too.
    let mamba = keys.value("ssm.conv_kernel").map(|_| mamba::from_gguf(m)).transpose()?;
    let config = m.config(|n| {
        let mixer = mamba
            .filter(|_| is_mamba[n])
            .map_or_else(|| Mixer::Attention(attention.clone()), Mixer::Mamba);
        Ok(Layer { mixer, mlp_size, experts: experts.clone() })
    })?;
    Ok(Config {
        scales: multipliers(keys, ["embedding_scale", "residual_scale", "logit_scale"])?,
        ..config
    })
}

fn to_gguf(writer: &mut MetadataWriter) -> Result<(), Error> {
    let (attention, Config { scales, layers, .. }) = (writer.attention(false)?, writer.config);
    mamba::to_gguf(writer);
    let keys = &mut writer.keys;
    keys.set("attention.scale", attention.scale);
    keys.set("embedding_scale", scales.embedding.unwrap_or(1.0));
    keys.set("residual_scale", scales.branches.unwrap_or(1.0));
    keys.set("logit_scale", writer.settings.get::<f32>("logits_scaling")?.unwrap_or(1.0));
    keys.set(HAS_ROPE, attention.rope.is_some());
    if let Some(experts) = &layers[0].experts {
        keys.set("feed_forward_length", experts.size);
        keys.set("expert_shared_feed_forward_length", layers[0].mlp_size);
    }
    Ok(())
}

fn layer_tensors(map: &mut TensorMap, layer: &Layer) -> Result<(), Error> {
    match layer.mixer {
        Mixer::Mamba(it) => mamba::tensors(map, it, "mamba", Bias::If("mamba_proj_bias"))?,
        _ => blocks::attention(map, layer, AttentionLayout { is_interleaved: true, ..BIASED })?,
    }
    blocks::mlp_norm(map)?;
    if let Some(experts) = layer.experts.as_ref().filter(|_| !map.is_adapter()) {
        routed(map, experts)?;
    }
    let suffix = if layer.experts.is_some() { "_shexp" } else { "" };
    match layer.mlp_size {
        0 => Ok(()),
        _ if map.is_gguf() && layer.experts.is_some() => {
            blocks::shared_expert(map, "", &["gate", "up", "down"], Bias::Never)
        }
        size if map.has("shared_mlp.input_linear.weight") => {
            let both = map.take("shared_mlp.input_linear.weight")?.split(&[size; 2])?;
            for (tensor, part) in both.into_iter().zip(["gate", "up"]) {
                map.put_weight(
                    &format!("mlp.{part}"),
                    &format!("ffn_{part}{suffix}.weight"),
                    tensor,
                );
            }
            map.weight("mlp.down", "shared_mlp.output_linear", &format!("ffn_down{suffix}"))
        }
        _ => blocks::mlp(map, Bias::If("mlp_bias")),
    }
}

/// Published folders have names of their own, and transformers now saves the usual ones too.
fn routed(map: &mut TensorMap, experts: &Experts) -> Result<(), Error> {
    let [up, down] =
        ["input", "output"].map(|side| format!("block_sparse_moe.{side}_linear.weight"));
    if !map.has(&up) {
        map.weight("router", "block_sparse_moe.router", "ffn_gate_inp")?;
        return blocks::experts(map, experts, "block_sparse_moe.experts");
    }
    map.weight("router", "block_sparse_moe.router.layer", "ffn_gate_inp")?;
    blocks::fused_experts(map, experts, [&up, &down])
}
