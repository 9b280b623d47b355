//! A prompt from an argument, files and a pipe.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::document::{self, Document};
use crate::input;

#[derive(clap::Args)]
pub struct PromptFlags {
    /// The text. With `-`, or with neither this nor --file, it is read from stdin
    text: Option<String>,
    /// Put this file in UTF-8 or UTF-16, or with `-` stdin, before the text. May be repeated. One file alone is the text
    #[arg(short, long)]
    file: Vec<PathBuf>,
}

#[derive(Default)]
pub struct Prompt {
    pub documents: Vec<Document>,
    pub question: String,
    /// Whether no argument has had stdin read.
    pub leaves_stdin: bool,
}

impl PromptFlags {
    pub fn is_given(&self) -> bool {
        self.text.is_some() || !self.file.is_empty()
    }

    /// How many of the arguments stand for stdin.
    pub fn dashes(&self) -> usize {
        let files = self.file.iter().filter(|&path| path == Path::new("-")).count();
        files + usize::from(self.text.as_deref() == Some("-"))
    }

    pub fn read(self) -> Result<Prompt> {
        ensure!(
            self.dashes() <= 1,
            "stdin holds only one text; give the others as files or as an argument"
        );
        ensure!(
            self.is_given() || !io::stdin().is_terminal(),
            "there is no text; give it as an argument, with --file or through a pipe"
        );
        if let Some(name) =
            self.text.as_ref().filter(|it| !self.file.is_empty() && Path::new(it).is_file())
        {
            bail!(
                "'{name}' is a file, but stands where the question goes; give each file its own -f"
            );
        }
        let leaves_stdin = self.is_given() && self.dashes() == 0;
        let (mut documents, mut bytes) = (Vec::new(), 0);
        for path in &self.file {
            let document = Document::read(path)?;
            bytes += document.text.len() as u64;
            ensure!(
                bytes <= input::MAX_BYTES,
                "the files are over the limit of 16 MiB; give fewer"
            );
            documents.push(document);
        }
        let question = match self.text {
            Some(text) if text != "-" => text,
            None if documents.len() == 1 => documents.remove(0).text,
            None if documents.len() > 1 => String::new(),
            _ => input::read_file(Path::new("-"))?,
        };
        document::check_have_text(&documents)?;
        Ok(Prompt { documents, question, leaves_stdin })
    }
}

impl Prompt {
    /// A script's loop may be reading its own lines from stdin, so that is left alone unless it is named.
    pub fn warn_if_stdin_is_ignored(&self) {
        if self.leaves_stdin && input::stdin_may_have_text() {
            tracing::warn!(
                "stdin is not read, since there is another prompt; add `-f -` to put it before that, or \
                 `</dev/null` to end this warning"
            );
        }
    }

    /// As the text of a user's message.
    pub fn message(&self) -> String {
        document::message(&self.documents, &self.question)
    }

    /// As a text to continue.
    pub fn raw(&self) -> String {
        document::joined(&self.documents, &self.question)
    }
}
