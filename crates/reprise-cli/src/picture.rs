//! A picture for a message, from a file or a pipe.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use reprise::{ChatRequest, Message, Model};
use reprise_image::{MAX_BYTES, Pixels};

use crate::typed_paths;

/// A file that is known to decode.
pub struct Picture {
    path: PathBuf,
    file: Vec<u8>,
}

impl Picture {
    pub fn open(path: &Path) -> Result<Self> {
        let is_url = path.starts_with("http:") || path.starts_with("https:");
        ensure!(
            !is_url,
            "'{}' is a URL, and nothing is fetched; download it first",
            path.display()
        );
        Self::read(path, File::open(path))
    }

    pub fn from_stdin() -> Result<Self> {
        ensure!(!io::stdin().is_terminal(), "--image - needs a picture through a pipe");
        Self::read(Path::new("stdin"), Ok(io::stdin()))
    }

    /// Damage beyond the header shows only in decoding. Here it can be reported at once, under the file's name.
    fn read(path: &Path, source: io::Result<impl Read>) -> Result<Self> {
        let (name, mut file) = (path.display(), Vec::new());
        source
            .and_then(|source| source.take(MAX_BYTES as u64 + 1).read_to_end(&mut file))
            .map_err(|cause| anyhow!("cannot read '{name}': {cause}"))?;
        ensure!(
            file.len() <= MAX_BYTES,
            "'{name}' is over the limit of {} MiB; scale it down, or save it as JPEG",
            MAX_BYTES >> 20
        );
        Pixels::decode(&file).map_err(|problem| anyhow!("'{name}' {problem}"))?;
        Ok(Self { path: path.into(), file })
    }

    pub fn check_seen_by(&self, model: &Model) -> Result<()> {
        let name = self.path.display();
        let refuse = |why| Err(anyhow!("'{name}' cannot be read, since this model {why}"));
        model.why_blind().map_or(Ok(()), refuse)
    }

    /// The tokens that it adds to a message, with its markup.
    pub fn tokens(&self, model: &Model) -> Result<usize> {
        self.check_seen_by(model)?;
        let count = |pictures| {
            model.encode_chat(&ChatRequest::new([question("a", pictures)])).map(|it| it.len())
        };
        Ok(count(std::slice::from_ref(self))?.saturating_sub(count(&[])?))
    }
}

/// The user's message.
pub fn question(text: &str, pictures: &[Picture]) -> Message {
    pictures.iter().fold(Message::user(text), |message, it| message.with_picture(&it.file))
}

pub fn count_in(messages: &[Message]) -> usize {
    let parts = messages.iter().filter_map(|it| it.field("content")?.as_array()).flatten();
    parts.filter(|part| part["type"] == "image_url").count()
}

/// Ollama opens the pictures that a prompt names. We never do, and the model would make up what they show.
pub fn warn_if_only_named(text: &str, attached: &[Picture], remedy: &str) {
    let is_attached = |path: &Path| {
        attached.iter().any(|it| it.path.canonicalize().ok() == path.canonicalize().ok())
    };
    if let Some(path) = typed_paths::pictures_in(text).find(|path| !is_attached(path)) {
        tracing::warn!("the model gets the name {path:?}, but does not see the picture; {remedy}");
    }
}
