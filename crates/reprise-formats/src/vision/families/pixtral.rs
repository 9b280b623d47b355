//! Mistral 3's Pixtral encoder: Llama's kind of layer, and a token after each row of a picture.

use reprise_image::Size;
use serde_json::json;

use super::VisionFamily;
use crate::tensor::Interleaving;
use crate::tensor_map::layout::{Layout, Permutation};
use crate::vision::folder::Folder;
use crate::vision::mmproj::Mmproj;
use crate::vision::tensor_map::VisionMap;
use crate::{Activation, Error, Merging, Part, Sizing, Tiling, Vision, VisionConfig, VisionRope};

const ROPE_BASE: f64 = 1e4;
const ROW_BREAK: &str = "[IMG_BREAK]";

pub(super) const PIXTRAL: VisionFamily = VisionFamily {
    language_models: &["mistral", "llama"],
    model_types: &["mistral3"],
    vision_defaults: r#"{"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24,
        "num_attention_heads": 16, "patch_size": 16, "hidden_act": "gelu", "layer_norm_eps": 1e-5}"#,
    processor_defaults: r#"{"image_mean": [0.48145466, 0.4578275, 0.40821073],
        "image_std": [0.26862954, 0.26130258, 0.27577711], "size": {"longest_edge": 1024}}"#,
    from_json,
    projector: "pixtral",
    from_gguf,
    to_gguf: |Vision { config, .. }, keys| {
        if let Sizing::Edge(longest) = config.sizing {
            keys.set("image_size", longest);
        }
        keys.set("spatial_merge_size", config.merge);
    },
    row_break: Some(ROW_BREAK),
    tensors,
    marker: "[IMG]",
    placeholder: "[IMG]",
    layout,
};

fn from_json(folder: &Folder) -> Result<VisionConfig, Error> {
    folder.outer.refuse_unless("vision_feature_layer", &[json!(-1)])?;
    folder.outer.refuse_unless("projector_hidden_act", &[json!("gelu")])?;
    let sizing = Sizing::Edge(folder.size("size", "longest_edge")?);
    let merge = folder.outer.get("spatial_merge_size")?.unwrap_or(2);
    let config = VisionConfig::new(folder.sizes()?, sizing, merge, folder.model);
    Ok(complete(config, folder.rope_base(ROPE_BASE)?, folder.model.norm_eps))
}

fn from_gguf(file: &Mmproj) -> Result<VisionConfig, Error> {
    let (keys, mut sizes) = (&file.keys, file.sizes()?);
    // GGUF does not tell the two forms apart.
    if sizes.activation == Activation::GeluTanh {
        sizes.activation = Activation::Gelu;
    }
    let (sizing, merge) =
        (Sizing::Edge(keys.require("image_size")?), keys.get("spatial_merge_size")?);
    let config = VisionConfig::new(sizes, sizing, merge.unwrap_or(1), file.model);
    Ok(complete(config, file.rope_base(ROPE_BASE)?, file.model.norm_eps))
}

fn complete(config: VisionConfig, rope_base: f64, projector_eps: f32) -> VisionConfig {
    let rope = Some(VisionRope::Alternating(rope_base));
    VisionConfig { rope, merging: Merging::ByValue, projector_eps, ..config }
}

fn tensors(map: &mut VisionMap) -> Result<(), Error> {
    map.enter("", "vision_tower.", "v.");
    let kernel = map.take("patch_conv.weight", "patch_embd.weight")?;
    map.kernel("patch.weight", "patch_embd.weight", &kernel)?;
    map.plain("embed_norm", "ln_pre", "pre_ln")?;
    map.each_layer("vision_tower.transformer.layers", |map| {
        map.plain("attn_norm", "attention_norm", "ln1")?;
        rotated(map, "q")?;
        rotated(map, "k")?;
        map.plain("attn.v", "attention.v_proj", "attn_v")?;
        map.plain("attn.out", "attention.o_proj", "attn_out")?;
        map.plain("mlp_norm", "ffn_norm", "ln2")?;
        ["gate", "up", "down"].into_iter().try_for_each(|part| {
            map.plain(
                &format!("mlp.{part}"),
                &format!("feed_forward.{part}_proj"),
                &format!("ffn_{part}"),
            )
        })
    })?;

    map.enter("projector.", "multi_modal_projector.", "mm.");
    // The first Pixtral merges no patches.
    if !map.is_gguf() || map.config.merge > 1 || map.has("", "patch_merger.weight") {
        map.plain("patch_norm", "norm", "input_norm")?;
        map.plain("merger", "patch_merger.merging_layer", "patch_merger")?;
    }
    let name =
        if map.has("linear_1.bias", "1.bias") { VisionMap::biased } else { VisionMap::plain };
    name(map, "up", "linear_1", "1")?;
    name(map, "out", "linear_2", "2")
}

/// The queries or the keys, whose rows GGUF stores with RoPE's pairs side by side.
fn rotated(map: &mut VisionMap, part: &str) -> Result<(), Error> {
    let (head_dim, gguf) = (map.config.head_dim(), format!("attn_{part}.weight"));
    let order = Interleaving { head_dim, pairs: head_dim / 2 };
    let mut tensor = map.take(&format!("attention.{part}_proj.weight"), &gguf)?;
    if map.is_gguf() && !map.is_ollamas {
        tensor = tensor.interleaved(order)?;
    }
    let source = Box::new(move |row| order.plain_row(row));
    map.gguf_stores(&gguf, Layout::of(tensor.clone()));
    map.gguf_permutes(
        &gguf,
        Permutation { len: map.config.hidden_size, is_of_columns: false, source },
    );
    map.put(&format!("attn.{part}.weight"), tensor);
    Ok(())
}

fn layout(_: &Tiling, Size { width, height }: Size) -> Vec<Part> {
    let row = |row: usize| {
        let after = if row + 1 < height { ROW_BREAK } else { "[IMG_END]" };
        [
            Part::Tokens { tile: 0, tokens: row * width..(row + 1) * width },
            Part::Markup(after.into()),
        ]
    };
    (0..height).flat_map(row).collect()
}
