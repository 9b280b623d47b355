//! Waiting without the GIL, with an ear for Ctrl-C.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{self, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use pyo3::prelude::*;
use reprise::Pending;
use reprise_surface::bindings::{self, ErrorKind};

use crate::error::{Error, Result};

/// How long a signal may go unnoticed.
pub const TICK: Duration = Duration::from_millis(20);

/// Is set once nobody waits for a piece of work.
pub type Abandoned = Arc<AtomicBool>;

/// Repeats `attempt`, which should give up after a [`TICK`], and runs signal handlers in between.
pub fn until<T: Send>(
    py: Python<'_>,
    mut attempt: impl FnMut() -> Option<Result<T>> + Send,
    mut on_tick: impl FnMut() -> PyResult<()>,
) -> Result<T> {
    loop {
        let outcome = py.detach(&mut attempt);
        crate::log::flush(py)?;
        on_tick()?;
        match outcome {
            Some(outcome) => return outcome,
            None => py.check_signals()?,
        }
    }
}

/// Waits for an engine's result. A signal cancels the request.
pub fn result<T: Send>(py: Python<'_>, mut pending: Pending<T>) -> Result<T> {
    struct Unparker(Thread);
    impl Wake for Unparker {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unparker(thread::current())));
    let attempt = || match Pin::new(&mut pending).poll(&mut task::Context::from_waker(&waker)) {
        Poll::Ready(result) => Some(result.map_err(Error::from)),
        Poll::Pending => {
            thread::park_timeout(TICK);
            None
        }
    };
    until(py, attempt, || Ok(()))
}

/// Work on a thread of its own. Dropping it abandons the work, which winds down in the background.
pub struct Task<T> {
    outcome: Receiver<Result<T>>,
    abandoned: Abandoned,
}

/// Hands a task's outcome over, which the work may do before it ends.
pub type Report<T> = mpsc::Sender<Result<T>>;

impl<T: Send + 'static> Task<T> {
    pub fn spawn(work: impl FnOnce(&Abandoned) -> Result<T> + Send + 'static) -> Result<Self> {
        Self::spawn_reporting(|abandoned, report| _ = report.send(work(abandoned)))
    }

    pub fn spawn_reporting(
        work: impl FnOnce(&Abandoned, &Report<T>) + Send + 'static,
    ) -> Result<Self> {
        let ((report, outcome), abandoned) = (mpsc::channel(), Abandoned::default());
        let flag = Arc::clone(&abandoned);
        let builder = thread::Builder::new().name("reprise-python".into());
        builder.spawn(move || work(&flag, &report)).map_err(|cause| {
            bindings::Error::new(ErrorKind::Device, format!("cannot start a thread: {cause}"))
        })?;
        Ok(Self { outcome, abandoned })
    }

    pub fn join(self, py: Python<'_>) -> Result<T> {
        self.join_with(py, || Ok(()))
    }

    pub fn join_with(mut self, py: Python<'_>, on_tick: impl FnMut() -> PyResult<()>) -> Result<T> {
        let task = &mut self;
        until(py, move || task.attempt(), on_tick)
    }

    fn attempt(&mut self) -> Option<Result<T>> {
        match self.outcome.recv_timeout(TICK) {
            Ok(outcome) => Some(outcome),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err(Error::panicked())),
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }
}

/// Ends work that has been abandoned. Nobody sees the error.
pub fn check(abandoned: &Abandoned) -> Result<()> {
    if abandoned.load(Ordering::Relaxed) { Err(Error::Closed(String::new())) } else { Ok(()) }
}

/// Locks past poison: the engine's own types know when a panic has left them unusable.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
