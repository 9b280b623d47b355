//! A checkpoint from a GGUF file.

use std::collections::BTreeMap;
use std::path::Path;

use super::companion;
use super::folder::LanguageModel;
use crate::file::{ON_DISK, Remote};
use crate::gguf::read::metadata::Metadata;
use crate::gguf::read::tensors::take;
use crate::gguf::read::{extras, split, text};
use crate::gguf::spec;
use crate::tensor_map::{EMBED, OUTPUT, Source};
use crate::{
    Checkpoint, Config, Error, Family, Mixer, SamplingDefaults, Tensor, TextAssets, families,
};

pub(super) fn open(path: &Path, remote: Remote<'_>) -> Result<Checkpoint, Error> {
    let mut first = split::first_part(path, remote)?;
    companion::refuse(&first)?;
    let architecture = first.metadata.require("general.architecture")?;
    let family = families::of_gguf(architecture, &first.metadata)?;
    // Such weights expect their inputs rotated.
    first.metadata.refuse_unless("prism.hadamard.version", &[])?;
    let mut stored = split::tensors_of_all_parts(&first, remote)?;
    let mut metadata = Metadata::new(&first, architecture, &mut stored)?;
    let (family, config) = match extras::folder_config(&first.metadata)? {
        Some(config_json) => {
            let LanguageModel { family, config, .. } = LanguageModel::read(&config_json)?;
            (family, with_tiled_heads(config))
        }
        None => {
            (family.correct_gguf)(&mut metadata);
            let config = (family.from_gguf)(&metadata)?;
            metadata.refuse_unread(config.max_context)?;
            (family, config.validated(&first.file.path)?)
        }
    };
    let tensors = tensors(stored, family, &config, &first.file.path)?;
    let mut text = text::take(&mut first)?;
    text::truncate(&mut text, config.vocab_size);
    Ok(Checkpoint {
        tensors,
        sampling: SamplingDefaults::from_gguf(&first.metadata)?,
        text,
        format: "GGUF",
        family,
        config,
    })
}

pub(super) fn open_text(path: &Path) -> Result<TextAssets, Error> {
    text::take(&mut split::first_part(path, ON_DISK)?)
}

/// A folder's config knows nothing of the order that DeltaNet's value heads have in GGUF.
fn with_tiled_heads(mut config: Config) -> Config {
    for layer in &mut config.layers {
        if let Mixer::Delta(delta) = &mut layer.mixer {
            delta.is_tiled = delta.key_heads != delta.value_heads;
        }
    }
    config
}

/// Gives the tensors their normalised names and row order.
fn tensors(
    mut stored: BTreeMap<String, Tensor>,
    family: &Family,
    config: &Config,
    path: &Path,
) -> Result<BTreeMap<String, Tensor>, Error> {
    let embed = stored.remove(spec::EMBED);
    let embed = embed.ok_or_else(|| Error::MissingTensor { name: spec::EMBED.into() })?;
    let mut tensors = family.tensors(Source::Gguf(&mut stored), config)?;
    tensors.insert(EMBED.into(), embed.renamed(EMBED.into()));
    if stored.contains_key(spec::OUTPUT) {
        tensors.insert(OUTPUT.into(), take(&mut stored, spec::OUTPUT)?);
    }
    // Converters keep only what the model computes with, so running without a tensor would be wrong.
    match stored.keys().next() {
        Some(name) => Err(Error::unsupported(path, format!("the extra tensor {name}"))),
        None => Ok(tensors),
    }
}
