//! What is asked of a hub, and what it answers.

use std::fs;
use std::path::PathBuf;

use crate::Error;
use crate::model_id::ModelId;

/// Looks at a model whose weights, of this many bytes, are about to be downloaded. Its small
/// files are in place. An error ends the search as [`Error::Declined`].
pub type Admit<'a> =
    &'a dyn Fn(&Found, u64) -> Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// A model to find.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    /// A path or a hub id.
    pub model: &'a str,
    /// `model` without its suffix, if the caller can quantise that when no file has the suffix.
    pub source: Option<&'a str>,
    /// Leaves out safetensors weights. A GGUF file still comes whole.
    pub text_only: bool,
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

/// What a name means. A path that exists comes before a hub id.
pub(crate) enum Target<'a> {
    Local(Found),
    Repository(ModelId<'a>),
}

impl<'a> Query<'a> {
    /// The whole of `model`, whatever its size.
    pub fn new(model: &'a str) -> Self {
        Self { model, source: None, text_only: false, admit: &|_, _| Ok(()) }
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
