//! What can go wrong with a tokenizer or a chat.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Why a tokenizer could not be loaded, or a text or chat could not be encoded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The tokenizer's data is damaged or contradicts itself.
    #[error("the model's tokenizer is damaged: {0}; download or convert the model again")]
    InvalidTokenizer(String),

    /// The tokenizer is of a kind that is not implemented.
    #[error("the model's tokenizer uses {0}, which is not supported; use another file or model")]
    UnsupportedTokenizer(String),

    /// The text, or the chat once rendered, is too long to encode.
    #[error("the text is longer than the limit of {limit} bytes; shorten it")]
    TextTooLong {
        /// The most bytes that are accepted.
        limit: usize,
    },

    /// The tokenizer's rules failed on this text.
    #[error("the text could not be tokenized: {0}")]
    Encode(String),

    /// The model has no chat template.
    #[error("the model has no chat template; use a raw prompt, or the model's instruct version")]
    NoChatTemplate,

    /// The chat template does not parse, or failed on this chat.
    #[error("the model's chat template failed: {0}; check the messages, or use a raw prompt")]
    Template(String),

    /// The chat template called `raise_exception` with this message.
    #[error("the model's chat template refused the chat: {0}")]
    ChatRefused(String),

    /// The chat template used up its budget of steps and memory.
    #[error("the model's chat template ran too long; shorten the chat, or use a raw prompt")]
    TemplateBudget,

    /// The vocabulary has no tokens that mark a prefix, a suffix and a middle.
    #[doc(hidden)]
    #[error(
        "the model has no tokens for infill (FIM); leave the suffix out, or use a model for code, such as \
         Qwen2.5-Coder"
    )]
    NoInfill,

    /// The text has more tokens than [`Tokenizer::within`](crate::Tokenizer::within) allows.
    #[doc(hidden)]
    #[error("the text has at least {tokens} tokens, over the limit of {limit}; shorten it")]
    TooManyTokens { tokens: usize, limit: usize },

    /// The flag of [`Tokenizer::cancel_on`](crate::Tokenizer::cancel_on) was set.
    #[doc(hidden)]
    #[error("encoding was cancelled")]
    Cancelled,
}

impl Error {
    pub(crate) fn invalid(cause: impl ToString) -> Self {
        Self::InvalidTokenizer(cause.to_string())
    }

    pub(crate) fn encode(cause: impl ToString) -> Self {
        Self::Encode(cause.to_string())
    }
}

/// Runs library code on untrusted data. The last resort, for a panic that validation missed.
pub(crate) fn contain_panic<T>(
    error: fn(String) -> Error,
    run: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(panic.downcast_ref::<&str>().copied());
        Err(error(message.unwrap_or("unknown cause").to_owned()))
    })
}
