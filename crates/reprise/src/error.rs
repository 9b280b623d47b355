//! Everything that can go wrong.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use reprise_quantize::Scheme;

use crate::TextError;
use crate::loader::schemes;
use crate::memory::Size;

/// The result of a call to this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Each message names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model could not be found, downloaded or kept.
    #[error(transparent)]
    Download(Box<dyn std::error::Error + Send + Sync>),
    /// The model's files are damaged or not supported.
    #[error(transparent)]
    Model(Box<dyn std::error::Error + Send + Sync>),
    /// The tokenizer or the chat template failed.
    #[error(transparent)]
    Text(#[from] TextError),
    /// The chat template leaves a message's text out of the prompt, in whatever form it is given.
    #[error(
        "the model's chat template leaves the text of {message} out of the prompt; change or remove \
         it, or use another template"
    )]
    #[non_exhaustive]
    MessageLost {
        /// Its place in the request, such as `messages[3]`.
        message: String,
    },
    /// A picture cannot be read, or the model reads none.
    #[error("{picture} {problem}")]
    #[non_exhaustive]
    Picture {
        /// Its place in the request, such as `picture 2 of messages[3]`.
        picture: String,
        /// What is wrong with it, and what to do.
        problem: String,
    },
    /// The machine lacks memory, threads, an instruction set or a GPU, or the GPU has failed.
    #[error("{0}")]
    Device(String),
    /// A setting is out of range.
    #[error("{name} is {value}, but must be {expected}")]
    #[non_exhaustive]
    Setting {
        /// The setting.
        name: &'static str,
        /// What it was set to.
        value: String,
        /// What it may be.
        expected: String,
    },
    /// A grammar is malformed, or needs more work than its limits allow.
    #[error("the grammar cannot be used; correct or simplify it: {0}")]
    Grammar(String),
    /// A token id is not in the vocabulary.
    #[error("token {token} is not in the vocabulary of {vocab_size}; use this model's tokenizer")]
    #[non_exhaustive]
    UnknownToken {
        /// The id.
        token: u32,
        /// The first id that is too high.
        vocab_size: usize,
    },
    /// The tokens do not fit. Nothing was cut, and nothing was changed.
    #[error(
        "{tokens} tokens do not fit the context of {limit}; shorten the text or raise the context limit"
    )]
    #[non_exhaustive]
    ContextFull {
        /// The length that was asked for. For a text far beyond the limit, it is a lower bound.
        tokens: usize,
        /// The context limit.
        limit: usize,
    },
    /// There is nothing to continue from.
    #[error("the prompt is empty; give at least one token to continue from")]
    EmptyPrompt,
    /// An input to embed, or a document with its query, has too many tokens. Nothing was computed.
    #[error(
        "{list}[{index}] comes to {tokens} tokens, but the limit is {limit}; shorten it, split it, or ask for \
         truncation"
    )]
    #[non_exhaustive]
    InputTooLong {
        /// The request's list that it is in.
        list: &'static str,
        /// Its index there.
        index: usize,
        /// Its length. For a text far beyond the limit, it is a lower bound.
        tokens: usize,
        /// The engine's limit.
        limit: usize,
    },
    /// There is nothing to embed or to rerank.
    #[error("{input} is empty; give some text")]
    #[non_exhaustive]
    EmptyInput {
        /// Its place in the request, such as `input[3]`.
        input: String,
    },
    /// The model was not made for this, as when an embedder is given a chat.
    #[error("{0}")]
    WrongTask(String),
    /// A rewind went forward.
    #[error("cannot rewind to {len} tokens, since the context has only {recorded}")]
    #[non_exhaustive]
    RewindPastEnd {
        /// The length that was asked for.
        len: usize,
        /// The context's length.
        recorded: usize,
    },
    /// A sampler was given logits of another model.
    #[error("got {found} logits for a vocabulary of {expected}; make the sampler for this model")]
    #[non_exhaustive]
    LogitCount {
        /// Logits given.
        found: usize,
        /// The sampler's vocabulary.
        expected: usize,
    },
    /// Every token is banned, or a logit is infinite.
    #[error(
        "no token can be chosen: all are banned, or the logits are not finite; check the sampling settings, the grammar, and the model file with its suppress_tokens"
    )]
    NoToken,
    /// Contexts that share no cache were given to one batch.
    #[error("these contexts share no cache; make the others with `fork`")]
    UnrelatedContexts,
    /// The draft model has other tokens than the model.
    #[error("the draft model has another vocabulary; choose a smaller model of the same family")]
    DraftVocabulary,
    /// A state file cannot be written or read.
    #[error("{}: {problem}", path.display())]
    #[non_exhaustive]
    State {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it, and what to do.
        problem: String,
    },
    /// [`Loader::save`](crate::Loader::save) cannot write its file.
    #[error("cannot write '{}': {problem}", path.display())]
    #[non_exhaustive]
    Save {
        /// The file.
        path: PathBuf,
        /// What is wrong with it, and what to do.
        problem: String,
    },
    /// A receipt is malformed, or of a newer version.
    #[error("{0}")]
    Receipt(String),
    /// A sampling stage panicked. Only its own request ends.
    #[error("a sampling stage panicked; fix the stage")]
    StagePanicked,
    /// The engine was dropped or has failed, or a step of a fork panicked.
    #[error("the engine has stopped; start a new one")]
    Stopped,
    /// The flag of [`Loader::cancel_on`](crate::Loader::cancel_on) was set.
    #[error("loading was cancelled")]
    Cancelled,
}

/// The unrelated causes that callers all get as [`Error::Device`].
#[derive(Debug, thiserror::Error)]
pub(crate) enum DeviceError {
    /// The back end's own error tells a missing device from a full or a lost one.
    #[error(transparent)]
    Backend(reprise_backend::Error),
    #[cfg(not(feature = "gpu"))]
    #[error(
        "this build of reprise cannot use a GPU; choose the device cpu, or turn on the Cargo feature `gpu`"
    )]
    GpuFeatureOff,
    #[error(
        "the weights of {model} take at least {needed}, but {limit} is {room}; {remedy}, or set \
         REPRISE_MAX_WEIGHTS to a larger size to load it anyway"
    )]
    WeightsTooLarge { model: String, needed: Size, limit: &'static str, room: Size, remedy: String },
    #[error(
        "a context of {context} tokens and its working memory take {needed} beside the weights, but only \
         {at_hand} is at hand; allow more memory, choose a shorter context or a smaller model, or give a cache \
         size to start anyway"
    )]
    ContextTooLarge { context: usize, needed: Size, at_hand: Size },
    #[error(
        "the vision encoder takes {needed}, but only {at_hand} is at hand; allow more memory, or use a quantised \
         mmproj file"
    )]
    EncoderTooLarge { needed: Size, at_hand: Size },
    #[error("cannot start the engine's thread ({0}); raise the limit on threads")]
    NoThread(io::Error),
    #[error("the system gives no random numbers ({0}); give a seed")]
    NoRandomness(getrandom::Error),
}

impl From<DeviceError> for Error {
    fn from(cause: DeviceError) -> Self {
        Self::Device(cause.to_string())
    }
}

impl Error {
    pub(crate) fn check(
        name: &'static str,
        value: impl Display,
        is_valid: bool,
        expected: impl Display,
    ) -> Result<()> {
        if is_valid {
            return Ok(());
        }
        Err(Self::Setting { name, value: value.to_string(), expected: expected.to_string() })
    }

    /// An error of `Tokenizer::within`, in the usual words if the text does not fit the context.
    #[doc(hidden)]
    pub fn encoding(error: TextError) -> Self {
        match error {
            TextError::TooManyTokens { tokens, limit } => Self::ContextFull { tokens, limit },
            other => Self::Text(other),
        }
    }

    pub(crate) fn check_tokens(tokens: &[u32], vocab_size: usize) -> Result<()> {
        match tokens.iter().find(|&&token| token as usize >= vocab_size) {
            Some(&token) => Err(Self::UnknownToken { token, vocab_size }),
            None => Ok(()),
        }
    }

    pub(crate) fn check_length(tokens: usize, limit: usize) -> Result<()> {
        if tokens > limit { Err(Self::ContextFull { tokens, limit }) } else { Ok(()) }
    }

    pub(crate) fn model(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Model(error.into())
    }

    pub(crate) fn saving(path: &Path, cause: io::Error) -> Self {
        let remedy = match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                "free some space on the disk"
            }
            _ => "choose another path",
        };
        Self::Save { path: path.into(), problem: format!("{cause}; {remedy}") }
    }

    // Not `From`, which would put the internal crates' types in the public API.
    pub(crate) fn hub(error: reprise_hub::Error) -> Self {
        match error {
            reprise_hub::Error::Cancelled => Self::Cancelled,
            reprise_hub::Error::Declined(why) => {
                why.downcast().map_or_else(Self::Download, |own| *own)
            }
            reprise_hub::Error::NoGguf { repo, tag } if Scheme::parse(&tag).is_none() => {
                let problem =
                    format!("{repo} has no '{tag}'; leave it out, or quantise to {}", schemes());
                Self::Download(problem.into())
            }
            other => Self::Download(other.into()),
        }
    }

    pub(crate) fn network(error: reprise_models::Error) -> Self {
        match error {
            reprise_models::Error::Backend(error) => Self::backend(error),
            other => Self::model(other),
        }
    }

    pub(crate) fn backend(error: reprise_backend::Error) -> Self {
        match error {
            reprise_backend::Error::File(error) => Self::model(error),
            reprise_backend::Error::Cancelled => Self::Cancelled,
            other => DeviceError::Backend(other).into(),
        }
    }
}
