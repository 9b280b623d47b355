//! GGUF files.

mod config;
mod header;
mod rope;
mod split;
mod text;
mod weights;

use std::path::Path;

pub(crate) use config::Metadata;
pub(crate) use split::SplitName;

use crate::families::Family;
use crate::settings::Settings;
use crate::{Checkpoint, Error, SamplingDefaults, TextAssets};

pub(crate) fn open(path: &Path) -> Result<Checkpoint, Error> {
    let mut first = split::first_part(path)?;
    let architecture = first.metadata.require("general.architecture")?;
    let family = family(architecture, &first.metadata)?;
    first.metadata.refuse_unless("general.type", &["model".into()])?;
    // Such weights expect their inputs rotated.
    first.metadata.refuse_unless("prism.hadamard.version", &[])?;
    let mut stored = split::tensors_of_all_parts(&first)?;
    let config = Metadata::new(&first, architecture, &mut stored)?.read(family)?;
    Ok(Checkpoint {
        tensors: weights::normalise(stored, family, &config, &first.file.path)?,
        sampling: SamplingDefaults::from_gguf(&first.metadata)?,
        text: text::take(&mut first)?,
        format: "GGUF",
        config,
    })
}

fn family(architecture: &str, metadata: &Settings) -> Result<&'static Family, Error> {
    // Mixtral's files say `llama`.
    let is_mixtral =
        architecture == "llama" && metadata.get("llama.expert_count")?.unwrap_or(0usize) > 0;
    Family::find(if is_mixtral { "mixtral" } else { architecture }, |family| family.gguf)
}

pub(crate) fn open_text(path: &Path) -> Result<TextAssets, Error> {
    text::take(&mut split::first_part(path)?)
}
