//! SigLIP's tensors, which Idefics3 and Gemma 3 share.

use crate::Error;
use crate::vision::tensor_map::VisionMap;

/// `root` is what a folder's names start with.
pub fn tensors(map: &mut VisionMap, root: &str) -> Result<(), Error> {
    map.enter("", root, "v.");
    let kernel = map.take("embeddings.patch_embedding.weight", "patch_embd.weight")?;
    map.kernel("patch.weight", "patch_embd.weight", &kernel)?;
    map.part("bias", "patch", "embeddings.patch_embedding", "patch_embd")?;
    map.plain("places", "embeddings.position_embedding", "position_embd")?;
    map.biased("projector.patch_norm", "post_layernorm", "post_ln")?;
    map.each_layer(&format!("{root}encoder.layers"), |map| {
        map.biased("attn_norm", "layer_norm1", "ln1")?;
        for part in ["q", "k", "v", "out"] {
            map.biased(
                &format!("attn.{part}"),
                &format!("self_attn.{part}_proj"),
                &format!("attn_{part}"),
            )?;
        }
        map.biased("mlp_norm", "layer_norm2", "ln2")?;
        map.biased("mlp.up", "mlp.fc1", "ffn_up")?;
        map.biased("mlp.down", "mlp.fc2", "ffn_down")
    })?;
    swap_misnamed_matrices(map);
    Ok(())
}

/// The first converter, whose files are still the most used ones, gave each of an MLP's two matrices the other's name.
fn swap_misnamed_matrices(map: &mut VisionMap) {
    let (mlp_size, up) = (map.config.mlp_size, map.tensors.get("layers.0.mlp.up.weight"));
    if map.is_gguf() && up.is_some_and(|up| up.rows() != mlp_size && up.cols() == mlp_size) {
        let other = |name: String| match name.contains("mlp.up") {
            true => name.replace("mlp.up", "mlp.down"),
            false => name.replace("mlp.down", "mlp.up"),
        };
        let all = std::mem::take(&mut map.tensors).into_iter();
        map.tensors = all.map(|(name, tensor)| (other(name), tensor)).collect();
    }
}
