//! Errors, sorted by what the caller can do about them.

use reprise::TextError;

use crate::options::Invalid;

/// The result of a call to this module.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure as the bindings report it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// What sort it is.
    pub kind: ErrorKind,
    /// The cause and the remedy.
    pub message: String,
}

/// Each is an error code in C and an exception in Python.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// An argument, option, message or grammar is wrong.
    Invalid,
    /// A picture cannot be read, or the model reads none.
    Picture,
    /// The model could not be found or downloaded.
    Download,
    /// The model's files are damaged or not supported.
    Model,
    /// The machine lacks memory, threads or an instruction set.
    Device,
    /// The tokens do not fit the context.
    ContextFull,
    /// A state file cannot be written or read.
    State,
    /// The caller gave up.
    Cancelled,
    /// The engine has stopped, or has a bug.
    Internal,
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// The caller's mistake.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }
}

impl From<reprise::Error> for Error {
    fn from(error: reprise::Error) -> Self {
        use reprise::Error::{self, Text};
        let kind = match error {
            Error::Download(_) => ErrorKind::Download,
            Error::Model(_)
            | Text(TextError::InvalidTokenizer(_) | TextError::UnsupportedTokenizer(_)) => {
                ErrorKind::Model
            }
            Error::Device(_) => ErrorKind::Device,
            Error::ContextFull { .. } | Error::InputTooLong { .. } => ErrorKind::ContextFull,
            Error::State { .. } => ErrorKind::State,
            Error::Picture { .. } => ErrorKind::Picture,
            Error::Cancelled | Text(TextError::Cancelled) => ErrorKind::Cancelled,
            Error::StagePanicked | Error::Stopped => ErrorKind::Internal,
            _ => ErrorKind::Invalid,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<Invalid> for Error {
    fn from(error: Invalid) -> Self {
        Self::invalid(error.to_string())
    }
}

impl From<TextError> for Error {
    fn from(error: TextError) -> Self {
        reprise::Error::from(error).into()
    }
}
