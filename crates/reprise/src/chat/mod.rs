//! One chat request and one stream of events, for every model's format and every protocol.

mod budget;
mod dialect;
mod parse;
mod plan;
mod prompt;
mod reply;
mod request;
mod rules;
mod schema;

pub(crate) use self::dialect::Dialect;
pub use self::reply::{ChatEvent, ChatFinish, ChatReply, Delta};
pub use self::request::{ChatRequest, Thinking, Tool, ToolChoice};
