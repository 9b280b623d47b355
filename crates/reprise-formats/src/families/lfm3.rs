//! LFM3: LFM2 with windows in some layers, a gate for each head, and a norm after each block.

use super::blocks::NORMED;
use super::family::Family;
use super::lfm2::{self, LFM2};
use crate::gguf::read::metadata::Metadata;
use crate::gguf::write::metadata::MetadataWriter;
use crate::hf::config as json;
use crate::hf::rope::RopeKeys;
use crate::settings::Settings;
use crate::tensor_map::TensorMap;
use crate::{Attention, Config, Error, Layer, Rope};

pub(super) const LFM3: Family = Family {
    name: "lfm3",
    model_types: &["lfm3"],
    gguf_architectures: &["lfm3"],
    exported_as: "lfm3",
    defaults: r#"{"vocab_size": 128000, "hidden_size": 2048, "intermediate_size": 7680, "num_hidden_layers": 24,
        "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 128, "max_position_embeddings": 128000,
        "norm_eps": 1e-5, "tie_word_embeddings": true, "conv_L_cache": 7, "sliding_window": 256,
        "use_sandwich_norm": true, "use_attention_gate": true,
        "rope_parameters": {"sliding_attention": {"rope_theta": 1e4},
            "full_attention": {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.5}}}"#,
    from_json,
    from_gguf,
    to_gguf,
    layer_tensors,
    other_tensors: |map| map.norm("norm", "embedding_norm", "output_norm"),
    ..LFM2
};

fn from_json(s: &Settings) -> Result<Config, Error> {
    let attention =
        |name| json::attention_with(s, &RopeKeys::of_layer_type(s, name, "rope_theta")?);
    let [full, sliding] = ["full_attention", "sliding_attention"];
    let kinds = [
        (full, attention(full)?),
        (sliding, attention(sliding)?.with_window(s.get("sliding_window")?)),
    ];
    // transformers writes them out, and its default is not LFM2's.
    json::layer_types(s, "layer_types")?
        .ok_or_else(|| s.expected("layer_types", "a list of layers"))?;
    lfm2::from_json(s, s.require("intermediate_size")?, &kinds)
}

fn from_gguf(m: &Metadata) -> Result<Config, Error> {
    let (global, windows) = (m.attention()?, m.windows(0)?);
    let rope = Rope::new(m.keys.get("rope.freq_base_swa")?.unwrap_or(1e4), global.head_dim);
    let local = Attention { rope: Some(rope), ..global.clone() };
    lfm2::from_gguf(m, |n| {
        Ok(if windows[n].is_some() { &local } else { &global }.with_window(windows[n]))
    })
}

fn to_gguf(writer: &mut MetadataWriter) -> Result<(), Error> {
    super::gemma3::to_gguf(writer)?;
    lfm2::to_gguf(writer)
}

fn layer_tensors(map: &mut TensorMap, layer: &Layer) -> Result<(), Error> {
    lfm2::layer_tensors(map, layer, NORMED)?;
    if layer.mixer.attention().is_some()
        && map.flag("use_attention_gate")?.unwrap_or(map.has("attn_gate.weight"))
    {
        // transformers renames the published tensor as it loads it.
        let is_renamed = map.has("self_attn.g_proj.weight");
        let hf = if is_renamed { "self_attn.g_proj" } else { "self_attn.gate_proj" };
        map.weight("attn.head_gate", hf, "attn_gate")?;
    }
    if map.flag("use_sandwich_norm")?.unwrap_or(map.has("post_ffw_norm.weight")) {
        map.norm("attn_post_norm", "post_operator_norm", "post_attention_norm")?;
        map.norm("mlp_post_norm", "post_ffn_norm", "post_ffw_norm")?;
    }
    Ok(())
}
