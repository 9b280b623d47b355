//! A text from an argument, a file or a pipe.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use reprise_formats::decode_text;

/// As much as a tokenizer takes.
pub const MAX_BYTES: u64 = 16 << 20;

#[derive(clap::Args)]
pub struct Input {
    /// The text. With `-`, or with neither this nor --file, it is read from stdin
    text: Option<String>,
    /// Read the text from a file in UTF-8 or UTF-16
    #[arg(short, long, conflicts_with = "text")]
    file: Option<PathBuf>,
}

impl Input {
    pub fn is_given(&self) -> bool {
        self.text.is_some() || self.file.is_some()
    }

    pub fn names_stdin(&self) -> bool {
        self.text.as_deref() == Some("-") || self.file.as_deref() == Some(Path::new("-"))
    }

    pub fn read(self) -> Result<String> {
        match (self.text, self.file) {
            (Some(text), _) if text != "-" => Ok(text),
            (_, Some(path)) => read_file(&path),
            (None, None) if io::stdin().is_terminal() => {
                bail!("there is no text; give it as an argument, with --file or through a pipe")
            }
            _ => read_file(Path::new("-")),
        }
    }
}

/// The text of a file, or of stdin for `-`.
pub fn read_file(path: &Path) -> Result<String> {
    if path == Path::new("-") {
        return read_all(io::stdin()).map_err(|cause| anyhow!("cannot read stdin: {cause}"));
    }
    let text = File::open(path).map_err(Into::into).and_then(read_all);
    text.map_err(|cause| anyhow!("cannot read '{}': {cause}", path.display()))
}

/// Reads and decodes a whole text, up to [`MAX_BYTES`].
pub fn read_all(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "the text is over the limit of 16 MiB; shorten it");
    Ok(decode_text(&bytes)?)
}
