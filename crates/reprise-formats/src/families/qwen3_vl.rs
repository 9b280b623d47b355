//! The language models of Qwen3-VL: Qwen3 and Qwen3-MoE. Their RoPE has three axes, which text gives one position.

use super::blocks::{self, NORMED};
use super::family::Family;
use super::qwen3::QWEN3;
use super::qwen3_moe::QWEN3_MOE;
use crate::gguf::read::metadata::Metadata;
use crate::gguf::write::metadata::MetadataWriter;
use crate::hf::rope::RopeKeys;
use crate::settings::Settings;
use crate::tensor_map::TensorMap;
use crate::{Error, Layer, Tensor};

/// How many of the frequencies time, rows and columns each take, in GGUF.
pub(crate) const SECTIONS: &str = "rope.dimension_sections";
pub(crate) const USUAL_SECTIONS: [usize; 3] = [24, 20, 20];

pub(super) const QWEN3_VL: Family = Family {
    name: "qwen3_vl",
    model_types: &["qwen3_vl_text", "qwen3_vl"],
    gguf_architectures: &["qwen3vl"],
    exported_as: "qwen3vl",
    defaults: r#"{"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "head_dim": 128,
        "max_position_embeddings": 128000, "rope_theta": 5e5}"#,
    correct_gguf: accept_sections,
    to_gguf,
    classifier: None,
    ..QWEN3
};

pub(super) const QWEN3_VL_MOE: Family = Family {
    name: "qwen3_vl_moe",
    model_types: &["qwen3_vl_moe_text", "qwen3_vl_moe"],
    gguf_architectures: &["qwen3vlmoe"],
    exported_as: "qwen3vlmoe",
    defaults: r#"{"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24,
        "num_attention_heads": 16, "num_key_value_heads": 16, "max_position_embeddings": 128000, "rope_theta": 5e5,
        "moe_intermediate_size": 1408, "num_experts": 60, "num_experts_per_tok": 4, "norm_topk_prob": true,
        "tie_word_embeddings": true}"#,
    correct_gguf: accept_sections,
    to_gguf,
    layer_tensors: moe_tensors,
    classifier: None,
    ..QWEN3_MOE
};

/// The sections of a language model's config. Qwen3.5 has them too.
pub(crate) fn sections(settings: &Settings) -> Result<Vec<usize>, Error> {
    let model_type = settings.require::<&str>("model_type")?;
    let is_hybrid = model_type.starts_with("qwen3_5") || model_type.starts_with("qwen4");
    let usual = if is_hybrid { [11, 11, 10] } else { USUAL_SECTIONS };
    Ok(RopeKeys::of(settings)?.keys.list("mrope_section")?.unwrap_or(usual.into()))
}

fn accept_sections(metadata: &mut Metadata) {
    metadata.keys.accept(SECTIONS);
}

/// The layers of the encoder after which DeepStack branches off, by its config.
pub(crate) fn deepstack(vision: &Settings) -> Result<Vec<usize>, Error> {
    Ok(vision.list("deepstack_visual_indexes")?.unwrap_or(vec![8, 16, 24]))
}

/// llama.cpp takes the width of a picture's embeddings from the language model's file.
fn to_gguf(writer: &mut MetadataWriter) -> Result<(), Error> {
    let layers = writer.outer.object("vision_config")?.as_ref().map(deepstack).transpose()?;
    writer.keys.set("n_deepstack_layers", layers.map_or(0, |layers| layers.len()));
    write_sections(writer)
}

pub(super) fn write_sections(writer: &mut MetadataWriter) -> Result<(), Error> {
    let four = sections(writer.settings)?.into_iter().chain([0; 4]).take(4);
    writer.keys.set(SECTIONS, four.map(|it| it as i32).collect::<Vec<_>>());
    Ok(())
}

/// The published experts are stored transposed, and those that transformers saves are not.
fn moe_tensors(map: &mut TensorMap, layer: &Layer) -> Result<(), Error> {
    const GATE_UP: &str = "mlp.experts.gate_up_proj";
    let is_stacked = !map.is_gguf() && !map.is_adapter() && map.has(GATE_UP);
    let Some(experts) = layer.experts.as_ref().filter(|_| is_stacked) else {
        return (QWEN3_MOE.layer_tensors)(map, layer);
    };
    blocks::attention(map, layer, NORMED)?;
    blocks::mlp_norm(map)?;
    map.weight("router", "mlp.gate", "ffn_gate_inp")?;
    let with_rows = |it: Tensor, rows| if it.rows() == rows { Ok(it) } else { it.transposed() };
    let gates_and_ups = map.take(GATE_UP)?.unstack(experts.count)?;
    let downs = map.take("mlp.experts.down_proj")?.unstack(experts.count)?;
    for (index, (both, down)) in gates_and_ups.into_iter().zip(downs).enumerate() {
        let halves = with_rows(both, 2 * experts.size)?.split(&[experts.size; 2])?;
        let all = halves.into_iter().chain([with_rows(down, map.config.hidden_size)?]);
        for (tensor, ours) in all.zip(["gate", "up", "down"]) {
            map.put_expert(index, ours, "weight", tensor);
        }
    }
    Ok(())
}
