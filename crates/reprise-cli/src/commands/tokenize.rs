//! `reprise tokenize`: a text's token ids and pieces.

use std::path::PathBuf;

use anyhow::Result;
use reprise::{Model, Tokenizer};
use serde_json::{Value, json};

use crate::flags::{PromptFlags, Template};
use crate::{output, progress};

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
#[command(group = clap::ArgGroup::new("templated").arg("chat_template").requires("chat"))]
pub struct Tokenize {
    /// A hub id (owner/repo) or URL, a folder or a .gguf file. A suffix like :Q4_K_M picks or makes that quantisation
    model: PathBuf,
    #[command(flatten)]
    text: PromptFlags,
    /// Put the text in the chat template as the user's message, as `run` does
    #[arg(long)]
    chat: bool,
    /// Instructions that come before the user's message
    #[arg(long, value_name = "TEXT", requires = "chat")]
    system: Option<String>,
    #[command(flatten)]
    template: Template,
    /// Print one JSON object: the count, the ids and the pieces
    #[arg(long)]
    json: bool,
}

impl Tokenize {
    pub fn execute(self) -> Result<()> {
        let prompt = self.text.read()?;
        let loader = Model::loader(&self.model).on_progress(progress::files());
        let tokenizer = self.template.apply(loader).load_tokenizer()?;
        let ids = match self.chat {
            true => super::encode_question(&tokenizer, self.system.as_deref(), &prompt.message())?,
            false => tokenizer.encode(&prompt.raw())?,
        };
        prompt.warn_if_stdin_is_ignored();
        if self.json {
            let pieces: Vec<_> = ids.iter().map(|&id| piece(&tokenizer, id)).collect();
            output::print_json(&json!({ "count": ids.len(), "tokens": ids, "pieces": pieces }))?;
        } else {
            let line = |&id: &u32| format!("{id}\t\"{}\"\n", escape(tokenizer.token_bytes(id)));
            output::print(&ids.iter().map(line).collect::<String>())?;
            output::note(format_args!("[tokens: {}]", ids.len()));
        }
        Ok(())
    }
}

/// A token's text, or its bytes if it holds part of a character.
pub fn piece(tokenizer: &Tokenizer, id: u32) -> Value {
    let bytes = tokenizer.token_bytes(id);
    str::from_utf8(bytes).map_or_else(|_| json!(bytes), |text| json!(text))
}

/// Fits a piece on one line, with parts of characters as `\xNN`.
fn escape(bytes: &[u8]) -> String {
    let escape = |chunk: std::str::Utf8Chunk<'_>| {
        let valid = chunk.valid().escape_debug().to_string().replace("\\'", "'");
        format!("{valid}{}", chunk.invalid().escape_ascii())
    };
    bytes.utf8_chunks().map(escape).collect()
}
