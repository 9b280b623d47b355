//! One file for each command.

pub mod batch;
pub mod bench;
pub mod chat;
pub mod check;
pub mod completions;
pub mod embed;
pub mod info;
pub mod list;
pub mod perplexity;
pub mod pull;
pub mod quantize;
pub mod rm;
pub mod run;
pub mod serve;
pub mod tokenize;
pub mod verify;

use reprise::{Chat, Message, TextError, Tokenizer};

use crate::output;

/// Goes on after a failure. Each is reported, the last one by the caller.
fn for_each<T>(items: &[T], work: impl Fn(&T) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let mut last = Ok(());
    for error in items.iter().filter_map(|item| work(item).err()) {
        if let Err(earlier) = std::mem::replace(&mut last, Err(error)) {
            output::error(earlier);
        }
    }
    last
}

/// A chat of one question, as `run` asks it and `tokenize --chat` shows it.
fn encode_question(
    tokenizer: &Tokenizer,
    system: Option<&str>,
    question: &str,
) -> Result<Vec<u32>, TextError> {
    tokenizer.encode_chat(&Chat::new(messages(system, Message::user(question))))
}

fn messages(system: Option<&str>, question: Message) -> impl Iterator<Item = Message> {
    system.map(Message::system).into_iter().chain([question])
}
