//! Refuses the settings of config.json that would change the numbers, and that the family has not read.
//!
//! Trainers and converters leave all kinds of notes in this file, so a name that no model computes with is no fault.
//! The tables list those that some model does compute with. A setting that comes with weights of its own, such as a
//! bias or a norm, needs no entry: [its tensors](super::tensors::refuse_unread) give it away.

use std::slice;

use serde_json::{Value, json};

use crate::settings::Settings;
use crate::{Config, Error};

const QUANTISATION: &str = "quantization_config";

/// Each does nothing if it is zero, false or empty.
const OFF_AT_ZERO: &[&str] = &[
    "alibi",
    "attention_chunk_size",
    "attn_logit_softcapping",
    "clip_qkv",
    "compression_config",
    "final_logit_softcapping",
    "logits_soft_cap",
    "no_rope_layer_interval",
    "num_experts",
    "num_kv_shared_layers",
    "num_local_experts",
    "parallel_attn",
    "per_layer_config",
    "quantization",
    "rope_interleaved",
    "swiglu_limit",
    "use_alibi",
    "use_bidirectional_attention",
    "use_parallel_residual",
];

/// Factors and counts, which do nothing at one.
const OFF_AT_ONE: &[&str] = &[
    "embedding_multiplier",
    "lm_head_multiplier",
    "logit_scale",
    "logits_scaling",
    "num_loops",
    "residual_multiplier",
    "rotary_pct",
];

pub(crate) fn refuse(s: &Settings, config: &Config) -> Result<(), Error> {
    for key in OFF_AT_ZERO {
        s.refuse_unread(key, &[json!(0), json!(false), json!({})])?;
    }
    for key in OFF_AT_ONE {
        s.refuse_unread(key, &[json!(1)])?;
    }
    for key in ["hidden_act", "hidden_activation"] {
        s.refuse_unread(key, &[json!("silu"), json!("swish")])?;
    }
    if s.is_unread(QUANTISATION) && !s.value(QUANTISATION).is_some_and(is_plain_fp8) {
        s.refuse_unless(QUANTISATION, &[json!(0), json!(false), json!({})])?;
    }
    s.refuse_unread("is_causal", &[json!(config.encoder.is_none())])?;
    s.refuse_unread("rope_scaling", s.value("rope_parameters").cloned().as_slice())?;
    refuse_other_scale(s, config)?;
    let each_layer = |item: Value| Value::from(vec![item; config.layers.len()]);
    s.refuse_unread("layer_types", &[each_layer(json!("full_attention"))])?;
    s.refuse_unread("no_rope_layers", &[each_layer(json!(1)), json!([])])?;
    if config.layers.iter().any(|layer| layer.experts.is_some()) {
        refuse_other_routing(s)?;
    }
    if s.is_unread("sliding_window")
        && s.get("sliding_window")?.is_some_and(|window| (1..config.max_context).contains(&window))
        && s.get("use_sliding_window")? != Some(false)
    {
        return Err(s.unsupported("sliding_window"));
    }
    Ok(())
}

/// Whether the weights are FP8 times their scales, as each of these tools writes them. The tensors say the rest.
fn is_plain_fp8(quantisation: &Value) -> bool {
    let is_unset = |key| [Value::Null, json!({})].contains(&quantisation[key]);
    // The size of a block or a group is found from the shapes, which tell it only if it is a power of two.
    let has_usual_sizes = |weights: &Value| {
        let settings =
            ["weight_block_size", "block_structure", "group_size"].map(|key| &weights[key]);
        let mut sizes = settings
            .into_iter()
            .flat_map(|it| it.as_array().map_or(slice::from_ref(it), Vec::as_slice));
        sizes.all(|size| size.as_u64().is_none_or(u64::is_power_of_two))
    };
    let mut groups = quantisation["config_groups"].as_object().into_iter().flatten();
    let is_fp8 = match quantisation["quant_method"].as_str().unwrap_or_default() {
        "fp8" | "fbgemm_fp8" => true,
        "modelopt" => matches!(
            quantisation["quant_algo"].as_str(),
            Some("FP8" | "FP8_PER_CHANNEL_PER_TOKEN" | "FP8_PB_WO")
        ),
        "compressed-tensors" => {
            quantisation["format"] == "float-quantized" && is_unset("transform_config")
        }
        _ => false,
    };
    is_fp8
        && has_usual_sizes(quantisation)
        && groups.all(|(_, group)| has_usual_sizes(&group["weights"]))
}

/// Each of these gives the scale of attention, which is usually one over the root of a head's size.
fn refuse_other_scale(s: &Settings, config: &Config) -> Result<(), Error> {
    let attention = config.layers.iter().find_map(|layer| layer.mixer.attention());
    let Some(head_dim) = attention.map(|it| it.head_dim as f64) else { return Ok(()) };
    s.refuse_unread("query_pre_attn_scalar", &[json!(head_dim)])?;
    s.refuse_unread("attention_multiplier", &[json!(head_dim.sqrt().recip())])
}

fn refuse_other_routing(s: &Settings) -> Result<(), Error> {
    s.refuse_unread("norm_topk_prob", &[json!(true)])?;
    s.refuse_unread("scoring_func", &[json!("softmax")])?;
    s.refuse_unread("routed_scaling_factor", &[json!(1)])?;
    s.refuse_unread("n_group", &[json!(0), json!(1)])
}
