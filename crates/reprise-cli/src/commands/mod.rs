//! One file for each command.

pub mod batch;
pub mod bench;
pub mod chat;
pub mod info;
pub mod perplexity;
pub mod run;
pub mod serve;
pub mod tokenize;

use reprise::{Chat, Message, TextError, Tokenizer};

/// A chat of one question, as `run` asks it and `tokenize --chat` shows it.
fn encode_question(
    tokenizer: &Tokenizer,
    system: Option<&str>,
    question: &str,
) -> Result<Vec<u32>, TextError> {
    tokenizer.encode_chat(&Chat::new(messages(system, question)))
}

fn messages(system: Option<&str>, question: &str) -> impl Iterator<Item = Message> {
    system.map(Message::system).into_iter().chain([Message::user(question)])
}
