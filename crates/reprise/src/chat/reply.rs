//! An answer as it streams, parsed into reasoning, text and calls.

use std::collections::VecDeque;
use std::task::{Poll, ready};

use crate::{Event, Finish, Reply, Result, Token};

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
    pub(super) reply: Reply,
    pub(super) prompt: Vec<u32>,
    pub(super) ready: VecDeque<ChatEvent>,
}

impl ChatReply {
    /// The seed in use, which repeats this reply.
    pub fn seed(&self) -> u64 {
        self.reply.seed()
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
        while self.ready.is_empty() {
            let Some(event) = ready!(self.reply.poll_next(cx)) else { break };
            self.take(event?);
        }
        Poll::Ready(self.ready.pop_front().map(Ok))
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Prompt { cached, .. } => self.ready.push_back(ChatEvent::Prompt { cached }),
            Event::Token { choice, token } => {
                let text = Some(token.text().to_owned()).filter(|text| !text.is_empty());
                self.ready.push_back(ChatEvent::Token { choice, token, is_reasoning: false });
                self.ready
                    .extend(text.map(|text| ChatEvent::Delta { choice, delta: Delta::Text(text) }));
            }
            Event::Finished { choice, reason } => {
                let reason = if reason == Finish::Length {
                    ChatFinish::Length
                } else {
                    ChatFinish::EndOfTurn
                };
                self.ready.push_back(ChatEvent::Finished { choice, reason });
            }
        }
    }
}

impl Iterator for ChatReply {
    type Item = Result<ChatEvent>;

    fn next(&mut self) -> Option<Result<ChatEvent>> {
        while self.ready.is_empty() {
            match self.reply.next()? {
                Ok(event) => self.take(event),
                Err(error) => return Some(Err(error)),
            }
        }
        self.ready.pop_front().map(Ok)
    }
}
