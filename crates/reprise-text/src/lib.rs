//! Internal to reprise: tokenizers, chat templates and streamed text.

mod budget;
mod chat;
mod encoder;
mod error;
mod infill;
mod inputs;
mod load;
mod mask;
mod modelfile;
mod stream;
mod surrogates;
mod template;
mod tokenizer;

pub use chat::{Chat, Message};
pub use error::Error;
pub use inputs::{Input, InputEncoder};
pub use mask::Prompt;
pub use modelfile::Modelfile;
pub use stream::TextStream;
pub use surrogates::replace_lone_surrogates;
pub use tokenizer::Tokenizer;

/// The longest text that is encoded or rendered: about four million tokens.
const MAX_TEXT_BYTES: usize = 16 << 20;
