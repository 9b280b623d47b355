//! A chat's events, and how generated tokens become them.

use std::collections::VecDeque;

use super::parse::Parser;
use crate::receipt::Recorder;
use crate::{ChatRequest, Finish, Misses, Receipt, Token};

/// What happens in a chat's answer, in order. The pieces of one kind join to the whole, and none is empty.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(
    clippy::large_enum_variant,
    reason = "most events are tokens, and a step allocates nothing"
)]
pub enum ChatEvent {
    /// The prompt has been processed. This comes first, and once.
    #[non_exhaustive]
    Prompt {
        /// Tokens of the prompt that did not have to be computed.
        cached: usize,
        /// On an engine, why the others had to be.
        #[doc(hidden)]
        misses: Misses,
    },
    /// A choice has a new token. What it adds to the answer follows, at once or later.
    #[non_exhaustive]
    Token {
        /// Which of the request's choices.
        choice: usize,
        /// The token.
        token: Token,
        /// Whether it is part of the reasoning.
        is_reasoning: bool,
    },
    /// More of a choice's answer.
    #[non_exhaustive]
    Delta {
        /// Which of the request's choices.
        choice: usize,
        /// What is new.
        delta: Delta,
    },
    /// A choice has ended.
    #[non_exhaustive]
    Finished {
        /// Which of the request's choices.
        choice: usize,
        /// Why.
        reason: ChatFinish,
        /// If [one was asked for](crate::GenerateOptions::return_receipt).
        receipt: Option<Receipt>,
    },
}

/// A piece of an answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delta {
    /// Of the reasoning.
    Reasoning(String),
    /// Of the text.
    Text(String),
    /// A call of the tool with this name begins, and any call before it has ended.
    Call(String),
    /// Of the latest call's arguments, which join to a JSON object unless the answer is cut off.
    Arguments(String),
}

/// Why an answer ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChatFinish {
    /// The model ended its turn.
    EndOfTurn,
    /// It did so after calling tools.
    ToolCalls,
    /// The text reached this stop string.
    StopString(String),
    /// `max_tokens` or the context limit was reached.
    Length,
}

/// Parses each choice's tokens, and queues the events that they make. An engine's chats and a context's
/// both go through it.
pub(super) struct EventQueue {
    /// `None` for a choice that has ended.
    choices: Vec<Option<Choice>>,
    stop_strings: Vec<String>,
    receipts: Recorder,
    ready: VecDeque<ChatEvent>,
}

#[derive(Clone)]
struct Choice {
    parser: Parser,
    calls_left: usize,
    /// Which stop string it reached.
    stop: Option<usize>,
    /// Why its tokens ended, once they have.
    finish: Option<Finish>,
}

impl EventQueue {
    pub fn new(parser: Parser, request: &ChatRequest, receipts: Recorder) -> Self {
        let calls_left = if request.parallel_tool_calls { usize::MAX } else { 1 };
        Self {
            choices: vec![
                Some(Choice { parser, calls_left, stop: None, finish: None });
                request.choices
            ],
            stop_strings: request.options.stop.clone(),
            receipts,
            ready: VecDeque::new(),
        }
    }

    pub fn pop(&mut self) -> Option<ChatEvent> {
        self.ready.pop_front()
    }

    /// Whether an event must wait for more tokens. A chat may end before its tokens do.
    pub fn needs_tokens(&self) -> bool {
        self.ready.is_empty() && !self.has_ended()
    }

    /// Whether every choice has ended.
    pub fn has_ended(&self) -> bool {
        self.choices.iter().all(Option::is_none)
    }

    pub fn push_prompt(&mut self, cached: usize, misses: Misses) {
        self.ready.push_back(ChatEvent::Prompt { cached, misses });
    }

    pub fn push_token(&mut self, choice: usize, token: Token) {
        let Some(state) = &mut self.choices[choice] else { return };
        let (deltas, is_reasoning) = state.parser.push(&token);
        state.stop = token.stop;
        self.receipts.push(choice, token.id());
        self.ready.push_back(ChatEvent::Token { choice, token, is_reasoning });
        self.push_deltas(choice, deltas);
    }

    pub fn push_finish(&mut self, choice: usize, reason: Finish) {
        let Some(state) = &mut self.choices[choice] else { return };
        state.finish = Some(reason);
        let mut reason = match state.stop {
            Some(index) => ChatFinish::StopString(self.stop_strings[index].clone()),
            None if reason == Finish::Length => ChatFinish::Length,
            None => ChatFinish::EndOfTurn,
        };
        let deltas = state.parser.finish(&reason);
        if reason == ChatFinish::EndOfTurn && state.parser.has_called() {
            reason = ChatFinish::ToolCalls;
        }
        self.push_deltas(choice, deltas);
        self.end(choice, reason);
    }

    fn push_deltas(&mut self, choice: usize, deltas: Vec<Delta>) {
        for delta in deltas {
            if let (Delta::Call(_), Some(state)) = (&delta, &mut self.choices[choice]) {
                // Where no grammar forbids a second call, the answer ends before it.
                if state.calls_left == 0 {
                    return self.end(choice, ChatFinish::ToolCalls);
                }
                state.calls_left -= 1;
            }
            self.ready.push_back(ChatEvent::Delta { choice, delta });
        }
    }

    fn end(&mut self, choice: usize, reason: ChatFinish) {
        if let Some(Choice { finish, .. }) = self.choices[choice].take() {
            let receipt = self.receipts.receipt(choice, finish);
            self.ready.push_back(ChatEvent::Finished { choice, reason, receipt });
        }
    }
}
