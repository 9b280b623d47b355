//! Generates on a context from another thread, one token ahead of the reader.

use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use reprise::{Context, Finish, GenerateOptions, Generation, Token};
use reprise_bindings::{Answer, Piece};

use crate::error::{Error, Result};
use crate::wait::{Report, lock};

enum Event {
    Cached(usize),
    Token(Token),
    Finished(Option<Finish>),
    Failed(Error),
}

/// The reader's end. Once it is dropped, the context holds exactly the tokens that were read.
pub struct Feed {
    pub prompt: Vec<u32>,
    pub seed: u64,
    events: Receiver<Event>,
    receipts: Sender<()>,
    reader: Arc<Mutex<Waker>>,
}

impl Feed {
    pub fn poll_next(
        &mut self,
        waker: &Waker,
        answer: &mut Answer,
    ) -> Poll<Option<Result<Option<Piece>>>> {
        lock(&self.reader).clone_from(waker);
        Poll::Ready(match self.events.try_recv() {
            Ok(Event::Cached(tokens)) => {
                answer.usage.cached_tokens = tokens;
                Some(Ok(None))
            }
            Ok(Event::Token(token)) => {
                let _ = self.receipts.send(());
                Some(Ok(answer.push_token(&token)))
            }
            Ok(Event::Finished(reason)) => {
                answer.finish_reason = reason.map(Into::into);
                None
            }
            Ok(Event::Failed(error)) => Some(Err(error)),
            Err(TryRecvError::Disconnected) => Some(Err(Error::panicked())),
            Err(TryRecvError::Empty) => return Poll::Pending,
        })
    }
}

/// The generating thread's end.
struct Writer {
    events: Sender<Event>,
    receipts: Receiver<()>,
    reader: Arc<Mutex<Waker>>,
}

impl Writer {
    fn send(&self, event: Event) {
        let _ = self.events.send(event);
        lock(&self.reader).wake_by_ref();
    }

    /// Returns how many tokens were read.
    fn pump(&self, mut generation: Generation<'_>) -> usize {
        let (before, mut read) = (generation.usage(), 0);
        loop {
            while !generation.advance() {
                if self.receipts.try_recv() == Err(TryRecvError::Disconnected) {
                    return read;
                }
            }
            if read == 0 {
                let now = generation.usage();
                let computed = (now.computed - before.computed) as usize;
                self.send(Event::Cached(now.processed.saturating_sub(computed)));
            }
            self.send(match generation.next() {
                Some(Ok(token)) => Event::Token(token),
                Some(Err(error)) => Event::Failed(error.into()),
                None => Event::Finished(generation.finish()),
            });
            // Only a token gets a receipt: after the end, the reader drops the feed.
            if self.receipts.recv().is_err() {
                return read;
            }
            read += 1;
        }
    }
}

/// Reports a feed, and serves it until it is dropped.
pub fn serve(
    context: &mut Context,
    options: &GenerateOptions,
    report: &Report<Feed>,
) -> Result<()> {
    let (prompt, generation) = (context.tokens(), context.generate(options)?);
    let ((sender, events), (receipts, receiver)) = (mpsc::channel(), mpsc::channel());
    let (start, reader) = (prompt.len(), Arc::new(Mutex::new(Waker::noop().clone())));
    let writer = Writer { events: sender, receipts: receiver, reader: Arc::clone(&reader) };
    let _ = report.send(Ok(Feed { prompt, seed: generation.seed(), events, receipts, reader }));
    let end = start + writer.pump(generation);
    if context.usage().recorded > end {
        context.rewind(end)?;
    }
    Ok(())
}
