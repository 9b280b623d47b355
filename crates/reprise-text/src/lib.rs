//! Internal to reprise: tokenizers, chat templates and streamed text.

mod budget;
mod chat;
mod encoder;
mod error;
mod load;
mod mask;
mod stream;
mod template;
mod tokenizer;

pub use chat::{Chat, Message};
pub use error::Error;
pub use stream::TextStream;
pub use tokenizer::Tokenizer;

/// The longest text that is encoded or rendered: about four million tokens.
const MAX_TEXT_BYTES: usize = 16 << 20;
