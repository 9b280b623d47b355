//! LFM2: gated short convolutions in most layers, and attention in the others. LFM2-MoE adds experts, and LFM3 shares these
//! functions.

use super::blocks::{self, AttentionLayout, PLAIN};
use super::family::Family;
use super::llama::LLAMA;
use crate::gguf::read::metadata::Metadata;
use crate::gguf::write::metadata::MetadataWriter;
use crate::hf::config as json;
use crate::settings::Settings;
use crate::tensor_map::{Bias, TensorMap};
use crate::{Attention, Config, Error, Experts, Graph, Layer, Mixer};

const TAPS: &str = "shortconv.l_cache";
const DENSE_LAYERS: &str = "leading_dense_block_count";

pub(super) const LFM2: Family = Family {
    name: "lfm2",
    graph: Graph::Hybrid,
    model_types: &["lfm2"],
    gguf_architectures: &["lfm2"],
    exported_as: "lfm2",
    defaults: r#"{"vocab_size": 65536, "hidden_size": 2560, "intermediate_size": 12288, "num_key_value_heads": 8,
        "max_position_embeddings": 128000, "norm_eps": 1e-5, "tie_word_embeddings": true, "rope_theta": 1e6,
        "conv_L_cache": 3, "block_multiple_of": 256, "block_ffn_dim_multiplier": 1, "block_auto_adjust_ff_dim": true}"#,
    from_json: |s| from_json(s, adjusted_mlp_size(s)?, &[("full_attention", json::attention(s)?)]),
    from_gguf: |m| from_gguf(m, |_| m.attention()),
    to_gguf,
    has_rms_norms: false,
    layer_tensors: |map, layer| {
        let names = ["self_attn", "out_proj", "q_layernorm", "k_layernorm"];
        layer_tensors(map, layer, AttentionLayout { names, has_norms: true, ..PLAIN })
    },
    // Despite both its names, it comes last.
    other_tensors: |map| map.norm("norm", "embedding_norm", "token_embd_norm"),
    ..LLAMA
};

pub(super) const LFM2_MOE: Family = Family {
    name: "lfm2_moe",
    model_types: &["lfm2_moe"],
    gguf_architectures: &["lfm2moe"],
    exported_as: "lfm2moe",
    defaults: r#"{"vocab_size": 65536, "hidden_size": 2048, "intermediate_size": 7168, "num_key_value_heads": 8,
        "max_position_embeddings": 128000, "norm_eps": 1e-5, "tie_word_embeddings": true, "rope_theta": 1e6,
        "conv_L_cache": 3, "num_dense_layers": 2, "num_experts": 32, "num_experts_per_tok": 4,
        "moe_intermediate_size": 1792, "norm_topk_prob": true}"#,
    from_json: |s| {
        let config = from_json(
            s,
            s.require("intermediate_size")?,
            &[("full_attention", json::attention(s)?)],
        )?;
        Ok(with_experts(
            config,
            s.require("num_dense_layers")?,
            &json::sigmoid_experts(s, "num_experts")?,
        ))
    },
    from_gguf: |m| {
        Ok(with_experts(
            (LFM2.from_gguf)(m)?,
            m.keys.require(DENSE_LAYERS)?,
            &m.sigmoid_experts(true)?,
        ))
    },
    to_gguf: |writer| {
        writer.sigmoid_routing();
        writer.leading_dense_layers().and_then(|()| to_gguf(writer))
    },
    ..LFM2
};

/// The config gives the size that an MLP without a gate would have.
fn adjusted_mlp_size(s: &Settings) -> Result<usize, Error> {
    let size: usize = s.get("block_ff_dim")?.unwrap_or(s.require("intermediate_size")?);
    if s.get("block_auto_adjust_ff_dim")? != Some(true) {
        return Ok(size);
    }
    let size = size.saturating_mul(2) / 3;
    let Some(factor) = s.get::<f64>("block_ffn_dim_multiplier")? else { return Ok(size) };
    let unit = s.require("block_multiple_of")?;
    ((factor * size as f64) as usize)
        .checked_next_multiple_of(unit)
        .ok_or_else(|| s.unsupported("block_multiple_of"))
}

fn with_experts(mut config: Config, dense_layers: usize, experts: &Experts) -> Config {
    for layer in config.layers.iter_mut().skip(dense_layers) {
        (layer.mlp_size, layer.experts) = (0, Some(experts.clone()));
    }
    config
}

/// `kinds` are the types of layer that attend.
pub(super) fn from_json(
    s: &Settings,
    mlp_size: usize,
    kinds: &[(&str, Attention)],
) -> Result<Config, Error> {
    let (types, full) = (json::layer_types(s, "layer_types")?, s.list::<usize>("full_attn_idxs")?);
    let config = json::config(s, |n| {
        let implied =
            if full.as_ref().is_none_or(|it| it.contains(&n)) { "full_attention" } else { "conv" };
        let name = types.as_ref().map_or(implied, |types| types[n]);
        let mixer = match kinds.iter().find(|kind| kind.0 == name) {
            Some((_, attention)) => Mixer::Attention(attention.clone()),
            None if name == "conv" => Mixer::Convolution { taps: s.require("conv_L_cache")? },
            None => return Err(json::unknown_layer_type(s, name)),
        };
        Ok(Layer { mixer, mlp_size, experts: None })
    })?;
    Ok(Config { norm_eps: s.require("norm_eps")?, ..config })
}

pub(super) fn from_gguf(
    m: &Metadata,
    attention: impl Fn(usize) -> Result<Attention, Error>,
) -> Result<Config, Error> {
    let (is_convolution, taps) = (m.without_attention()?, m.keys.require(TAPS)?);
    m.config(|n| {
        let mixer = if is_convolution[n] {
            Mixer::Convolution { taps }
        } else {
            Mixer::Attention(attention(n)?)
        };
        Ok(Layer { mixer, mlp_size: m.keys.require("feed_forward_length")?, experts: None })
    })
}

pub(super) fn to_gguf(writer: &mut MetadataWriter) -> Result<(), Error> {
    writer.kv_heads_by_layer();
    writer.keys.set(TAPS, writer.settings.require::<usize>("conv_L_cache")?);
    Ok(())
}

pub(super) fn layer_tensors(
    map: &mut TensorMap,
    layer: &Layer,
    layout: AttentionLayout,
) -> Result<(), Error> {
    map.norm("attn_norm", "operator_norm", "attn_norm")?;
    match layer.mixer {
        Mixer::Convolution { taps } => convolution(map, taps)?,
        _ => blocks::attention(map, layer, layout)?,
    }
    map.norm("mlp_norm", "ffn_norm", "ffn_norm")?;
    let Some(experts) = &layer.experts else {
        return [("gate", "w1"), ("up", "w3"), ("down", "w2")].into_iter().try_for_each(
            |(ours, hf)| {
                map.weight(
                    &format!("mlp.{ours}"),
                    &format!("feed_forward.{hf}"),
                    &format!("ffn_{ours}"),
                )
            },
        );
    };
    map.weight("router", "feed_forward.gate", "ffn_gate_inp")?;
    let is_biased = map.setting("use_expert_bias")? != Some(false);
    if is_biased && map.has(map.by_format("feed_forward.expert_bias", "exp_probs_b.bias")) {
        map.parameter("router_bias", "feed_forward.expert_bias", "exp_probs_b.bias")?;
    }
    blocks::experts(map, experts, "feed_forward.experts")
}

fn convolution(map: &mut TensorMap, taps: usize) -> Result<(), Error> {
    const BIAS: Bias = Bias::If("conv_bias");
    if map.is_adapter() {
        return Ok(());
    }
    let width = map.config.hidden_size;
    blocks::fused(
        map,
        ["conv.b", "conv.c", "conv.x"],
        [width; 3],
        ["conv.in_proj", "shortconv.in_proj"],
        BIAS,
    )?;
    for (part, tensor) in map.take_linear(map.by_format("conv.conv", "shortconv.conv"), BIAS)? {
        match part {
            "weight" => map.put_weight(
                "conv.taps",
                "shortconv.conv.weight",
                tensor.reshaped(&[width, taps])?,
            ),
            _ => map.put_weight("conv.bias", "shortconv.conv.bias", tensor),
        }
    }
    map.linear("conv.out", "conv.out_proj", "shortconv.out_proj", BIAS)
}
