//! Refuses the keys under the architecture's name that the family has not read.
//!
//! Converters put only what describes the network there, and llama.cpp adds new keys every month. So an unknown key is
//! taken to change the numbers, unless it is switched off.

use serde_json::{Value, json};

use super::metadata::WINDOW;
use super::ollama;
use crate::Error;
use crate::settings::Settings;

/// Keys that change nothing when they are not read. A `*` stands for any start or end.
const HARMLESS: &[&str] = &[
    // These are for pictures, sound, embeddings and classifiers.
    "vision.*",
    "audio.*",
    "mm.*",
    "*_token_id",
    "*_token_index",
    "spatial_merge_size",
    "mrope_sections",
    "rope.mrope_*",
    "n_deepstack_layers",
    "pooling_type",
    "normalize_embeddings",
    "classifier.*",
    "*_feat_in",
    "*_feat_out",
    "decision.*",
    // These describe parts that the model lacks. If it had them, their tensors would be refused.
    "feed_forward_length",
    "expert_feed_forward_length",
    "expert_shared_feed_forward_length",
    "expert_shared_count",
    "expert_used_count",
    "expert_group_used_count",
    "expert_weights_norm",
    "attention.layer_norm_epsilon",
    // These are read whenever the file asks for YaRN.
    "rope.scaling.yarn_attn_factor",
    "rope.scaling.yarn_beta_*",
    "rope.scaling.yarn_truncate",
    // Until February 2024 the converter set this in all files of Qwen1.5 and Mixtral, which have no such layers.
    "use_parallel_residual",
    // These say how the model was made.
    "rope.scaling.finetuned",
    "tensor_data_layout",
];

/// Keys that change nothing while they repeat another.
const REPEATS: [(&str, &str); 6] = [
    ("attention.key_length_swa", "attention.key_length"),
    ("attention.value_length_swa", "attention.value_length"),
    ("rope.dimension_count_swa", "rope.dimension_count"),
    ("rope.freq_base_swa", "rope.freq_base"),
    ("embedding_length_out", "embedding_length"),
    ("vocab_size_unpadded", "vocab_size"),
];

pub(super) fn refuse(keys: &Settings, max_context: usize) -> Result<(), Error> {
    for (key, value) in &keys.values {
        let hides_nothing = key == WINDOW && value.as_u64() >= Some(max_context as u64);
        if !hides_nothing && !HARMLESS.iter().any(|pattern| matches(pattern, key)) {
            keys.refuse_unread(key, &neutral_values(keys, key))?;
        }
    }
    Ok(())
}

fn matches(pattern: &str, key: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => key.starts_with(start) && key.ends_with(end),
        None => key == pattern,
    }
}

fn neutral_values(keys: &Settings, key: &str) -> Vec<Value> {
    let mut values = match key {
        "attention.causal" | "ssm.v_head_reordered" => vec![json!(true)],
        "attention.rope_pattern" => vec![json!(1)],
        "hidden_activation" => vec![json!("silu"), json!("swish")],
        "rope.section_order" => vec![json!("tyxz")],
        // llama.cpp has -1 for the usual value.
        "rope.scaling.yarn_ext_factor" | "rope.scaling.extrapolation_factor" => {
            vec![json!(1), json!(-1)]
        }
        "logit_scale"
        | "residual_scale"
        | "embedding_scale"
        | "expert_weights_scale"
        | "expert_group_count"
        | "expert_gating_func"
        | "num_loops"
        | "rope.scaling.mscale" => vec![json!(0), json!(1)],
        _ => vec![json!(0), json!(false)],
    };
    let repeated = REPEATS.iter().chain(&ollama::SPELLINGS).find(|(copy, _)| *copy == key);
    values.extend(repeated.and_then(|(_, original)| keys.values.get(*original).cloned()));
    values
}
