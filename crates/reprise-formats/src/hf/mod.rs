//! Hugging Face folders: JSON settings beside safetensors weights.

mod config;
mod shards;
mod text;
mod weights;

use std::path::Path;

use crate::family::Family;
use crate::settings::Settings;
use crate::{Checkpoint, Error, SamplingDefaults, TextAssets, file};

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";
const GENERATION_CONFIG: &str = "generation_config.json";

pub(crate) fn open(folder: &Path) -> Result<Checkpoint, Error> {
    file::require(&folder.join(CONFIG), "download it into the folder of the weights")?;
    let outer = Settings::read(&folder.join(CONFIG))?;
    let settings = config::of_language_model(&outer)?;
    let family = Family::find(settings.require("model_type")?, |family| family.hf)?;
    let config = config::read(family, &settings)?;
    let generation = Settings::read(&folder.join(GENERATION_CONFIG))?;
    Ok(Checkpoint {
        tensors: weights::normalise(
            &shards::Shards::open(folder)?,
            family,
            config.layers,
            &settings,
        )?,
        sampling: SamplingDefaults::from_generation_config(&generation)?,
        text: text::read(folder, &[&outer, &settings, &generation])?,
        format: "safetensors",
        config,
    })
}

pub(crate) fn open_text(folder: &Path) -> Result<TextAssets, Error> {
    let outer = Settings::read(&folder.join(CONFIG))?;
    let generation = Settings::read(&folder.join(GENERATION_CONFIG))?;
    text::read(folder, &[&outer, &config::of_language_model(&outer)?, &generation])
}
