//! From an answer to a response, whole or streamed.

use axum::http::StatusCode;
use axum::response::Response;
use futures_util::future::{BoxFuture, OptionFuture};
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

    /// What must have happened before the client gets the answer's end, once that has been worded.
    fn take_condition(&mut self) -> Option<BoxFuture<'static, ()>> {
        None
    }

    /// The JSON of a finished answer.
    fn whole(&mut self, chat: &RunningChat) -> String;

    fn events(&mut self, chat: &RunningChat, step: Step) -> Vec<Self::Frame>;
}

pub struct Delivery<W: Wording> {
    chat: RunningChat,
    wording: W,
    is_streamed: bool,
    phase: Phase<W::Frame>,
}

enum Phase<F> {
    New,
    Open,
    /// The last frames wait for the wording's condition.
    Closing(BoxFuture<'static, ()>, Vec<F>),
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
                    let json = self.wording.whole(&self.chat);
                    OptionFuture::from(self.wording.take_condition()).await;
                    return Ok(body::json(StatusCode::OK, json));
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
        let steps = match &mut self.phase {
            Phase::New => vec![Step::Begin],
            Phase::Open => self.advance().await,
            Phase::Closing(condition, frames) => {
                condition.await;
                let frames = std::mem::take(frames);
                self.phase = Phase::Over;
                return Some(frames);
            }
            Phase::Over => return None,
        };
        let is_over = matches!(steps.last(), Some(Step::End | Step::Fail(_)));
        self.phase = if is_over { Phase::Over } else { Phase::Open };
        let frames =
            steps.into_iter().flat_map(|step| self.wording.events(&self.chat, step)).collect();
        let Some(condition) = self.wording.take_condition() else { return Some(frames) };
        self.phase = Phase::Closing(condition, frames);
        Some(Vec::new())
    }

    fn keep_alive(&mut self) -> Vec<W::Frame> {
        match self.phase {
            // It would come before frames that were worded earlier.
            Phase::Closing(..) => Vec::new(),
            _ => self.wording.events(&self.chat, Step::Idle),
        }
    }
}
