//! Opens a model: finds its format and its family, and puts the parts together.

pub mod companion;
mod draft_head;
pub mod folder;
mod gguf;
pub mod location;
pub mod ollama;
mod pooler;
#[cfg(test)]
mod tests;

use std::path::Path;

use self::location::Location;
use self::ollama::OllamaModel;
use crate::file::{ON_DISK, Remote};
use crate::settings::Settings;
use crate::tensor_map::EMBED;
use crate::{Checkpoint, Config, Error, TextAssets, hf};

impl Checkpoint {
    /// Opens a Hugging Face folder, a GGUF file (any part of a split one), a folder that holds one GGUF model, or a
    /// manifest in Ollama's store.
    pub fn open(path: &Path) -> Result<Checkpoint, Error> {
        Self::preview(path, ON_DISK)
    }

    /// Opens a model whose weights are yet to be downloaded, and refuses all that [`open`](Self::open) then would.
    /// Only the headers of remote files are read, so the values of their tensors are stand-ins.
    pub fn preview(path: &Path, remote: Remote<'_>) -> Result<Checkpoint, Error> {
        let mut checkpoint = match Location::of(path, remote)? {
            Location::Folder(path) => folder::open(&path, remote)?,
            Location::Gguf(path) => match OllamaModel::at(&path)? {
                Some(model) => model.open()?,
                None => gguf::open(&path, remote)?,
            },
        };
        let Config { vocab_size, hidden_size, .. } = checkpoint.config;
        checkpoint.tensor(EMBED, &[vocab_size, hidden_size])?;
        // The model can never produce these.
        checkpoint.text.end_tokens.retain(|&id| (id as usize) < vocab_size);
        Ok(checkpoint)
    }

    /// Whether the config in a Hugging Face folder gives its model routed experts.
    pub fn folder_has_experts(folder: &Path) -> bool {
        let model = Settings::read(&folder.join(hf::CONFIG))
            .and_then(|config| folder::LanguageModel::read(&config));
        model.is_ok_and(|model| model.config.layers.iter().any(|layer| layer.experts.is_some()))
    }
}

impl TextAssets {
    /// Reads a folder, a GGUF file or Ollama's manifest, of any architecture, with or without weights.
    pub fn open(path: &Path) -> Result<TextAssets, Error> {
        match Location::of(path, ON_DISK)? {
            Location::Folder(path) => folder::open_text(&path),
            Location::Gguf(path) => match OllamaModel::at(&path)? {
                Some(model) => model.open_text(),
                None => gguf::open_text(&path),
            },
        }
    }
}
