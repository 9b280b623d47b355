//! GGUF files.

mod config;
pub(crate) mod extras;
mod header;
mod rope;
mod split;
mod text;
mod weights;
mod writer;

use std::path::Path;

pub(crate) use config::Metadata;
pub(crate) use rope::write as write_rope;
pub(crate) use split::SplitName;
pub(crate) use text::write as write_text;
pub(crate) use weights::{EMBED, block_of};
pub(crate) use writer::{Keys, header_bytes};

use crate::families::Family;
use crate::settings::Settings;
use crate::{Checkpoint, Error, SamplingDefaults, Tensor, TextAssets};

pub(crate) fn open(path: &Path) -> Result<Checkpoint, Error> {
    let mut first = split::first_part(path)?;
    let architecture = first.metadata.require("general.architecture")?;
    let family = family(architecture, &first.metadata)?;
    first.metadata.refuse_unless("general.type", &["model".into()])?;
    // Such weights expect their inputs rotated.
    first.metadata.refuse_unless("prism.hadamard.version", &[])?;
    let mut stored = split::tensors_of_all_parts(&first)?;
    let metadata = Metadata::new(&first, architecture, &mut stored)?;
    let (family, config) = match extras::read_config(&first.metadata)? {
        Some(exact) => exact,
        None => (family, metadata.read(family)?),
    };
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

/// The architecture, the keys that hold for any file of this model, and every tensor as it is stored.
pub(crate) fn contents(path: &Path) -> Result<(String, Keys, Vec<Tensor>), Error> {
    const OF_ONE_FILE: [&str; 4] =
        ["split.", "general.alignment", "general.file_type", "general.quantization_version"];
    let first = split::first_part(path)?;
    let mut keys = Keys::default();
    for (key, span) in &first.spans {
        if !OF_ONE_FILE.iter().any(|prefix| key.starts_with(prefix)) {
            keys.0
                .push((key.clone(), first.file.read_metadata(span.start, span.end - span.start)?));
        }
    }
    let architecture = first.metadata.require::<&str>("general.architecture")?.into();
    Ok((architecture, keys, split::tensors_of_all_parts(&first)?.into_values().collect()))
}
