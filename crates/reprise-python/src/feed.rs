//! Generates on a context from another thread, one update ahead of the reader.

use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use reprise::Context;
use reprise_surface::answer::Update;
use reprise_surface::context::{ContextRequest, Updates};

use crate::error::{Error, Result};
use crate::stream::{Source, Stream};
use crate::wait::{Report, lock};

/// An iterator's item, where `None` is the end.
type Next = Option<Result<Update>>;

/// The reader's end. Once it is dropped, the context holds exactly the tokens that were read.
pub struct Feed {
    pub prompt: Vec<u32>,
    updates: Receiver<Next>,
    receipts: Sender<()>,
    reader: Arc<Mutex<Waker>>,
}

impl Feed {
    pub fn poll_next(&mut self, waker: &Waker) -> Poll<Next> {
        lock(&self.reader).clone_from(waker);
        match self.updates.try_recv() {
            Ok(next) => {
                // After the end or an error the reader drops the feed, so those need no receipt.
                if let Some(Ok(_)) = next {
                    let _ = self.receipts.send(());
                }
                Poll::Ready(next)
            }
            Err(TryRecvError::Disconnected) => Poll::Ready(Some(Err(Error::panicked()))),
            Err(TryRecvError::Empty) => Poll::Pending,
        }
    }
}

/// The generating thread's end.
struct Writer {
    updates: Sender<Next>,
    receipts: Receiver<()>,
    reader: Arc<Mutex<Waker>>,
}

impl Writer {
    /// Sends updates until the feed is dropped, and returns how many tokens were read.
    fn pump(&self, mut updates: Updates<'_>) -> usize {
        let mut read = 0;
        loop {
            while !updates.advance() {
                if self.receipts.try_recv() == Err(TryRecvError::Disconnected) {
                    return read;
                }
            }
            let next = updates.next().map(|update| update.map_err(Error::from));
            let is_token = matches!(&next, Some(Ok(update)) if update.is_token());
            let _ = self.updates.send(next);
            lock(&self.reader).wake_by_ref();
            if self.receipts.recv().is_err() {
                return read;
            }
            read += usize::from(is_token);
        }
    }
}

/// Reports a stream, and feeds it until it is closed or dropped.
pub fn serve(
    context: &mut Context,
    request: &ContextRequest,
    report: &Report<Stream>,
) -> Result<()> {
    let updates = Updates::start(context, request)?;
    let ((update_sender, update_receiver), (receipt_sender, receipt_receiver)) =
        (mpsc::channel(), mpsc::channel());
    let reader = Arc::new(Mutex::new(Waker::noop().clone()));
    let writer =
        Writer { updates: update_sender, receipts: receipt_receiver, reader: Arc::clone(&reader) };
    let (start, prompt) = (updates.prompt().len(), updates.prompt().to_vec());
    let feed = Feed { prompt, updates: update_receiver, receipts: receipt_sender, reader };
    let _ = report.send(Ok(Stream::new(Source::Context(feed), updates.empty_answer())));
    let end = start + writer.pump(updates);
    if context.usage().recorded > end {
        context.rewind(end)?;
    }
    Ok(())
}
