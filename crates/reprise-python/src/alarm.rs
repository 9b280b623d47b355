//! Tells whoever waits for a stream that it has news.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};

use pyo3::prelude::*;

use crate::wait::lock;

static WOKEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());
static ARRIVAL: Condvar = Condvar::new();

enum Alarm {
    Thread(Thread),
    Key(usize),
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        match &*self {
            Self::Thread(thread) => thread.unpark(),
            Self::Key(key) => {
                lock(&WOKEN).push(*key);
                ARRIVAL.notify_one();
            }
        }
    }
}

/// Unparks the calling thread.
pub fn for_thread() -> Waker {
    Arc::new(Alarm::Thread(thread::current())).into()
}

/// Makes [`woken`] return `key`.
pub fn for_key(key: usize) -> Waker {
    Arc::new(Alarm::Key(key)).into()
}

/// Waits for the keys of streams that have news. One Python thread relays them to all event loops.
#[pyfunction]
pub fn woken(py: Python<'_>) -> Vec<usize> {
    py.detach(|| {
        let keys = ARRIVAL.wait_while(lock(&WOKEN), |keys| keys.is_empty());
        std::mem::take(&mut *keys.unwrap_or_else(PoisonError::into_inner))
    })
}
