//! Mistral and Ministral: Llama, with windows and without biases.

use super::blocks::{self, AttentionLayout, PLAIN};
use super::family::Family;
use super::llama::LLAMA;
use crate::hf::config as json;
use crate::tensor_map::{Bias, TensorMap};
use crate::{Error, Layer};

pub(super) const MISTRAL: Family = Family {
    name: "mistral",
    model_types: &["mistral", "ministral", "mistral3"],
    gguf_architectures: &[],
    defaults: r#"{"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
        "sliding_window": 4096}"#,
    from_json: |s| {
        let window = s.get::<usize>("sliding_window")?;
        json::windowed(s, &json::attention(s)?, |_| window.is_some())
    },
    layer_tensors,
    ..LLAMA
};

/// Mixtral shares this, so a layer may have experts.
fn layer_tensors(map: &mut TensorMap, layer: &Layer) -> Result<(), Error> {
    blocks::attention(map, layer, AttentionLayout { is_interleaved: true, ..PLAIN })?;
    blocks::mlp_norm(map)?;
    let Some(experts) = &layer.experts else { return blocks::mlp(map, Bias::Never) };
    let module = if map.has("mlp.gate.weight") { "mlp" } else { "block_sparse_moe" };
    map.weight("router", &format!("{module}.gate"), "ffn_gate_inp")?;
    blocks::experts(map, experts, &format!("{module}.experts"))
}
