//! The JSON that Python and C exchange with their callers.
//!
//! [`Keys`] reads what comes in, as in `Keys::read(json, |keys| keys.chat(&model, limit))`. An answer goes out in
//! [`Piece`]s as it grows, and whole as [`answer_json`].

mod answer;
mod error;
mod keys;
mod model;
mod requests;
mod retrieval;

pub use self::answer::{Piece, PieceKind, answer_json, record};
pub use self::error::{Error, ErrorKind, Result};
pub use self::keys::Keys;
pub use self::model::info;
pub use self::retrieval::{ranking_json, usage_json};
