//! The way from the engine's thread to whoever asked. The engine never waits for a reader.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use crate::receipt::Recorder;
use crate::{Error, Finish, Misses, Receipt, Result, Score, Token};

/// Events that can wait for their reader before the queue has to grow.
const QUEUED_EVENTS: usize = 128;

/// What happens to a request, in order.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(
    clippy::large_enum_variant,
    reason = "most events are tokens, and a step allocates nothing"
)]
pub enum Event {
    /// The prompt has been processed. This comes first, and once.
    #[non_exhaustive]
    Prompt {
        /// Tokens of the prompt that did not have to be computed.
        cached: usize,
        /// If they were asked for, the scores of all the prompt's tokens but the first.
        scores: Vec<Score>,
        /// Why the others had to be.
        #[doc(hidden)]
        misses: Misses,
    },
    /// A choice has a new token.
    #[non_exhaustive]
    Token {
        /// Which of the request's choices.
        choice: usize,
        /// The token.
        token: Token,
    },
    /// A choice has ended.
    #[non_exhaustive]
    Finished {
        /// Which of the request's choices.
        choice: usize,
        /// Why.
        reason: Finish,
        /// If [one was asked for](crate::GenerateOptions::return_receipt).
        receipt: Option<Receipt>,
    },
}

struct Mailbox {
    queue: Mutex<Queue>,
    arrival: Condvar,
}

struct Queue {
    events: VecDeque<Result<Event>>,
    /// Choices that have not ended. After an error or a cancellation there are none.
    open: usize,
    waker: Option<Waker>,
}

impl Mailbox {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn channel(choices: usize, seed: u64, receipts: Recorder) -> (Sender, Reply) {
    let queue =
        Queue { events: VecDeque::with_capacity(QUEUED_EVENTS), open: choices, waker: None };
    let mailbox = Arc::new(Mailbox { queue: Mutex::new(queue), arrival: Condvar::new() });
    (Sender(Arc::clone(&mailbox)), Reply { mailbox, seed, receipts })
}

/// The engine's end. If it is dropped early, the reader learns that the engine has stopped.
pub(super) struct Sender(Arc<Mailbox>);

impl Sender {
    pub fn send(&self, event: Result<Event>) {
        let mut queue = self.0.queue();
        match event {
            _ if queue.open == 0 => return,
            Err(_) => queue.open = 0,
            Ok(Event::Finished { .. }) => queue.open -= 1,
            Ok(_) => {}
        }
        queue.events.push_back(event);
        let waker = queue.waker.take();
        drop(queue);
        self.0.arrival.notify_one();
        waker.into_iter().for_each(Waker::wake);
    }

    /// Whether no more events are wanted.
    pub fn is_closed(&self) -> bool {
        self.0.queue().open == 0
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.send(Err(Error::Stopped));
    }
}

/// A request's events, as a blocking iterator or through [`poll_next`](Self::poll_next). After an error
/// there are no more.
///
/// Dropping it cancels the request: work stops within a step, and what was computed stays cached.
#[must_use = "dropping the reply cancels the request"]
pub struct Reply {
    mailbox: Arc<Mailbox>,
    seed: u64,
    pub(crate) receipts: Recorder,
}

impl Reply {
    /// The seed in use, which repeats this reply.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The next event, for any async runtime: `std::future::poll_fn(|cx| reply.poll_next(cx)).await`.
    pub fn poll_next(&mut self, cx: &mut std::task::Context<'_>) -> Poll<Option<Result<Event>>> {
        let mut queue = self.mailbox.queue();
        if queue.events.is_empty() && queue.open > 0 {
            queue.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(recorded(queue.events.pop_front(), &mut self.receipts))
    }
}

/// Receipts are written on the reader's side, so that a step allocates nothing.
fn recorded(mut event: Option<Result<Event>>, receipts: &mut Recorder) -> Option<Result<Event>> {
    match &mut event {
        Some(Ok(Event::Token { choice, token })) => receipts.push(*choice, token.id()),
        Some(Ok(Event::Finished { choice, reason, receipt })) => {
            *receipt = receipts.receipt(*choice, Some(*reason));
        }
        _ => {}
    }
    event
}

impl Iterator for Reply {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Result<Event>> {
        let is_waiting = |queue: &mut Queue| queue.events.is_empty() && queue.open > 0;
        let queue = self.mailbox.arrival.wait_while(self.mailbox.queue(), is_waiting);
        let event = queue.unwrap_or_else(PoisonError::into_inner).events.pop_front();
        recorded(event, &mut self.receipts)
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.mailbox.queue().open = 0;
    }
}
