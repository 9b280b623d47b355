//! Phi-3, and the Phi-4 models that share its architecture.

use super::blocks::{self, AttentionLayout, PLAIN};
use super::family::Family;
use super::llama::LLAMA;
use crate::hf::config as json;
use crate::hf::rope::RopeKeys;
use crate::settings::Settings;
use crate::tensor_map::{Bias, TensorMap};
use crate::{Config, Error, Layer};

pub(super) const PHI3: Family = Family {
    name: "phi3",
    model_types: &["phi3"],
    gguf_architectures: &["phi3"],
    exported_as: "phi3",
    defaults: r#"{"vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 4096, "original_max_position_embeddings": 4096}"#,
    from_json,
    layer_tensors,
    ..LLAMA
};

fn from_json(s: &Settings) -> Result<Config, Error> {
    let mut rope = RopeKeys { is_partial: true, ..RopeKeys::of(s)? };
    // The first checkpoints call LongRoPE by other names.
    if matches!(rope.kind()?, "su" | "yarn") {
        rope.keys.values.insert("rope_type".into(), "longrope".into());
    }
    json::dense(s, &json::attention_with(s, &rope)?.with_window(s.get("sliding_window")?))
}

fn layer_tensors(map: &mut TensorMap, layer: &Layer) -> Result<(), Error> {
    blocks::attention(map, layer, AttentionLayout { is_fused: true, ..PLAIN })?;
    blocks::mlp_norm(map)?;
    blocks::fused_gate_and_up(map, layer, "mlp.gate_up_proj", Bias::Never)?;
    map.weight("mlp.down", "mlp.down_proj", "ffn_down")
}
