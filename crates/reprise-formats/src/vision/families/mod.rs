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
use super::{Part, Tiling, Vision, VisionConfig};
use crate::Error;
use crate::gguf::write::keys::Keys;

const FAMILIES: &[VisionFamily] = &[
    idefics3::IDEFICS3,
    qwen3::QWEN3,
    gemma3::GEMMA3,
    gemma4::GEMMA4,
    gemma4_unified::GEMMA4_UNIFIED,
    pixtral::PIXTRAL,
];

/// Encoders that share their settings, their tensors' names and their layout in a prompt.
pub(crate) struct VisionFamily {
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
    /// Adds its own keys under `clip.vision.`, and changes those that [`Self::from_gguf`] does not take as they are.
    pub to_gguf: fn(&Vision, &mut Keys),
    /// The token after each row of a picture, whose embedding llama.cpp wants in the file.
    pub row_break: Option<&'static str>,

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

/// A language model of this family that has none of these tokens cannot be given a picture.
pub(super) fn tokens_for_pictures(language_model: &str) -> impl Iterator<Item = &'static str> {
    let fitting = FAMILIES.iter().filter(move |it| it.language_models.contains(&language_model));
    fitting.flat_map(|family| [family.placeholder, family.marker])
}

/// All the tokens of a tile, between two texts.
fn enclosed(before: &str, tile: usize, grid: Size, after: &str) -> Vec<Part> {
    let tokens = Part::Tokens { tile, tokens: 0..grid.width * grid.height };
    vec![Part::Markup(before.into()), tokens, Part::Markup(after.into())]
}
