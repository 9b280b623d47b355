//! Hugging Face folders: JSON settings beside safetensors weights.

pub(crate) mod config;
pub(crate) mod rope;
mod shards;
mod text;
mod weights;

use std::path::Path;

pub(crate) use shards::Shards;

use crate::families::Family;
use crate::settings::Settings;
use crate::weights::{Layouts, Source, Weights};
use crate::{Checkpoint, Error, SamplingDefaults, TextAssets, file};

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";
const GENERATION_CONFIG: &str = "generation_config.json";

pub(crate) fn open(folder: &Path) -> Result<Checkpoint, Error> {
    file::require(&folder.join(CONFIG), "download it into the folder of the weights")?;
    let outer = Settings::read(&folder.join(CONFIG))?;
    let (family, settings, config) = config::read(&outer)?;
    let generation = Settings::read(&folder.join(GENERATION_CONFIG))?;
    Ok(Checkpoint {
        tensors: weights::normalise(&Shards::open(folder)?, family, &config, &settings)?,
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

/// The family, its settings, and how GGUF stores every tensor but the embedding and the output.
pub(crate) fn layouts(folder: &Path) -> Result<(&'static Family, Settings, Layouts), Error> {
    let (family, settings, config) = config::read(&Settings::read(&folder.join(CONFIG))?)?;
    let shards = &Shards::open(folder)?;
    let source = Source::Folder { shards, root: weights::root(shards), settings: &settings };
    let layouts = Weights::gather(source, family, &config)?.layouts;
    Ok((family, settings, layouts))
}
