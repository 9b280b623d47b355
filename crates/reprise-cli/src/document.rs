//! A text file that goes before a question, so that other questions about it reuse its tokens.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::{input, typed_paths};

pub struct Document {
    /// The path as it was given. Stdin has none.
    name: Option<String>,
    pub text: String,
}

impl Document {
    /// Reads a file, or stdin for `-`.
    pub fn read(path: &Path) -> Result<Self> {
        let name = (path != Path::new("-")).then(|| path.to_string_lossy().into_owned());
        let text = input::read_file(path);
        ensure!(
            text.is_ok()
                || !path.is_file()
                || !name.as_deref().is_some_and(typed_paths::is_picture),
            "'{}' is not text; give a picture with --image, or in a chat with /image",
            path.display()
        );
        Ok(Self { name, text: text? })
    }

    /// A model would make up what an empty file says.
    pub fn check_has_text(&self) -> Result<()> {
        let name = self.name.as_deref().unwrap_or("stdin");
        ensure!(!self.text.trim().is_empty(), "'{name}' is empty; leave it out");
        Ok(())
    }

    /// Its name, and its text in a Markdown fence that nothing in it can close. The chat page writes the same.
    fn fenced(&self) -> String {
        let longest = self.text.split(|character| character != '`').map(str::len).max();
        let fence = "`".repeat(longest.unwrap_or(0).max(2) + 1);
        let heading = self.name.as_ref().map_or(String::new(), |name| format!("{name}:\n"));
        let ending = if self.text.ends_with('\n') { "" } else { "\n" };
        format!("{heading}{fence}\n{}{ending}{fence}", self.text)
    }
}

/// The text of a message: the documents, and then the question.
pub fn message(documents: &[Document], question: &str) -> String {
    let question = Some(question.to_owned()).filter(|it| !it.is_empty());
    Vec::from_iter(documents.iter().map(Document::fenced).chain(question)).join("\n\n")
}
