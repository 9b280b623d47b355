//! Nemotron-H and Nemotron 3: each layer is only Mamba2, attention without RoPE, an MLP or experts.

use serde_json::json;

use super::blocks::{self, AttentionLayout, PLAIN};
use super::family::Family;
use super::llama::LLAMA;
use super::mamba;
use crate::config::layer_count;
use crate::gguf::read::metadata::Metadata;
use crate::gguf::write::metadata::MetadataWriter;
use crate::hf::config as json;
use crate::hf::tensors::Names;
use crate::settings::Settings;
use crate::tensor_map::{Bias, TensorMap};
use crate::{Attention, Config, Error, Experts, Graph, Layer, Mamba, Mixer};

const PATTERN: &str = "hybrid_override_pattern";
const TYPES: &str = "layers_block_type";

pub(super) const NEMOTRON_H: Family = Family {
    name: "nemotron_h",
    graph: Graph::NemotronH,
    model_types: &["nemotron_h"],
    gguf_architectures: &["nemotron_h"],
    exported_as: "nemotron_h",
    defaults: r#"{"vocab_size": 131072, "intermediate_size": 21504, "num_key_value_heads": 8, "head_dim": 128,
        "max_position_embeddings": 4096, "layer_norm_epsilon": 1e-5, "mamba_num_heads": 128, "mamba_head_dim": 64,
        "n_groups": 8, "ssm_state_size": 128, "conv_kernel": 4, "n_routed_experts": 8, "num_experts_per_tok": 2,
        "moe_intermediate_size": 7688, "moe_shared_expert_intermediate_size": 7688, "norm_topk_prob": true}"#,
    from_json,
    correct_gguf: |m| {
        let eps = m.keys.values.get("attention.layer_norm_epsilon").cloned().unwrap_or_default();
        m.keys.values.entry("attention.layer_norm_rms_epsilon").or_insert(eps);
    },
    from_gguf,
    to_gguf,
    names: Names { embed: "embeddings", layers: "layers" },
    has_rms_norms: false,
    layer_tensors,
    other_tensors: |map| map.norm("norm", "norm_f", "output_norm"),
    ..LLAMA
};

/// GGUF gives the models with experts an architecture of their own.
pub(super) const NEMOTRON_H_MOE: Family =
    Family { gguf_architectures: &["nemotron_h_moe"], exported_as: "nemotron_h_moe", ..NEMOTRON_H };

pub(super) fn has_experts(model_type: &str, s: &Settings) -> Result<bool, Error> {
    Ok(model_type == NEMOTRON_H.name && layer_types(s)?.contains(&"moe"))
}

/// From transformers' list, or from the published models' letters.
fn layer_types(s: &Settings) -> Result<Vec<&str>, Error> {
    if let Some(types) = s.list(TYPES)?.or(s.list("layer_types")?) {
        return Ok(types);
    }
    let name = |letter| match letter {
        'M' => Ok("mamba"),
        '*' => Ok("attention"),
        '-' => Ok("mlp"),
        'E' => Ok("moe"),
        _ => Err(s.unsupported(PATTERN)),
    };
    s.require::<&str>(PATTERN)?.chars().map(name).collect()
}

fn only(mixer: Mixer) -> Layer {
    Layer { mixer, mlp_size: 0, experts: None }
}

fn from_json(s: &Settings) -> Result<Config, Error> {
    s.refuse_unless("mlp_hidden_act", &[json!("relu2")])?;
    s.refuse_unless("mamba_hidden_act", &[json!("silu")])?;
    mamba::refuse_step_limit(s)?;
    let either = |old, new| Ok::<usize, Error>(s.get(old)?.unwrap_or(s.require(new)?));
    let mamba = Mamba {
        heads: s.require("mamba_num_heads")?,
        head_dim: s.require("mamba_head_dim")?,
        groups: either("mamba_n_groups", "n_groups")?,
        state_size: s.require("ssm_state_size")?,
        taps: either("mamba_d_conv", "conv_kernel")?,
    };
    let attention = Attention { rope: None, ..json::attention(s)? };
    let experts = Experts {
        narrow_size: s.get("moe_latent_size")?,
        ..json::sigmoid_experts(s, "n_routed_experts")?
    };
    let layer = |name: &&str| match *name {
        "mamba" | "linear_attention" => Ok(only(Mixer::Mamba(mamba))),
        "attention" | "full_attention" => Ok(only(Mixer::Attention(attention.clone()))),
        "mlp" => Ok(Layer { mlp_size: s.require("intermediate_size")?, ..only(Mixer::None) }),
        "moe" => {
            let mlp_size = s.require("moe_shared_expert_intermediate_size")?;
            Ok(Layer { mixer: Mixer::None, mlp_size, experts: Some(experts.clone()) })
        }
        other => Err(json::unknown_layer_type(s, other)),
    };
    // The list decides the number of layers.
    let types = layer_types(s)?;
    layer_count(types.len(), &s.path)?;
    Ok(Config {
        layers: types.iter().map(layer).collect::<Result<_, _>>()?,
        norm_eps: s.require("layer_norm_epsilon")?,
        ..json::config(s, |_| Ok(only(Mixer::None)))?
    })
}

fn from_gguf(m: &Metadata) -> Result<Config, Error> {
    let (keys, mamba, lacks_attention) = (&m.keys, mamba::from_gguf(m)?, m.without_attention()?);
    let attention = Attention { rope: None, ..m.attention()? };
    let sizes = keys.per_layer("feed_forward_length", m.layers)?.unwrap_or(vec![0; m.layers]);
    m.config(|n| {
        Ok(match sizes[n] {
            0 if lacks_attention[n] => only(Mixer::Mamba(mamba)),
            0 => only(Mixer::Attention(attention.clone())),
            mlp_size if keys.get("expert_count")?.unwrap_or(0usize) == 0 => {
                Layer { mlp_size, ..only(Mixer::None) }
            }
            _ => Layer {
                mixer: Mixer::None,
                mlp_size: keys.require("expert_shared_feed_forward_length")?,
                experts: Some(Experts {
                    narrow_size: keys.get("moe_latent_size")?,
                    ..m.sigmoid_experts(false)?
                }),
            },
        })
    })
}

fn to_gguf(writer: &mut MetadataWriter) -> Result<(), Error> {
    mamba::to_gguf(writer);
    writer.sigmoid_routing();
    writer.sizes("feed_forward_length", |layer| {
        layer.experts.as_ref().map_or(layer.mlp_size, |it| it.size)
    });
    writer.keys.set("rope.scaling.finetuned", false);
    writer.keys.set("attention.layer_norm_epsilon", writer.config.norm_eps);
    let layers = &writer.config.layers;
    let Some((shared, experts)) =
        layers.iter().find_map(|it| Some((it.mlp_size, it.experts.as_ref()?)))
    else {
        return Ok(());
    };
    if layers.iter().any(|layer| layer.mlp_size > 0 && layer.experts.is_none()) {
        return Err(Error::NotForGguf { what: "a Nemotron-H with both MLPs and experts".into() });
    }
    writer.keys.set("expert_shared_feed_forward_length", shared);
    writer.keys.set("expert_shared_count", 1usize);
    writer.keys.set_some("moe_latent_size", experts.narrow_size);
    Ok(())
}

fn layer_tensors(map: &mut TensorMap, layer: &Layer) -> Result<(), Error> {
    const BIAS: Bias = Bias::If("mlp_bias");
    map.norm(
        if layer.mixer == Mixer::None { "mlp_norm" } else { "attn_norm" },
        "norm",
        "attn_norm",
    )?;
    match (&layer.mixer, &layer.experts) {
        (&Mixer::Mamba(it), _) => mamba::tensors(map, it, "mixer", Bias::If("use_bias")),
        (Mixer::None, None) => {
            map.linear("mlp.up", "mixer.up_proj", "ffn_up", BIAS)?;
            map.linear("mlp.down", "mixer.down_proj", "ffn_down", BIAS)
        }
        (_, Some(experts)) => {
            blocks::shared_expert(map, "mixer.shared_experts", &["up", "down"], BIAS)?;
            if map.is_adapter() {
                return Ok(());
            }
            blocks::biased_router(map, "mixer.gate")?;
            if experts.narrow_size.is_some() {
                map.linear("experts.narrow", "mixer.fc1_latent_proj", "ffn_latent_down", BIAS)?;
                map.linear("experts.widen", "mixer.fc2_latent_proj", "ffn_latent_up", BIAS)?;
            }
            blocks::separate_experts(map, experts, "mixer.experts", &[("up", "w1"), ("down", "w2")])
        }
        _ => {
            let names = ["mixer", "o_proj", "", ""];
            blocks::attention(map, layer, AttentionLayout { names, is_interleaved: true, ..PLAIN })
        }
    }
}
