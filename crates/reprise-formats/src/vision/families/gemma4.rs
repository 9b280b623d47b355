//! Gemma 4: the language model's kind of layer, on as many patches as fit a budget of tokens.

use serde_json::json;

use super::{VisionFamily, enclosed};
use crate::gguf::write::keys::Keys;
use crate::tensor_map::layout::{Layout, Permutation};
use crate::vision::config::Sizes;
use crate::vision::folder::Folder;
use crate::vision::mmproj::Mmproj;
use crate::vision::tensor_map::VisionMap;
use crate::{BothWays, Config, Error, Merging, Sizing, Tensor, Vision, VisionConfig, VisionRope};

const TOKENS: usize = 280;
pub(super) const MERGE: usize = 3;
const ROPE_BASE: f64 = 100.0;

pub(super) const GEMMA4: VisionFamily = VisionFamily {
    language_models: &["gemma4"],
    model_types: &["gemma4"],
    vision_defaults: r#"{"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16,
        "num_attention_heads": 12, "patch_size": 16, "rms_norm_eps": 1e-6}"#,
    processor_defaults: r#"{"do_normalize": false}"#,
    from_json: |folder| {
        let config = from_json(folder, None)?;
        folder
            .vision
            .refuse_unless("head_dim", &[json!(config.hidden_size.checked_div(config.heads))])?;
        Ok(with_layers(config, folder.rope_base(ROPE_BASE)?))
    },
    projector: "gemma4v",
    from_gguf: |file| Ok(with_layers(from_gguf(file)?, ROPE_BASE)),
    to_gguf: |Vision { config, .. }, keys| {
        // llama.cpp's graph has the step to -1 and 1.
        keys.set("image_mean", Vec::from_iter((0..3).map(|it| config.mean[it] - config.std[it])));
        keys.set("image_std", config.std.map(|it| it * 2.0).to_vec());
        write_sizes(config.patch, config.merge, keys);
    },
    row_break: None,
    tensors,
    marker: "<|image|>",
    placeholder: "<|image|>",
    layout: |_, grid| enclosed("<|image>", 0, grid, "<image|>"),
};

/// `usual` is what `use_bidirectional_attention` is if the config leaves it out.
pub(super) fn from_json(folder: &Folder, usual: Option<&str>) -> Result<VisionConfig, Error> {
    const BOTH_WAYS: &str = "use_bidirectional_attention";
    let text = folder.text()?;
    text.refuse_unless("pad_token_id", &[json!(0)])?;
    let both_ways = text.values.get(BOTH_WAYS).map_or(usual, |it| it.as_str()) == Some("vision");
    let tokens = folder.processor.get("max_soft_tokens")?.unwrap_or(TOKENS);
    let merge = folder.vision.get("pooling_kernel_size")?.unwrap_or(MERGE);
    let config = config(folder.sizes()?, tokens, merge, both_ways, folder.model);
    Ok(VisionConfig { has_planar_patches: false, ..config })
}

/// The published models that read a picture in one direction are those with an embedding for each layer.
pub(super) fn from_gguf(file: &Mmproj) -> Result<VisionConfig, Error> {
    let merge = file.keys.get("projector.scale_factor")?.unwrap_or(MERGE);
    Ok(config(file.sizes()?, TOKENS, merge, file.model.per_layer_size == 0, file.model))
}

pub(super) fn write_sizes(patch: usize, merge: usize, keys: &mut Keys) {
    // llama.cpp requires this key and has no use for it. The number is its converter's.
    keys.set("image_size", 224_usize);
    keys.set("patch_size", patch);
    keys.set_some("projector.scale_factor", Some(merge).filter(|&it| it != MERGE));
}

fn config(
    sizes: Sizes,
    tokens: usize,
    merge: usize,
    both_ways: bool,
    model: &Config,
) -> VisionConfig {
    let both_ways = if both_ways { BothWays::InWindows } else { BothWays::Never };
    VisionConfig { both_ways, ..VisionConfig::new(sizes, Sizing::Budget(tokens), merge, model) }
}

fn with_layers(config: VisionConfig, rope_base: f64) -> VisionConfig {
    VisionConfig {
        // The encoder itself takes each colour from 0 and 1 to -1 and 1.
        mean: std::array::from_fn(|it| config.mean[it] + config.std[it] / 2.0),
        std: config.std.map(|it| it / 2.0),
        attention_scale: 1.0,
        rope: Some(VisionRope::Split(rope_base)),
        merging: Merging::Mean((config.hidden_size as f32).sqrt()),
        ..config
    }
}

fn tensors(map: &mut VisionMap) -> Result<(), Error> {
    map.enter("", "vision_tower.patch_embedder.", "v.");
    let kernel = map.take("input_proj.weight", "patch_embd.weight")?;
    map.kernel("patch.weight", "patch_embd.weight", &kernel)?;
    if !map.is_gguf() {
        map.gguf_permutes("patch_embd.weight", planar(map.config.patch));
    }
    let places = map.take("position_embedding_table", "position_embd.weight")?;
    put_places(map, places.unstack(2)?);

    map.each_layer("vision_tower.encoder.layers", |map| {
        map.plain("attn_norm", "input_layernorm", "ln1")?;
        for (ours, hf) in [("q", "q"), ("k", "k"), ("v", "v"), ("out", "o")] {
            clipped(
                map,
                &format!("attn.{ours}"),
                &format!("self_attn.{hf}_proj"),
                &format!("attn_{ours}"),
            )?;
        }
        map.plain("attn.q_norm", "self_attn.q_norm", "attn_q_norm")?;
        map.plain("attn.k_norm", "self_attn.k_norm", "attn_k_norm")?;
        map.unweighted_norm("attn.v_norm", map.config.head_dim())?;
        map.plain("attn_post_norm", "post_attention_layernorm", "attn_post_norm")?;
        map.plain("mlp_norm", "pre_feedforward_layernorm", "ln2")?;
        for part in ["gate", "up", "down"] {
            clipped(
                map,
                &format!("mlp.{part}"),
                &format!("mlp.{part}_proj"),
                &format!("ffn_{part}"),
            )?;
        }
        map.plain("mlp_post_norm", "post_feedforward_layernorm", "ffn_post_norm")
    })?;

    map.enter("projector.", "vision_tower.", "v.");
    if map.has("std_bias", "std_bias") {
        map.parameter("shift.weight", "std_bias", "std_bias")?;
        map.parameter("scale.weight", "std_scale", "std_scale")?;
    }
    projection(map)
}

/// A matrix, with the bounds of its inputs and outputs if it has any.
fn clipped(map: &mut VisionMap, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
    map.plain(ours, &format!("{hf}.linear"), gguf)?;
    if !map.has(&format!("{hf}.input_min"), &format!("{gguf}.input_min")) {
        return Ok(());
    }
    let bounds = ["input_min", "input_max", "output_min", "output_max"];
    bounds.into_iter().try_for_each(|bound| map.part(bound, ours, hf, gguf))
}

/// Takes the table for columns, and that for rows.
pub(super) fn put_places(map: &mut VisionMap, tables: Vec<Tensor>) {
    map.put("columns.weight", tables[0].clone());
    map.put("rows.weight", tables[1].clone());
    map.gguf_stores(
        "position_embd.weight",
        Layout { parts: tables, is_stack: true, ..Layout::default() },
    );
}

/// A folder has a patch's values pixel after pixel, and GGUF colour after colour.
pub(super) fn planar(patch: usize) -> Permutation {
    let pixels = patch * patch;
    Permutation {
        len: 3 * pixels,
        is_of_columns: true,
        source: Box::new(move |at| at % pixels * 3 + at / pixels),
    }
}

pub(super) fn projection(map: &mut VisionMap) -> Result<(), Error> {
    map.enter("projector.", "embed_vision.", "mm.");
    map.unweighted_norm("norm", map.config.hidden_size)?;
    map.plain("out", "embedding_projection", "input_projection")
}
