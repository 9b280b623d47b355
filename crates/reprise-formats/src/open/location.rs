//! Which format a path holds.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::companion::{is_model, is_named_as_companion};
use crate::file::{ON_DISK, Remote};
use crate::gguf::read::split::SplitName;
use crate::{Error, hf};

pub(crate) enum Location {
    /// A Hugging Face folder.
    Folder(PathBuf),
    /// A GGUF file, any part of a split one, or Ollama's manifest of one.
    Gguf(PathBuf),
}

impl Location {
    /// In a folder, safetensors weights come before GGUF files.
    pub fn of(path: &Path, remote: Remote<'_>) -> Result<Self, Error> {
        if !path.is_dir() {
            return Ok(Self::Gguf(path.into()));
        }
        let has = |name: &str| path.join(name).exists() || remote(&path.join(name)).is_some();
        if has(hf::WEIGHTS) || has(hf::INDEX) {
            return Ok(Self::Folder(path.into()));
        }
        match gguf_models(path)?.as_slice() {
            [] if has(hf::CONFIG) || has(hf::TOKENIZER) => Ok(Self::Folder(path.into())),
            [] => Err(Error::NotAModel { path: path.into() }),
            [name] => Ok(Self::Gguf(path.join(name))),
            names => Err(Error::SeveralModels { folder: path.into(), names: names.into() }),
        }
    }
}

/// The name of the first or only file of each model. Hidden files and a model's companions do not count.
fn gguf_models(folder: &Path) -> Result<Vec<String>, Error> {
    let io = |cause| Error::io(folder, cause);
    let mut models = BTreeSet::new();
    for entry in fs::read_dir(folder).map_err(io)? {
        let name = entry.map_err(io)?.file_name().to_string_lossy().into_owned();
        let lowercase = name.to_lowercase();
        if lowercase.ends_with(".gguf") && !lowercase.starts_with('.') {
            models.insert(
                SplitName::parse(&name).map_or_else(|| name.clone(), |split| split.part(0)),
            );
        }
    }
    // A header takes time to read, and opening the only file will read it anyway.
    if models.len() > 1 || models.iter().any(|name| is_named_as_companion(name)) {
        models.retain(|name| {
            is_model(&folder.join(name), ON_DISK).unwrap_or_else(|| !is_named_as_companion(name))
        });
    }
    Ok(models.into_iter().collect())
}
