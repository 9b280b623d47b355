//! Ownership of the engine's objects, whose threads a drop waits for and a fork leaves behind.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use pyo3::Python;

use crate::error::{Error, Result};
use crate::wait::{Task, lock};

/// The process that first loaded a model, or 0.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// A child of that process has none of its threads, and may have inherited locks that they held.
pub fn is_forked() -> bool {
    ![0, std::process::id()].contains(&OWNER.load(Ordering::Relaxed))
}

/// Refuses to work in such a child.
pub fn claim_process() -> Result<()> {
    if is_forked() {
        let message = "reprise cannot run in a process that was forked after a model was loaded; \
            use multiprocessing's \"spawn\" method, or fork before loading";
        return Err(Error::Closed(message.into()));
    }
    OWNER.store(std::process::id(), Ordering::Relaxed);
    Ok(())
}

/// A value that any thread can use or close.
pub struct Handle<T: Send + Sync + 'static> {
    name: &'static str,
    value: Mutex<Option<Arc<T>>>,
}

impl<T: Send + Sync + 'static> Handle<T> {
    pub fn new(name: &'static str, value: T) -> Self {
        Self { name, value: Mutex::new(Some(Arc::new(value))) }
    }

    pub fn get(&self) -> Result<Arc<T>> {
        claim_process()?;
        let closed = || Error::Closed(format!("the {} is closed; make a new one", self.name));
        lock(&self.value).clone().ok_or_else(closed)
    }

    /// Drops the value, and waits for that.
    pub fn close(&self, py: Python<'_>) -> Result<()> {
        if is_forked() {
            return Ok(());
        }
        let Some(value) = lock(&self.value).take() else { return Ok(()) };
        discard(value)?.join(py)
    }
}

fn discard(value: impl Send + 'static) -> Result<Task<()>> {
    Task::spawn(move |_| {
        drop(value);
        Ok(())
    })
}

impl<T: Send + Sync + 'static> Drop for Handle<T> {
    fn drop(&mut self) {
        match self.value.get_mut().ok().and_then(Option::take) {
            Some(value) if is_forked() => std::mem::forget(value),
            // The garbage collector holds the GIL, so it must not wait for a step.
            Some(value) => drop(discard(value)),
            None => {}
        }
    }
}
