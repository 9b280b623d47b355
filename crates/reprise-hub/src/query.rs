//! What is asked of a hub, and what it answers.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::Error;
use crate::model_id::ModelId;

/// Fills a buffer with a file's bytes from an offset on. All bytes before the offset are fetched too.
pub type ReadAt = Box<dyn Fn(u64, &mut [u8]) -> io::Result<()> + Send + Sync>;

/// Gives the size and the bytes of the file that is yet to be downloaded to this path, or `None` if
/// there is no such file.
pub type Remote<'a> = &'a dyn Fn(&Path) -> Option<(u64, ReadAt)>;

/// Says whether a GGUF file is a model, and not a companion of one such as a draft head. `None`
/// leaves that to the file's name.
pub type IsModel<'a> = &'a dyn Fn(&Path, Remote<'_>) -> Option<bool>;

/// Looks at a model whose weights are about to be downloaded. Its small files are in place. It may
/// also ask for the repository's other GGUF models. An error ends the search as [`Error::Declined`].
pub type Admit<'a> = &'a dyn Fn(
    &Offer,
    &dyn Fn() -> Vec<Offer>,
    Remote<'_>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// A model to find.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    /// A path or a hub id.
    pub model: &'a str,
    /// `model` without its suffix, if the caller can quantise that when no file has the suffix.
    pub source: Option<&'a str>,
    /// Leaves out safetensors weights. A GGUF file still comes whole.
    pub text_only: bool,
    /// Asks for a LoRA adapter in place of a model.
    pub is_adapter: bool,
    /// Sorts the GGUF files that the name might mean.
    pub is_model: IsModel<'a>,
    /// May stop the download of the weights.
    pub admit: Admit<'a>,
}

/// A model on this machine.
#[derive(Clone, Debug)]
pub struct Found {
    /// A folder, a `.gguf` file, or the first part of a split one.
    pub path: PathBuf,
    /// Whether it is the [`Query::source`], and so has yet to be quantised.
    pub is_source: bool,
}

/// A model on the hub.
#[derive(Clone, Debug)]
pub struct Offer {
    /// The name that finds it.
    pub name: String,
    /// Where its download would put it.
    pub found: Found,
    /// The size of its weights.
    pub bytes: u64,
}

/// What a name means. A path that exists comes before a hub id.
pub(crate) enum Target<'a> {
    Local(Found),
    Repository(ModelId<'a>),
}

impl<'a> Query<'a> {
    /// The whole of `model`, whatever its size.
    pub fn new(model: &'a str) -> Self {
        Self {
            model,
            source: None,
            text_only: false,
            is_adapter: false,
            is_model: &|_, _| None,
            admit: &|_, _, _| Ok(()),
        }
    }

    pub(crate) fn target(&self) -> Result<Target<'a>, Error> {
        let source = self.source.filter(|_| fs::metadata(self.model).is_err());
        let path = PathBuf::from(source.unwrap_or(self.model));
        match fs::metadata(&path) {
            Ok(_) => Ok(Target::Local(Found { path, is_source: source.is_some() })),
            Err(cause) => ModelId::parse(self.model)
                .map(Target::Repository)
                .ok_or(Error::Path { path, cause }),
        }
    }
}
