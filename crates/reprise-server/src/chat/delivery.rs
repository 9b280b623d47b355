//! From an answer to a response, whole or streamed.

use axum::http::StatusCode;
use axum::response::Response;
use reprise_surface::answer::Change;

use super::{RunningChat, Step};
use crate::body;
use crate::error::Result;
use crate::stream::{self, Frame, Source};

/// How a protocol words an answer.
pub trait Wording: Send + 'static {
    type Frame: Frame;

    /// Is shown each new piece of text. If the answer is to end in it, gives the part to keep.
    fn ends_within<'a>(&mut self, _chat: &RunningChat, _text: &'a str) -> Option<&'a str> {
        None
    }

    /// The JSON of a finished answer.
    fn whole(&mut self, chat: &RunningChat) -> String;

    fn events(&mut self, chat: &RunningChat, step: Step) -> Vec<Self::Frame>;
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
            return Ok(stream::respond(self));
        }
        loop {
            match self.advance().await.pop() {
                Some(Step::End) => {
                    return Ok(body::json(StatusCode::OK, self.wording.whole(&self.chat)));
                }
                Some(Step::Fail(error)) => return Err(error),
                _ => {}
            }
        }
    }

    async fn advance(&mut self) -> Vec<Step> {
        let mut steps = self.chat.advance().await;
        if let Some(Step::Changed(Change::Grow { text, .. })) = steps.last_mut()
            && let Some(kept) = self.wording.ends_within(&self.chat, text).map(str::len)
        {
            self.chat.cut_short(text.len() - kept);
            text.truncate(kept);
        }
        steps
    }
}

impl<W: Wording> Source for Delivery<W> {
    type Frame = W::Frame;

    async fn next(&mut self) -> Option<Vec<W::Frame>> {
        let steps = match self.phase {
            Phase::New => vec![Step::Begin],
            Phase::Open => self.advance().await,
            Phase::Over => return None,
        };
        let is_over = matches!(steps.last(), Some(Step::End | Step::Fail(_)));
        self.phase = if is_over { Phase::Over } else { Phase::Open };
        Some(steps.into_iter().flat_map(|step| self.wording.events(&self.chat, step)).collect())
    }

    fn keep_alive(&mut self) -> Vec<W::Frame> {
        self.wording.events(&self.chat, Step::Idle)
    }
}
