//! Gemma 2: Gemma 3 with one RoPE, a window in every other layer, and a cap on scores in place of norms on queries and keys.

use super::blocks::{BIASED, ends_period};
use super::family::Family;
use super::gemma3::{self, GEMMA3};
use crate::config::inverse_root;
use crate::gguf::read::metadata::Metadata;
use crate::hf::config as json;
use crate::settings::Settings;
use crate::{Attention, Config, Error, Layer};

/// Both formats spell it alike.
const CAP: &str = "attn_logit_softcapping";

pub(super) const GEMMA2: Family = Family {
    name: "gemma2",
    model_types: &["gemma2"],
    gguf_architectures: &["gemma2"],
    exported_as: "gemma2",
    defaults: r#"{"vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 8192,
        "tie_word_embeddings": true, "query_pre_attn_scalar": 256, "sliding_window": 4096,
        "final_logit_softcapping": 30, "attn_logit_softcapping": 50}"#,
    from_json,
    // The first files lack these.
    correct_gguf: |m| {
        m.keys.fill(r#"{"attention.sliding_window": 4096, "attn_logit_softcapping": 50, "final_logit_softcapping": 30}"#)
    },
    from_gguf,
    to_gguf: |writer| {
        writer.keys.set_some(CAP, writer.attention(false)?.cap);
        writer.windows()
    },
    layer_tensors: |map, layer| gemma3::layer_tensors(map, layer, BIASED),
    ..GEMMA3
};

fn from_json(s: &Settings) -> Result<Config, Error> {
    let scale = inverse_root(s.require("query_pre_attn_scalar")?);
    let attention = Attention { scale, cap: s.get(CAP)?, ..json::attention(s)? };
    gemma3::with_gelu_and_cap(json::windowed(s, &attention, |n| !ends_period(n, 2))?, s)
}

fn from_gguf(m: &Metadata) -> Result<Config, Error> {
    let mut attention = Attention { cap: m.keys.get(CAP)?, ..m.attention()? };
    // GGUF does not keep the scale. Only the 27B model's, with its 46 layers, is not the usual one.
    if m.layers == 46 {
        attention.scale =
            inverse_root(m.keys.require::<f64>("embedding_length")? / attention.heads as f64);
    }
    let (windows, size) = (m.windows(2)?, m.keys.require("feed_forward_length")?);
    gemma3::with_gelu_and_cap(
        m.config(|n| Ok(Layer::dense(attention.with_window(windows[n]), size)))?,
        &m.keys,
    )
}
