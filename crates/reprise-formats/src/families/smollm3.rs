//! SmolLM3: Llama, with some layers that have no RoPE.

use super::blocks::ends_period;
use super::family::Family;
use super::llama::LLAMA;
use crate::gguf::read::metadata::Metadata;
use crate::hf::config as json;
use crate::settings::Settings;
use crate::{Config, Error, Mixer};

pub(super) const SMOLLM3: Family = Family {
    name: "smollm3",
    model_types: &["smollm3"],
    gguf_architectures: &["smollm3"],
    exported_as: "smollm3",
    defaults: r#"{"vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36, "num_attention_heads": 16,
        "num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6, "tie_word_embeddings": true}"#,
    from_json,
    from_gguf,
    to_gguf: |writer| {
        writer
            .per_layer_flags("attention.rope_pattern", |it| it.is_some_and(|it| it.rope.is_some()));
        Ok(())
    },
    ..LLAMA
};

fn from_json(s: &Settings) -> Result<Config, Error> {
    let period = s.get("no_rope_layer_interval")?.unwrap_or(4);
    // Despite the name, a layer that has RoPE is marked with 1.
    let marks = s.per_layer("no_rope_layers", json::layer_count(s)?)?;
    let has_rope = |n| has_rope(marks.as_deref(), period, n);
    let has_window =
        s.get::<usize>("sliding_window")?.is_some() && s.get("use_sliding_window")? == Some(true);
    Ok(keep_rope(
        json::windowed(s, &json::attention(s)?, |n| has_window && !has_rope(n))?,
        has_rope,
    ))
}

fn from_gguf(m: &Metadata) -> Result<Config, Error> {
    let marks = m.keys.per_layer("attention.rope_pattern", m.layers)?;
    Ok(keep_rope((LLAMA.from_gguf)(m)?, |n| has_rope(marks.as_deref(), 4, n)))
}

fn has_rope(marks: Option<&[usize]>, period: usize, n: usize) -> bool {
    marks.map_or(!ends_period(n, period), |marks| marks[n] != 0)
}

fn keep_rope(mut config: Config, has_rope: impl Fn(usize) -> bool) -> Config {
    for (n, layer) in config.layers.iter_mut().enumerate() {
        if let Mixer::Attention(attention) = &mut layer.mixer {
            attention.rope.take_if(|_| !has_rope(n));
        }
    }
    config
}
