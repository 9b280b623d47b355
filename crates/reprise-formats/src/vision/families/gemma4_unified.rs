//! The Gemma 4 models that have no layers for pictures: each token's pixels go through norms and two matrices.

use super::VisionFamily;
use super::gemma4::{self, GEMMA4, MERGE};
use crate::vision::tensor_map::VisionMap;
use crate::{Error, Vision, VisionConfig};

pub(super) const GEMMA4_UNIFIED: VisionFamily = VisionFamily {
    model_types: &["gemma4_unified"],
    vision_defaults: r#"{"mm_embed_dim": 3840, "intermediate_size": 0, "num_hidden_layers": 0,
        "num_attention_heads": 0, "patch_size": 16, "rms_norm_eps": 1e-6}"#,
    from_json: |folder| gemma4::from_json(folder, Some("vision")).map(without_layers),
    projector: "gemma4uv",
    from_gguf: |file| gemma4::from_gguf(file).map(without_layers),
    to_gguf: |Vision { config, .. }, keys| {
        // Only the product of these two counts.
        let merge = if config.patch.is_multiple_of(MERGE) { MERGE } else { 1 };
        gemma4::write_sizes(config.patch / merge, merge, keys);
        keys.set("attention.layer_norm_epsilon", config.projector_eps);
    },
    tensors,
    ..GEMMA4
};

fn without_layers(config: VisionConfig) -> VisionConfig {
    // The layer norms have PyTorch's default epsilon.
    VisionConfig {
        patch: config.patch.saturating_mul(config.merge),
        merge: 1,
        norm_eps: 1e-5,
        ..config
    }
}

fn tensors(map: &mut VisionMap) -> Result<(), Error> {
    map.enter("", "vision_embedder.", "v.");
    map.biased("pixel_norm", "patch_ln1", "patch_norm.1")?;
    map.biased("patch", "patch_dense", "patch_embd")?;
    for name in ["patch_norm.1.weight", "patch_norm.1.bias", "patch_embd.weight"] {
        map.gguf_permutes(name, gemma4::planar(map.config.patch));
    }
    map.biased("patch_norm", "patch_ln2", "patch_norm.2")?;
    map.biased("embed_norm", "pos_norm", "patch_norm.3")?;
    let places = map.take("pos_embedding", "position_embd.weight")?;
    let tables = match map.is_gguf() {
        true => places.unstack(2)?,
        false => places.as_matrix(places.rows())?.alternate(places.rows() / 2, 1)?.into(),
    };
    gemma4::put_places(map, tables);
    gemma4::projection(map)
}
