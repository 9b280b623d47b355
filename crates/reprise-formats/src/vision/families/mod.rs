//! The families of vision encoders: a file for each, and the one registry.

mod gemma3;
mod gemma4;
mod gemma4_unified;
mod idefics3;
mod pixtral;
mod qwen3;
mod siglip;

use reprise_image::Size;

use super::folder::Folder;
use super::mmproj::Mmproj;
use super::tensor_map::VisionMap;
use super::{Part, Tiling, VisionConfig};
use crate::Error;

const FAMILIES: &[VisionFamily] = &[
    idefics3::IDEFICS3,
    qwen3::QWEN3,
    gemma3::GEMMA3,
    gemma4::GEMMA4,
    gemma4_unified::GEMMA4_UNIFIED,
    pixtral::PIXTRAL,
];

/// Encoders that share their settings, their tensors' names and their layout in a prompt.
pub(super) struct VisionFamily {
    /// The families of the language models that it comes with.
    pub language_models: &'static [&'static str],

    /// The values of the outer `model_type` in config.json.
    pub model_types: &'static [&'static str],
    /// Those of its classes in transformers, as JSON.
    pub vision_defaults: &'static str,
    pub processor_defaults: &'static str,
    pub from_json: fn(&Folder) -> Result<VisionConfig, Error>,

    /// Its `clip.projector_type` in GGUF.
    pub projector: &'static str,
    /// What GGUF does not keep is as in the published models.
    pub from_gguf: fn(&Mmproj) -> Result<VisionConfig, Error>,

    pub tensors: fn(&mut VisionMap) -> Result<(), Error>,

    /// See [`Vision::marker`](super::Vision::marker), and the methods after it.
    pub marker: &'static str,
    pub placeholder: &'static str,
    /// It is given the tokens across and down a tile.
    pub layout: fn(&Tiling, Size) -> Vec<Part>,
}

pub(super) fn of_model_type(model_type: &str) -> Option<&'static VisionFamily> {
    FAMILIES.iter().find(|family| family.model_types.contains(&model_type))
}

pub(super) fn of_projector(projector: &str) -> Option<&'static VisionFamily> {
    FAMILIES.iter().find(|family| family.projector == projector)
}

/// All the tokens of a tile, between two texts.
fn enclosed(before: &str, tile: usize, grid: Size, after: &str) -> Vec<Part> {
    let tokens = Part::Tokens { tile, tokens: 0..grid.width * grid.height };
    vec![Part::Markup(before.into()), tokens, Part::Markup(after.into())]
}
