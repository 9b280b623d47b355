//! One chat request and one stream of events, for every model's format and every protocol.
//!
//! Chat is a layer above `Context` and `Engine`. `plan` turns a request into tokens, options and a parser.
//! `generation` runs those on a context and `reply` on an engine, and `events` parses the tokens of both.

mod budget;
mod dialect;
mod encoded;
mod events;
mod generation;
mod outline;
mod parse;
mod picture;
mod plan;
mod prompt;
mod reply;
mod request;
mod rules;
mod schema;

pub(crate) use self::budget::Budget;
pub(crate) use self::dialect::Dialect;
pub use self::events::{ChatEvent, ChatFinish, Delta};
pub use self::generation::ChatGeneration;
pub use self::outline::{Outline, Place, Section};
pub(crate) use self::picture::{MAX_PICTURES, MAX_PIXELS};
pub(crate) use self::prompt::Demands;
pub use self::prompt::may_hold_text;
pub use self::reply::ChatReply;
pub use self::request::{ChatRequest, Thinking, Tool, ToolChoice};
