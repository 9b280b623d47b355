//! LoRA adapters.

use std::path::{Path, PathBuf};

/// An adapter, and the name that picks it.
#[derive(Clone)]
pub struct Adapter {
    pub name: String,
    pub source: PathBuf,
}

impl Adapter {
    /// Reads `NAME=PATH`.
    pub fn named(text: &str) -> Result<Self, &'static str> {
        let parts =
            text.split_once('=').filter(|(name, source)| !name.is_empty() && !source.is_empty());
        let (name, source) =
            parts.ok_or("must be NAME=PATH, where NAME is what requests call the adapter")?;
        Ok(Self { name: name.into(), source: source.into() })
    }

    /// The same for a command that runs one adapter, which then needs no name.
    pub fn sole(text: &str) -> Result<Self, &'static str> {
        match text.contains('=') && !Path::new(text).exists() {
            true => Self::named(text),
            false => Ok(Self { name: text.into(), source: text.into() }),
        }
    }
}

#[derive(Clone, clap::Args)]
pub struct Lora {
    /// Answer with this LoRA adapter: a PEFT folder, a hub id or a .gguf file
    #[arg(long, value_name = "ADAPTER", value_parser = Adapter::sole, help_heading = None)]
    pub lora: Option<Adapter>,
}
