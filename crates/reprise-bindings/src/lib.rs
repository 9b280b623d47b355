//! The one mapping between JSON and reprise's public API, which the Python and C bindings share.
//!
//! [`Options`] reads what comes in, as in `Options::read(json, |options| options.chat(&model))`, and
//! [`Answer`] turns a reply's events into [`Piece`]s and a whole result. The bindings' tests cover it.

mod answer;
mod chat;
mod error;
mod generation;
mod model;
mod options;

pub use crate::answer::{Answer, Call, FinishReason, Piece, TokenInfo, Usage};
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::model::info;
pub use crate::options::Options;
