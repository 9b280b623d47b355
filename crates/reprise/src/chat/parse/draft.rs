//! Calls within the reasoning. Models draft calls there, and they also forget to close the reasoning before a
//! real one. Only what follows tells which it was, so a second parser reads the calls on trial.

use super::lexer::Symbol;
use super::output::Output;
use super::{Parser, State};
use crate::{ChatFinish, Delta};

#[derive(Clone)]
pub struct Draft(Box<Parser>);

impl Draft {
    /// Reads on from where `parser` is, as if the reasoning had been closed.
    pub fn new(parser: &Parser) -> Self {
        Self(Box::new(Parser {
            state: State::Start,
            may_reason: false,
            held: String::new(),
            out: Output::default(),
            ..parser.clone()
        }))
    }

    /// Whether there are still only calls.
    pub fn goes_on_with(&mut self, symbol: Symbol) -> bool {
        self.0.unread.push(symbol);
        self.0.read_all(true);
        !matches!(self.0.state, State::Text | State::Reasoning | State::Label)
    }

    /// The deltas of the calls and their count, if the model ended its turn with them.
    pub fn into_calls(mut self, reason: &ChatFinish) -> Option<(Vec<Delta>, usize)> {
        let deltas = self.0.finish(reason);
        let is_call = |delta: &Delta| matches!(delta, Delta::Call(_) | Delta::Arguments(_));
        let is_whole = self.0.has_called() && !self.0.out.is_open() && deltas.iter().all(is_call);
        (is_whole && *reason == ChatFinish::EndOfTurn).then_some((deltas, self.0.out.calls))
    }
}
