//! A text file that goes before a question, so that other questions about it reuse its tokens.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::{input, turn, typed_paths};

/// The files after which a prompt may go on in another way. Each costs some models a snapshot.
const MAX_BRANCH_POINTS: usize = 4;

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

    /// Its name, and its text in a Markdown fence that nothing in it can close. The chat page writes the same.
    fn fenced(&self) -> String {
        let longest = self.text.split(|character| character != '`').map(str::len).max();
        let fence = "`".repeat(longest.unwrap_or(0).max(2) + 1);
        let heading = self.name.as_ref().map_or(String::new(), |name| format!("{name}:\n"));
        let ending = if self.text.ends_with('\n') { "" } else { "\n" };
        format!("{heading}{fence}\n{}{ending}{fence}", self.text)
    }
}

/// A model would make up what an empty file says. But among many, such as a package's sources, one is no mistake.
pub fn check_have_text(documents: &[Document]) -> Result<()> {
    let is_empty = |document: &&Document| document.text.trim().is_empty();
    let are_all_empty = documents.iter().all(|it| is_empty(&it));
    match documents.iter().filter(is_empty).find(|it| are_all_empty || it.name.is_none()) {
        Some(empty) => {
            bail!("'{}' is empty; leave it out", empty.name.as_deref().unwrap_or("stdin"))
        }
        None => Ok(()),
    }
}

/// The prompt's length after each of the last documents. `encode` gives the prompt for some of them and a question.
pub fn shared_prefixes(
    documents: &[Document],
    encode: impl Fn(&[Document], &str) -> reprise::Result<Vec<u32>>,
) -> Vec<usize> {
    let length = |count| turn::shared_start(|question| encode(&documents[..count], question));
    // They only spare work, and the prompt itself will meet any error.
    (1..=documents.len())
        .rev()
        .take(MAX_BRANCH_POINTS)
        .filter_map(|count| Some(length(count).ok()?.len()))
        .collect()
}

/// A text to continue, to which nothing is added.
pub fn joined(documents: &[Document], ending: &str) -> String {
    documents.iter().map(|it| it.text.as_str()).chain([ending]).collect()
}

/// The text of a message: the documents, and then the question.
pub fn message(documents: &[Document], question: &str) -> String {
    let question = Some(question.to_owned()).filter(|it| !it.is_empty());
    Vec::from_iter(documents.iter().map(Document::fenced).chain(question)).join("\n\n")
}
