//! Mixtral: Mistral with routed experts.

use super::family::Family;
use super::mistral::MISTRAL;
use crate::hf::config as json;
use crate::settings::Settings;
use crate::{Error, Graph, Layer};

pub(super) const MIXTRAL: Family = Family {
    name: "mixtral",
    graph: Graph::Mixtral,
    model_types: &["mixtral"],
    gguf_architectures: &["mixtral"],
    defaults: r#"{"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_experts": 8, "num_experts_per_tok": 2}"#,
    from_json: |s| {
        let attention = json::attention(s)?.with_window(s.get("sliding_window")?);
        let layer = Layer::sparse(attention, &json::experts(s, "intermediate_size")?);
        json::config(s, |_| Ok(layer.clone()))
    },
    from_gguf: |m| {
        let attention = m.attention()?.with_window(m.window()?);
        let layer = Layer::sparse(attention, &m.experts("feed_forward_length")?);
        m.config(|_| Ok(layer.clone()))
    },
    ..MISTRAL
};

/// Mixtral's GGUF files say `llama`, and only their experts tell them from Llama's.
pub(super) fn is_stored_as_llama(architecture: &str, metadata: &Settings) -> Result<bool, Error> {
    Ok(architecture == "llama" && metadata.get("llama.expert_count")?.unwrap_or(0usize) > 0)
}
