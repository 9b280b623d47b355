//! Ministral 3 and Devstral: Mistral, whose attention sharpens beyond the context that it was first trained on.

use super::family::Family;
use super::mistral::MISTRAL;
use crate::gguf::read::metadata::Metadata;
use crate::gguf::write::metadata::MetadataWriter;
use crate::hf::config as json;
use crate::hf::rope::RopeKeys;
use crate::rope::yarn_magnitude;
use crate::settings::Settings;
use crate::{Attention, Config, Error, Layer, Temperature};

const SLOPE: &str = "attention.temperature_scale";
const PERIOD: &str = "rope.scaling.original_context_length";
const YARN_WEIGHT: &str = "rope.scaling.yarn_log_multiplier";

/// GGUF gives Mistral Small 3 the same architecture.
pub(super) const MINISTRAL3: Family = Family {
    model_types: &["ministral3"],
    gguf_architectures: &["mistral3"],
    exported_as: "mistral3",
    defaults: r#"{"vocab_size": 131072, "intermediate_size": 14336, "num_hidden_layers": 34, "num_key_value_heads": 8,
        "head_dim": 128, "max_position_embeddings": 262144, "rms_norm_eps": 1e-5,
        "rope_parameters": {"type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
            "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}}"#,
    from_json,
    // These are the names in Ollama's first files.
    correct_gguf: |m| {
        for (theirs, usual) in
            [("rope.scaling_beta", SLOPE), ("rope.scaling.mscale_all_dim", YARN_WEIGHT)]
        {
            if let Some(value) = m.keys.values.remove(theirs) {
                m.keys.values.entry(usual).or_insert(value);
            }
        }
    },
    from_gguf,
    to_gguf,
    ..MISTRAL
};

fn temperature(keys: &Settings, slope: &str, period: &str) -> Result<Option<Temperature>, Error> {
    let slope = keys.get(slope)?.filter(|&slope| slope != 0.0);
    slope.map(|slope| Ok(Temperature { slope, period: keys.require(period)? })).transpose()
}

fn from_json(s: &Settings) -> Result<Config, Error> {
    let rope = RopeKeys::of(s)?;
    let temperature =
        temperature(&rope.keys, "llama_4_scaling_beta", "original_max_position_embeddings")?;
    let attention = json::attention_with(s, &rope)?.with_window(s.get("sliding_window")?);
    json::dense(s, &Attention { temperature, ..attention })
}

fn from_gguf(m: &Metadata) -> Result<Config, Error> {
    let mut attention = m.attention()?.with_window(m.window()?);
    attention.temperature = temperature(&m.keys, SLOPE, PERIOD)?;
    if let (Some(rope), Some(weight)) = (&mut attention.rope, m.keys.get(YARN_WEIGHT)?) {
        rope.attention_factor /= yarn_magnitude(rope.stretch(), weight) as f32;
    }
    let layer = Layer::dense(attention, m.keys.require("feed_forward_length")?);
    m.config(|_| Ok(layer.clone()))
}

fn to_gguf(writer: &mut MetadataWriter) -> Result<(), Error> {
    let attention = writer.attention(false)?;
    if let Some(Temperature { slope, period }) = attention.temperature {
        writer.keys.set(SLOPE, slope);
        writer.keys.set(PERIOD, period);
    }
    // This says the same in the converter's way.
    if attention
        .rope
        .as_ref()
        .is_some_and(|rope| rope.stretch() > 1.0 && rope.attention_factor == 1.0)
    {
        writer.keys.remove("rope.scaling.attn_factor");
        writer.keys.set(YARN_WEIGHT, 1f32);
    }
    Ok(())
}
