//! GGUF files.

mod config;
mod header;
mod split;
mod text;
mod weights;

use std::path::Path;

pub(crate) use split::SplitName;

use crate::family::Family;
use crate::{Checkpoint, Error, SamplingDefaults, TextAssets};

pub(crate) fn open(path: &Path) -> Result<Checkpoint, Error> {
    let mut first = split::first_part(path)?;
    let family =
        Family::find(first.metadata.require("general.architecture")?, |family| family.gguf)?;
    first.metadata.refuse_unless("general.type", &["model".into()])?;
    let mut config = config::read(family, &first)?;

    let mut stored = split::tensors_of_all_parts(&first)?;
    if let Some(divisors) = stored.remove("rope_freqs.weight") {
        config.rope.divisors = Some(divisors.expect_shape(&[config.rope.dims / 2])?.to_f32()?);
        config = config.validated(&first.file.path)?;
    }
    Ok(Checkpoint {
        tensors: weights::normalise(stored, family, &config, &first.file.path)?,
        sampling: SamplingDefaults::from_gguf(&first.metadata)?,
        text: text::take(&mut first)?,
        format: "GGUF",
        config,
    })
}

pub(crate) fn open_text(path: &Path) -> Result<TextAssets, Error> {
    text::take(&mut split::first_part(path)?)
}
