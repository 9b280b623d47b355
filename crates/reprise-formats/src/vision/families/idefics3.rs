//! Idefics3 and SmolVLM: SigLIP on each of many tiles, whose places are spelt out in the prompt.

use reprise_image::{Filter, Size};

use super::{VisionFamily, enclosed, siglip};
use crate::vision::config::Sizes;
use crate::vision::folder::Folder;
use crate::vision::mmproj::Mmproj;
use crate::{Config, Error, Part, Sizing, Tiling, Vision, VisionConfig};

const FENCE: &str = "<fake_token_around_image>";
/// transformers scales no picture beyond this.
const LONGEST_EDGE: usize = 4096;

pub(super) const IDEFICS3: VisionFamily = VisionFamily {
    language_models: &["llama"],
    model_types: &["idefics3", "smolvlm"],
    vision_defaults: r#"{"hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12,
        "num_attention_heads": 16, "patch_size": 32, "layer_norm_eps": 1e-6}"#,
    processor_defaults: r#"{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5],
        "size": {"longest_edge": 1456}, "max_image_size": {"longest_edge": 364}}"#,
    from_json,
    projector: "idefics3",
    from_gguf,
    to_gguf: |Vision { config, .. }, keys| {
        if let Sizing::Tiles { side, longest_edge, splits } = config.sizing {
            keys.set("image_size", side);
            keys.set("preproc_image_size", if splits { longest_edge } else { side });
        }
        keys.set("projector.scale_factor", config.merge);
    },
    row_break: None,
    tensors: |map| {
        siglip::tensors(map, "vision_model.")?;
        map.enter("projector.", "connector.", "mm.");
        map.plain("out", "modality_projection.proj", "model.fc")
    },
    marker: "<image>",
    placeholder: "<image>",
    layout,
};

fn from_json(folder: &Folder) -> Result<VisionConfig, Error> {
    let sizing = Sizing::Tiles {
        side: folder.size("max_image_size", "longest_edge")?,
        longest_edge: folder.size("size", "longest_edge")?.min(LONGEST_EDGE),
        splits: folder.processor.get("do_image_splitting")? != Some(false),
    };
    Ok(config(
        folder.sizes()?,
        sizing,
        folder.outer.get("scale_factor")?.unwrap_or(2),
        folder.model,
    ))
}

fn from_gguf(file: &Mmproj) -> Result<VisionConfig, Error> {
    let side: usize = file.keys.require("image_size")?;
    let longest_edge = file.keys.get("preproc_image_size")?.unwrap_or(side.saturating_mul(4));
    let sizing = Sizing::Tiles { side, longest_edge: longest_edge.min(LONGEST_EDGE), splits: true };
    Ok(config(file.sizes()?, sizing, file.keys.require("projector.scale_factor")?, file.model))
}

fn config(sizes: Sizes, sizing: Sizing, merge: usize, model: &Config) -> VisionConfig {
    VisionConfig { filter: Filter::Lanczos, ..VisionConfig::new(sizes, sizing, merge, model) }
}

fn layout(tiling: &Tiling, grid: Size) -> Vec<Part> {
    let (Size { width, height }, mut parts) = (tiling.squares(), Vec::new());
    for tile in 0..width * height {
        let (row, column) = (tile / width + 1, tile % width + 1);
        let after = if column == width { "\n" } else { "" };
        parts.extend(enclosed(&format!("{FENCE}<row_{row}_col_{column}>"), tile, grid, after));
    }
    let gap = if parts.is_empty() { "" } else { "\n" };
    parts.extend(enclosed(&format!("{gap}{FENCE}<global-img>"), width * height, grid, FENCE));
    parts
}
