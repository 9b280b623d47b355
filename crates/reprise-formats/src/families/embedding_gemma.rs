//! EmbeddingGemma: Gemma 3, in which each token sees the later ones too.

use super::family::Family;
use super::gemma3::{self, GEMMA3};
use crate::settings::Settings;
use crate::{Activation, Error};

pub(super) const EMBEDDING_GEMMA: Family = Family {
    name: "embeddinggemma",
    model_types: &[],
    gguf_architectures: &["gemma-embedding"],
    exported_as: "gemma-embedding",
    from_json: |s| Ok(gemma3::from_json(s)?.into_encoder(Activation::GeluTanh)),
    from_gguf: |m| {
        let layers = gemma3::from_gguf(m)?.layers;
        m.encoder_config(Activation::GeluTanh, |n| Ok(layers[n].clone()))
    },
    // llama.cpp's converter leaves them out unless it is told otherwise.
    dense_layers: &["dense_2", "dense_3"],
    ..GEMMA3
};

/// Its config has Gemma 3's `model_type`.
pub(super) fn is_stored_as_gemma3(model_type: &str, s: &Settings) -> Result<bool, Error> {
    Ok(GEMMA3.model_types.contains(&model_type)
        && s.get("use_bidirectional_attention")? == Some(true))
}
