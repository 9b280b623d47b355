//! From an answer to a response, whole or streamed.

use axum::http::StatusCode;
use axum::response::Response;

use super::{RunningChat, Step};
use crate::body;
use crate::error::Result;
use crate::sse::{self, Event, Source};

/// How a protocol words an answer.
pub trait Wording: Send + 'static {
    /// The JSON of a finished answer.
    fn whole(&mut self, chat: &RunningChat) -> String;

    fn events(&mut self, chat: &RunningChat, step: Step) -> Vec<Event>;
}

pub struct Delivery<W> {
    chat: RunningChat,
    wording: W,
    is_streamed: bool,
    phase: Phase,
}

enum Phase {
    New,
    Open,
    Over,
}

impl<W: Wording> Delivery<W> {
    pub fn new(chat: RunningChat, wording: W, is_streamed: bool) -> Self {
        Self { chat, wording, is_streamed, phase: Phase::New }
    }

    pub async fn respond(mut self) -> Result<Response> {
        if self.is_streamed {
            return Ok(sse::respond(self));
        }
        loop {
            match self.chat.advance().await.pop() {
                Some(Step::End) => {
                    return Ok(body::json(StatusCode::OK, self.wording.whole(&self.chat)));
                }
                Some(Step::Fail(error)) => return Err(error),
                _ => {}
            }
        }
    }
}

impl<W: Wording> Source for Delivery<W> {
    async fn next(&mut self) -> Option<Vec<Event>> {
        let steps = match self.phase {
            Phase::New => vec![Step::Begin],
            Phase::Open => self.chat.advance().await,
            Phase::Over => return None,
        };
        let is_over = matches!(steps.last(), Some(Step::End | Step::Fail(_)));
        self.phase = if is_over { Phase::Over } else { Phase::Open };
        Some(steps.into_iter().flat_map(|step| self.wording.events(&self.chat, step)).collect())
    }

    fn keep_alive(&mut self) -> Vec<Event> {
        self.wording.events(&self.chat, Step::Idle)
    }
}
