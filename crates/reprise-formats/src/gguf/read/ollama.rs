//! Where the files of Ollama's converter differ from those of llama.cpp's.

use std::collections::BTreeMap;

use crate::Tensor;
use crate::gguf::spec::EMBED;
use crate::settings::Settings;

/// Ollama's name for a key, and llama.cpp's.
pub(super) const SPELLINGS: [(&str, &str); 6] = [
    ("attention.head_dim", "attention.key_length"),
    ("norm_top_k_prob", "expert_weights_norm"),
    ("rope.global.freq_base", "rope.freq_base"),
    ("rope.local.freq_base", "rope.freq_base_swa"),
    ("rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"),
    ("rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"),
];

/// The same for the ends of tensors' names.
const TENSOR_ENDINGS: [(&str, &str); 2] =
    [(".ssm_dt", ".ssm_dt.bias"), (".ffn_gate_inp.per_expert_scale", ".ffn_down_exps.scale")];

/// The encoders of pictures and sound, and the draft head, which Ollama keeps in the model's own file.
const OTHER_PARTS: [&str; 5] = ["v.", "a.", "mm.", "mtp.", "model.vision_tower."];

/// Adds llama.cpp's name for each key that lacks it. Two that disagree are refused later, as one stays unread.
pub(super) fn respell_keys(architecture: &str, keys: &mut Settings) {
    // Ollama takes RoPE's size from the hidden size, even for a Llama whose heads have a size of their own.
    if let Some(head_dim) =
        keys.values.get("attention.head_dim").filter(|_| architecture == "llama").cloned()
    {
        keys.values.insert("rope.dimension_count".into(), head_dim);
    }
    for (theirs, usual) in SPELLINGS {
        if let Some(value) = keys.values.get(theirs).cloned() {
            keys.values.entry(usual).or_insert(value);
        }
    }
}

/// Leaves the language model's tensors, under llama.cpp's names.
pub(super) fn respell_tensors(stored: &mut BTreeMap<String, Tensor>) {
    stored.retain(|name, _| !OTHER_PARTS.iter().any(|part| name.starts_with(part)));
    for (theirs, usual) in TENSOR_ENDINGS {
        let stems = stored.keys().filter_map(|name| name.strip_suffix(theirs).map(str::to_owned));
        for stem in stems.collect::<Vec<_>>() {
            let name = format!("{stem}{usual}");
            if !stored.contains_key(&name) {
                let tensor = stored.remove(&format!("{stem}{theirs}"));
                stored.extend(tensor.map(|tensor| (name, tensor)));
            }
        }
    }
}

/// How many of these tokens the model has. Gemma 3's list ends with one for pictures, which may have no embedding.
pub(super) fn token_count(tokens: &[String], stored: &BTreeMap<String, Tensor>) -> usize {
    match (tokens.split_last(), stored.get(EMBED)) {
        (Some((last, rest)), Some(embed))
            if last == "<image_soft_token>" && embed.rows() == rest.len() =>
        {
            rest.len()
        }
        _ => tokens.len(),
    }
}
