//! Mistral, Ministral and Mixtral.

use super::Family;
use super::blocks::{self, Heads, PLAIN};
use super::llama::LLAMA;
use crate::hf::config as json;
use crate::weights::{Bias, Weights};
use crate::{Error, Layer};

pub(super) const MISTRAL: Family = Family {
    name: "mistral",
    hf: &["mistral", "ministral", "mistral3"],
    gguf: &["mistral3"],
    defaults: r#"{"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
        "sliding_window": 4096}"#,
    from_json: |s| {
        let window = s.get::<usize>("sliding_window")?;
        json::windowed(s, &json::attention(s)?, |_| window.is_some())
    },
    layer,
    ..LLAMA
};

pub(super) const MIXTRAL: Family = Family {
    name: "mixtral",
    hf: &["mixtral"],
    gguf: &["mixtral"],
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

fn layer(w: &mut Weights, layer: &Layer) -> Result<(), Error> {
    blocks::attention(w, layer, Heads { is_interleaved: true, ..PLAIN })?;
    blocks::mlp_norm(w)?;
    let Some(experts) = &layer.experts else { return blocks::mlp(w, Bias::Never) };
    let module = if w.has("mlp.gate.weight") { "mlp" } else { "block_sparse_moe" };
    w.weight("router", &format!("{module}.gate"), "ffn_gate_inp")?;
    blocks::experts(w, experts, &format!("{module}.experts"))
}
