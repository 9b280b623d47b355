//! A chat on an engine.

use std::task::{Poll, ready};

use super::events::EventQueue;
use super::parse::Parser;
use crate::{ChatEvent, ChatRequest, Event, Outline, Reply, Result};

/// A chat's events, as a blocking iterator or through [`poll_next`](Self::poll_next). Dropping it cancels
/// the request.
#[must_use = "dropping the reply cancels the request"]
pub struct ChatReply {
    /// Dropped when every choice has ended, which may be before the engine would end them.
    reply: Option<Reply>,
    seed: u64,
    prompt: Vec<u32>,
    outline: Outline,
    events: EventQueue,
}

impl ChatReply {
    pub(super) fn new(
        mut reply: Reply,
        prompt: Vec<u32>,
        outline: Outline,
        parser: Parser,
        request: &ChatRequest,
    ) -> Self {
        // A chat may end before its tokens do, so it writes the receipts itself.
        let events = EventQueue::new(parser, request, std::mem::take(&mut reply.receipts));
        Self { seed: reply.seed(), reply: Some(reply), prompt, outline, events }
    }

    /// The seed in use, which repeats this reply.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The tokens that the chat was encoded as.
    pub fn prompt(&self) -> &[u32] {
        &self.prompt
    }

    /// Where its messages and tools lie among those.
    #[doc(hidden)]
    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    /// The next event, for any async runtime.
    pub fn poll_next(
        &mut self,
        cx: &mut std::task::Context<'_>,
    ) -> Poll<Option<Result<ChatEvent>>> {
        while self.events.needs_tokens()
            && let Some(reply) = &mut self.reply
            && let Some(event) = ready!(reply.poll_next(cx))
        {
            self.take(event?);
        }
        Poll::Ready(self.events.pop().map(Ok))
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Prompt { cached, misses, .. } => self.events.push_prompt(cached, misses),
            Event::Token { choice, token } => self.events.push_token(choice, token),
            Event::Finished { choice, reason, .. } => self.events.push_finish(choice, reason),
        }
        if self.events.has_ended() {
            self.reply = None;
        }
    }
}

impl Iterator for ChatReply {
    type Item = Result<ChatEvent>;

    fn next(&mut self) -> Option<Result<ChatEvent>> {
        while self.events.needs_tokens() {
            match self.reply.as_mut()?.next()? {
                Ok(event) => self.take(event),
                Err(error) => return Some(Err(error)),
            }
        }
        self.events.pop().map(Ok)
    }
}
