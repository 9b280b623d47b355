//! The files and pictures that go with the next message.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use reprise::{Message, Model};

use crate::document::{self, Document};
use crate::picture::{self, Picture};
use crate::typed_paths;

#[derive(Default)]
pub struct Attachments {
    pub documents: Vec<Document>,
    pub pictures: Vec<Picture>,
    /// A pipe goes on after a file has failed, and the model would make up what that holds.
    pub has_gap: bool,
}

impl Attachments {
    pub fn count(&self) -> usize {
        self.documents.len() + self.pictures.len()
    }

    /// Adds all the text files that were `typed`, or none. Returns their tokens.
    pub fn add_documents(&mut self, typed: &str, model: &Model) -> Result<usize> {
        ensure!(!typed.is_empty(), "/file needs a file, as in /file notes.txt");
        let read = |path: &PathBuf| {
            ensure!(path.as_os_str() != "-", "stdin holds the chat; name a file");
            Document::read(path)
        };
        let paths = typed_paths::split(typed);
        let is_word = |path: &PathBuf| !path.exists() && path.extension().is_none();
        ensure!(
            !paths.iter().skip(1).any(is_word),
            "/file takes only files; give it alone, and the question on the next line"
        );
        let documents = paths.iter().map(read).collect::<Result<Vec<_>>>()?;
        document::check_have_text(&documents)?;
        let tokens = model.tokenizer().encode_plain(&document::message(&documents, ""))?.len();
        self.documents.extend(documents);
        Ok(tokens)
    }

    /// The same for pictures.
    pub fn add_pictures(&mut self, typed: &str, model: &Model) -> Result<usize> {
        ensure!(!typed.is_empty(), "/image needs a file, as in /image cat.png");
        ensure!(
            !typed_paths::has_words(typed),
            "/image takes only files; give it alone, and the question on the next line"
        );
        let paths = typed_paths::split(typed);
        let pictures = paths.iter().map(|path| Picture::open(path)).collect::<Result<Vec<_>>>()?;
        let tokens = pictures.iter().map(|it| it.tokens(model)).sum::<Result<_>>()?;
        self.pictures.extend(pictures);
        Ok(tokens)
    }

    /// The user's message: the pictures, the files, and then the question.
    pub fn message(&self, question: &str) -> Message {
        self.message_with(&self.documents, question)
    }

    /// The same with only some of the files.
    pub fn message_with(&self, documents: &[Document], question: &str) -> Message {
        picture::question(&document::message(documents, question), &self.pictures)
    }
}
