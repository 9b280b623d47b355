//! An answer as it streams, parsed into reasoning, text and calls.

use std::collections::VecDeque;
use std::task::{Poll, ready};

use super::parse::Parser;
use crate::{ChatRequest, Event, Finish, Reply, Result, Token};

/// What happens in a chat's answer, in order. The pieces of one kind join to the whole, and none is empty.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum ChatEvent {
    /// The prompt has been processed. This comes first, and once.
    #[non_exhaustive]
    Prompt {
        /// Tokens of the prompt that did not have to be computed.
        cached: usize,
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

/// A chat's events, as a blocking iterator or through [`poll_next`](Self::poll_next). Dropping it cancels
/// the request.
#[must_use = "dropping the reply cancels the request"]
pub struct ChatReply {
    /// Dropped when every choice has ended, which may be before the engine would end them.
    reply: Option<Reply>,
    seed: u64,
    prompt: Vec<u32>,
    /// `None` for a choice that has ended.
    choices: Vec<Option<Choice>>,
    stop: Vec<String>,
    ready: VecDeque<ChatEvent>,
}

#[derive(Clone)]
struct Choice {
    parser: Parser,
    calls_left: usize,
    /// Which stop string it reached.
    stop: Option<usize>,
}

impl ChatReply {
    pub(super) fn new(
        reply: Reply,
        prompt: Vec<u32>,
        parser: Parser,
        request: &ChatRequest,
    ) -> Self {
        let calls_left = if request.parallel_tool_calls { usize::MAX } else { 1 };
        Self {
            seed: reply.seed(),
            reply: Some(reply),
            prompt,
            choices: vec![Some(Choice { parser, calls_left, stop: None }); request.choices],
            stop: request.options.stop.clone(),
            ready: VecDeque::new(),
        }
    }

    /// The seed in use, which repeats this reply.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The tokens that the chat was encoded as.
    pub fn prompt(&self) -> &[u32] {
        &self.prompt
    }

    /// The next event, for any async runtime.
    pub fn poll_next(
        &mut self,
        cx: &mut std::task::Context<'_>,
    ) -> Poll<Option<Result<ChatEvent>>> {
        while self.ready.is_empty()
            && let Some(reply) = &mut self.reply
            && let Some(event) = ready!(reply.poll_next(cx))
        {
            self.take(event?);
        }
        Poll::Ready(self.ready.pop_front().map(Ok))
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Prompt { cached, .. } => self.ready.push_back(ChatEvent::Prompt { cached }),
            Event::Token { choice, token } => {
                let Some(state) = &mut self.choices[choice] else { return };
                let (deltas, is_reasoning) = state.parser.push(&token);
                state.stop = token.stop;
                self.ready.push_back(ChatEvent::Token { choice, token, is_reasoning });
                self.add(choice, deltas);
            }
            Event::Finished { choice, reason } => {
                let Some(state) = &mut self.choices[choice] else { return };
                let deltas = state.parser.finish();
                let reason = match state.stop {
                    Some(index) => ChatFinish::StopString(self.stop[index].clone()),
                    None if reason == Finish::Length => ChatFinish::Length,
                    None if state.parser.has_called() => ChatFinish::ToolCalls,
                    None => ChatFinish::EndOfTurn,
                };
                self.add(choice, deltas);
                self.end(choice, reason);
            }
        }
    }

    fn add(&mut self, choice: usize, deltas: Vec<Delta>) {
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
        if self.choices[choice].take().is_some() {
            self.ready.push_back(ChatEvent::Finished { choice, reason });
        }
        if self.choices.iter().all(Option::is_none) {
            self.reply = None;
        }
    }
}

impl Iterator for ChatReply {
    type Item = Result<ChatEvent>;

    fn next(&mut self) -> Option<Result<ChatEvent>> {
        while self.ready.is_empty() {
            match self.reply.as_mut()?.next()? {
                Ok(event) => self.take(event),
                Err(error) => return Some(Err(error)),
            }
        }
        self.ready.pop_front().map(Ok)
    }
}
