//! Opens a model: finds its format and its family, and puts the parts together.

pub mod folder;
mod gguf;
pub mod location;
#[cfg(test)]
mod tests;

use std::path::Path;

use self::location::Location;
use crate::tensor_map::EMBED;
use crate::{Checkpoint, Config, Error, TextAssets};

impl Checkpoint {
    /// Opens a Hugging Face folder, a GGUF file (any part of a split one), or a folder that holds one GGUF model.
    pub fn open(path: &Path) -> Result<Checkpoint, Error> {
        let mut checkpoint = match Location::of(path)? {
            Location::Folder(path) => folder::open(&path)?,
            Location::Gguf(path) => gguf::open(&path)?,
        };
        let Config { vocab_size, hidden_size, .. } = checkpoint.config;
        checkpoint.tensor(EMBED, &[vocab_size, hidden_size])?;
        // The model can never produce these.
        checkpoint.text.end_tokens.retain(|&id| (id as usize) < vocab_size);
        Ok(checkpoint)
    }
}

impl TextAssets {
    /// Reads a folder or a GGUF file of any architecture, with or without weights.
    pub fn open(path: &Path) -> Result<TextAssets, Error> {
        match Location::of(path)? {
            Location::Folder(path) => folder::open_text(&path),
            Location::Gguf(path) => gguf::open_text(&path),
        }
    }
}
