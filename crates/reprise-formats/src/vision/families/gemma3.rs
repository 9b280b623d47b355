//! Gemma 3: SigLIP on one square, pooled to tokens that see each other in every layer.

use reprise_image::Filter;

use super::{VisionFamily, enclosed, siglip};
use crate::tensor_map::layout::Layout;
use crate::vision::config::Sizes;
use crate::vision::folder::Folder;
use crate::vision::tensor_map::VisionMap;
use crate::{BothWays, Config, Error, Merging, Sizing, Vision, VisionConfig};

const MERGE: usize = 4;

pub(super) const GEMMA3: VisionFamily = VisionFamily {
    language_models: &["gemma3"],
    model_types: &["gemma3"],
    vision_defaults: r#"{"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12,
        "num_attention_heads": 12, "image_size": 224, "patch_size": 16, "layer_norm_eps": 1e-6}"#,
    processor_defaults: r#"{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}"#,
    from_json,
    projector: "gemma3",
    from_gguf: |file| {
        let merge = file.keys.get("projector.scale_factor")?.unwrap_or(MERGE);
        Ok(config(file.sizes()?, file.keys.require("image_size")?, merge, file.model))
    },
    to_gguf: |Vision { config, .. }, keys| {
        if let Sizing::Square(side) = config.sizing {
            keys.set("image_size", side);
        }
        keys.set_some("projector.scale_factor", Some(config.merge).filter(|&it| it != MERGE));
    },
    row_break: None,
    tensors,
    marker: "<start_of_image>",
    placeholder: "<image_soft_token>",
    layout: |_, grid| enclosed("\n\n<start_of_image>", 0, grid, "<end_of_image>\n\n"),
};

fn from_json(folder: &Folder) -> Result<VisionConfig, Error> {
    let (sizes, side) = (folder.sizes()?, folder.vision.require::<usize>("image_size")?);
    let tokens_across = folder.outer.get::<usize>("mm_tokens_per_image")?.unwrap_or(256).isqrt();
    let merge = side.checked_div(sizes.patch.saturating_mul(tokens_across)).unwrap_or(0);
    Ok(config(sizes, side, merge, folder.model))
}

fn config(sizes: Sizes, side: usize, merge: usize, model: &Config) -> VisionConfig {
    VisionConfig {
        filter: Filter::Bilinear,
        merging: Merging::Mean(1.0),
        both_ways: BothWays::Always,
        ..VisionConfig::new(sizes, Sizing::Square(side), merge, model)
    }
}

fn tensors(map: &mut VisionMap) -> Result<(), Error> {
    // transformers 5 saves the tower without its inner name.
    let is_flat = map.has("vision_tower.post_layernorm.weight", "");
    siglip::tensors(map, if is_flat { "vision_tower." } else { "vision_tower.vision_model." })?;

    map.enter("projector.", "multi_modal_projector.", "mm.");
    let mut norm = map.take("mm_soft_emb_norm.weight", "soft_emb_norm.weight")?;
    // The converter has added it already.
    if !map.is_gguf() {
        norm = norm.mapped(map.config.hidden_size, |value| value + 1.0)?;
    }
    map.gguf_stores("soft_emb_norm.weight", Layout::of(norm.clone()));
    map.put("norm.weight", norm);
    let projection = map.take("mm_input_projection_weight", "input_projection.weight")?;
    if projection.dtype().is_quantised() {
        let problem =
            "it is stored transposed, and so cannot be quantised; convert the encoder again".into();
        return Err(Error::InvalidTensor { name: projection.name().into(), problem });
    }
    map.put("out.weight", projection.transposed()?);
    map.gguf_stores("input_projection.weight", Layout::of(projection));
    Ok(())
}
