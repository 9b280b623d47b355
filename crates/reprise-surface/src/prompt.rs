//! Tokenises a raw prompt against a context's limit, so that a text far too long is refused early.

use reprise::{Error, Model, Result, TextError};

/// The tokens of a `text` that follows `recorded` others in a context of `limit`. Only a text that starts the
/// context gets a BOS.
pub fn encode(model: &Model, text: &str, recorded: usize, limit: usize) -> Result<Vec<u32>> {
    let tokenizer = model.tokenizer().within(limit);
    let tokens =
        if recorded == 0 { tokenizer.encode(text) } else { tokenizer.encode_fragment(text) };
    tokens.map_err(|mut error| {
        if let TextError::TooManyTokens { tokens, .. } = &mut error {
            *tokens += recorded;
        }
        Error::encoding(error)
    })
}
