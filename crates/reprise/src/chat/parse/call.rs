//! Reads one call, from after the markup that opened it.

use super::cues::{ArgumentCues, Cues};
use super::json::JsonCall;
use super::literal::LiteralCall;
use super::output::Output;
use super::pattern::Input;
use super::tags::TagCall;
use crate::Tool;

/// What came of reading the next symbols.
pub enum Step {
    /// So many were read, and the call goes on.
    More(usize),
    /// So many were read, and the call has ended.
    Done(usize),
    /// Nothing can be read until more have come.
    Wait,
    Failed,
}

#[derive(Clone)]
pub enum Call {
    Json(JsonCall),
    Literal(LiteralCall),
    Tags(TagCall),
}

impl Call {
    /// A call whose arguments come next.
    pub fn named(name: &str, cues: &Cues, out: &mut Output) -> Self {
        out.begin(name);
        match cues.arguments {
            ArgumentCues::Json => Self::Json(JsonCall::named()),
            ArgumentCues::Literal(_) => Self::Literal(LiteralCall::new()),
            ArgumentCues::Tags(_) => Self::Tags(TagCall::new(name)),
        }
    }

    pub fn read(&mut self, input: Input, cues: &Cues, tools: &[Tool], out: &mut Output) -> Step {
        match (self, &cues.arguments) {
            (Self::Json(call), _) => call.read(input.symbols[0], &cues.envelope, tools, out),
            (Self::Literal(call), ArgumentCues::Literal(cues)) => call.read(input, cues, out),
            (Self::Tags(call), ArgumentCues::Tags(cues)) => call.read(input, cues, tools, out),
            _ => Step::Failed,
        }
    }
}
