//! One answer as it is generated, for threads and for event loops.

use std::sync::{Arc, Mutex, Weak};
use std::task::{Poll, Waker, ready};
use std::time::Instant;

use pyo3::prelude::*;
use reprise::{ChatReply, Reply};
use reprise_surface::answer::{Answer, Update};
use reprise_surface::bindings::{self, Piece};
use serde_json::json;

use crate::error::Result;
use crate::feed::Feed;
use crate::wait::{self, TICK, lock};
use crate::{alarm, handle};

/// Dropping one cancels its work.
pub enum Source {
    Chat(ChatReply),
    Prompt(Reply),
    Context(Feed),
}

struct State {
    /// `None` once it has ended, failed or been closed.
    source: Option<Source>,
    answer: Answer,
    reader: Option<Waker>,
}

impl State {
    /// The next piece, or with `skips` only the end.
    fn poll(&mut self, waker: &Waker, skips: bool) -> Poll<Result<Option<Piece>>> {
        self.reader = Some(waker.clone());
        let cx = &mut std::task::Context::from_waker(waker);
        while let Some(source) = &mut self.source {
            let update = match source {
                Source::Chat(reply) => ready!(reply.poll_next(cx)).map(|it| Ok(Update::Chat(it?))),
                Source::Prompt(reply) => {
                    ready!(reply.poll_next(cx)).map(|it| Ok(Update::Engine(it?)))
                }
                Source::Context(feed) => ready!(feed.poll_next(waker)),
            };
            match update.map(|update| Ok(bindings::record(&mut self.answer, update?))) {
                Some(Ok(Some(piece))) if !skips => return Poll::Ready(Ok(Some(piece))),
                Some(Ok(_)) => {}
                Some(Err(error)) => {
                    self.source = None;
                    return Poll::Ready(Err(error));
                }
                None => self.source = None,
            }
        }
        Poll::Ready(Ok(None))
    }

    fn close(&mut self) {
        self.source = None;
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}

/// An answer in the making. Pieces and the answer are JSON, and `None` is the end.
#[pyclass(frozen, module = "reprise._native")]
pub struct Stream(Arc<Mutex<State>>);

impl Stream {
    pub fn new(source: Source, answer: Answer) -> Self {
        Self(Arc::new(Mutex::new(State { source: Some(source), answer, reader: None })))
    }

    pub fn watch(&self) -> Watch {
        Watch(Arc::downgrade(&self.0))
    }
}

fn to_json(piece: Result<Option<Piece>>) -> Result<Option<String>> {
    Ok(piece?.map(|piece| json!(piece).to_string()))
}

#[pymethods]
impl Stream {
    /// Waits for the next piece, or with `skips` for the end.
    fn next(&self, py: Python<'_>, skips: bool) -> Result<Option<String>> {
        handle::claim_process()?;
        let waker = alarm::for_thread();
        let attempt = || {
            let start = Instant::now();
            loop {
                if let Poll::Ready(piece) = lock(&self.0).poll(&waker, skips) {
                    return Some(to_json(piece));
                }
                std::thread::park_timeout(TICK.checked_sub(start.elapsed())?);
            }
        };
        wait::until(py, attempt, || Ok(()))
    }

    /// Says whether `next` would return at once, and with what. If not, `woken` will give `key`.
    fn poll(&self, py: Python<'_>, skips: bool, key: usize) -> Result<(bool, Option<String>)> {
        handle::claim_process()?;
        crate::log::flush(py)?;
        match lock(&self.0).poll(&alarm::for_key(key), skips) {
            Poll::Ready(piece) => Ok((true, to_json(piece)?)),
            Poll::Pending => Ok((false, None)),
        }
    }

    /// All that has been read.
    fn answer(&self) -> Result<String> {
        handle::claim_process()?;
        Ok(bindings::answer_json(&lock(&self.0).answer).to_string())
    }

    fn close(&self) {
        if !handle::is_forked() {
            lock(&self.0).close();
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if handle::is_forked() {
            std::mem::forget(Arc::clone(&self.0));
        }
    }
}

/// A context's view of its stream, which does not keep that alive.
#[derive(Default)]
pub struct Watch(Weak<Mutex<State>>);

impl Watch {
    /// The context's tokens, if the stream is open.
    pub fn tokens(&self) -> Option<Vec<u32>> {
        match &*lock(&*self.0.upgrade()?) {
            State { source: Some(Source::Context(feed)), answer, .. } => {
                Some([&feed.prompt[..], &answer.choices[0].ids].concat())
            }
            _ => None,
        }
    }

    pub fn close(&self) {
        self.0.upgrade().inspect(|state| lock(state).close());
    }
}
