//! Qwen3-VL and Qwen3.5: a picture of any shape, DeepStack, and M-RoPE in the language model.

use serde_json::json;

use super::{VisionFamily, enclosed};
use crate::families::qwen3_vl;
use crate::gguf::write::keys::Keys;
use crate::settings::Settings;
use crate::tensor_map::layout::Layout;
use crate::vision::folder::Folder;
use crate::vision::mmproj::Mmproj;
use crate::vision::tensor_map::VisionMap;
use crate::{Axes, Error, Sizing, Tensor, Vision, VisionConfig, VisionRope};

/// The fewest and the most tokens of a picture, in all published models.
const TOKENS: [usize; 2] = [64, 16384];
const ROPE_BASE: f64 = 1e4;
const NORM_EPS: f32 = 1e-6;

pub(super) const QWEN3: VisionFamily = VisionFamily {
    language_models: &["qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"],
    model_types: &["qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"],
    vision_defaults: r#"{"hidden_size": 1152, "intermediate_size": 4304, "depth": 27, "num_heads": 16,
        "patch_size": 16, "spatial_merge_size": 2, "layer_norm_eps": 1e-6}"#,
    processor_defaults: r#"{"image_mean": [0.48145466, 0.4578275, 0.40821073],
        "image_std": [0.26862954, 0.26130258, 0.27577711], "size": {"shortest_edge": 3136, "longest_edge": 1003520}}"#,
    from_json,
    projector: "qwen3vl_merger",
    from_gguf,
    to_gguf,
    row_break: None,
    tensors,
    marker: "<|vision_start|><|image_pad|><|vision_end|>",
    placeholder: "<|image_pad|>",
    layout: |_, grid| enclosed("<|vision_start|>", 0, grid, "<|vision_end|>"),
};

fn from_json(folder: &Folder) -> Result<VisionConfig, Error> {
    let (vision, sizes) = (&folder.vision, folder.sizes()?);
    vision.refuse_unless("temporal_patch_size", &[json!(2)])?;
    let merge = vision.require("spatial_merge_size")?;
    // Despite their names, the edges are areas.
    let pixels =
        |key, edge| folder.processor.get(key)?.map_or_else(|| folder.size("size", edge), Ok);
    let pixels = [pixels("min_pixels", "shortest_edge")?, pixels("max_pixels", "longest_edge")?];
    let sizing = between(pixels.map(Some), sizes.patch, merge);
    let has_deepstack = folder.outer.require::<&str>("model_type")?.starts_with("qwen3_vl");
    let deepstack = qwen3_vl::deepstack(vision)?;
    Ok(VisionConfig {
        rope: Some(VisionRope::Shared(folder.rope_base(ROPE_BASE)?)),
        deepstack: if has_deepstack { deepstack } else { Vec::new() },
        axes: axes(&qwen3_vl::sections(&folder.text()?)?, vision)?,
        ..VisionConfig::new(sizes, sizing, merge, folder.model)
    })
}

fn from_gguf(file: &Mmproj) -> Result<VisionConfig, Error> {
    let (keys, mut sizes) = (&file.keys, file.sizes()?);
    // The converter writes the language model's.
    sizes.norm_eps = NORM_EPS;
    let merge = keys.get("spatial_merge_size")?.unwrap_or(2);
    let sizing =
        between([keys.get("image_min_pixels")?, keys.get("image_max_pixels")?], sizes.patch, merge);
    let flags = file.integers("is_deepstack_layers");
    Ok(VisionConfig {
        rope: Some(VisionRope::Shared(file.rope_base(ROPE_BASE)?)),
        deepstack: (0..flags.len()).filter(|&layer| flags[layer] != 0).collect(),
        axes: axes(&file.sections()?, keys)?,
        ..VisionConfig::new(sizes, sizing, merge, file.model)
    })
}

fn to_gguf(vision: &Vision, keys: &mut Keys) {
    let config = &vision.config;
    let places = vision.find_tensor("places.weight").map_or(0, Tensor::rows);
    keys.set("image_size", places.isqrt() * config.patch);
    keys.set("spatial_merge_size", config.merge);
    let flags = (0..config.layers).map(|layer| config.deepstack.contains(&layer));
    keys.set("is_deepstack_layers", Vec::from_iter(flags));
    // For the published sizes llama.cpp has limits of its own, which spare a CPU.
    if let Sizing::Between(least, most) = config.sizing
        && [least, most] != TOKENS
    {
        keys.set("image_min_pixels", least.saturating_mul(config.token_side().pow(2)));
        keys.set("image_max_pixels", most * config.token_side().pow(2));
    }
}

fn between([least, most]: [Option<usize>; 2], patch: usize, merge: usize) -> Sizing {
    let token = patch.saturating_mul(merge).saturating_pow(2).max(1);
    Sizing::Between(
        least.map_or(TOKENS[0], |it| it.div_ceil(token)),
        most.map_or(TOKENS[1], |it| it / token),
    )
}

fn axes(sections: &[usize], file: &Settings) -> Result<Axes, Error> {
    match *sections {
        [_, rows, columns, ..] => Ok(Axes::Interleaved { rows, columns }),
        _ => Err(Error::malformed(&file.path, "its language model has no sections for M-RoPE")),
    }
}

fn tensors(map: &mut VisionMap) -> Result<(), Error> {
    let hidden = map.config.hidden_size;
    map.enter("", "visual.", "v.");
    let first = map.take("patch_embed.proj.weight", "patch_embd.weight")?;
    let frames = match map.is_gguf() && !map.is_ollamas {
        true => [first, map.take("", "patch_embd.weight.1")?],
        false => first.as_matrix(2 * 3 * hidden)?.alternate(3 * hidden, 1)?,
    };
    map.kernel("patch.weight", "patch_embd.weight", &frames[0])?;
    map.kernel("second_frame.weight", "patch_embd.weight.1", &frames[1])?;
    map.part("bias", "patch", "patch_embed.proj", "patch_embd")?;
    map.plain("places", "pos_embed", "position_embd")?;

    map.each_layer("visual.blocks", |map| {
        map.biased("attn_norm", "norm1", "ln1")?;
        queries_keys_and_values(map, "weight")?;
        queries_keys_and_values(map, "bias")?;
        map.biased("attn.out", "attn.proj", "attn_out")?;
        map.biased("mlp_norm", "norm2", "ln2")?;
        map.biased("mlp.up", "mlp.linear_fc1", "ffn_up")?;
        map.biased("mlp.down", "mlp.linear_fc2", "ffn_down")
    })?;

    for (index, layer) in map.config.deepstack.iter().enumerate() {
        let hf = format!("visual.deepstack_merger_list.{index}.");
        map.enter(&format!("deepstack.{layer}."), &hf, &format!("v.deepstack.{layer}."));
        map.biased("norm", "norm", "norm")?;
        map.biased("up", "linear_fc1", "fc1")?;
        map.biased("out", "linear_fc2", "fc2")?;
    }
    map.enter("projector.", "visual.merger.", "");
    map.biased("patch_norm", "norm", "v.post_ln")?;
    map.biased("up", "linear_fc1", "mm.0")?;
    map.biased("out", "linear_fc2", "mm.2")
}

/// One `part` of the three, which all but Ollama store as one tensor.
fn queries_keys_and_values(map: &mut VisionMap, part: &str) -> Result<(), Error> {
    const NAMES: [&str; 3] = ["q", "k", "v"];
    let (hidden, gguf) = (map.config.hidden_size, format!("attn_qkv.{part}"));
    let parts = if map.is_ollamas {
        let each = NAMES.iter().map(|it| map.take("", &format!("attn_{it}.{part}")));
        each.collect::<Result<_, _>>()?
    } else {
        map.take(&format!("attn.qkv.{part}"), &gguf)?.split(&[hidden; 3])?
    };
    for (tensor, ours) in parts.iter().zip(NAMES) {
        map.put(&format!("attn.{ours}.{part}"), tensor.clone());
    }
    let is_stack = part == "bias";
    let shape = is_stack.then(|| vec![3 * hidden]);
    map.gguf_stores(&gguf, Layout { parts, is_stack, shape, permutation: None });
    Ok(())
}
