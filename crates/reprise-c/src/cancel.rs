//! A flag that stops calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use reprise::ChatRequest;
use reprise_surface::bindings::{Error, ErrorKind, Result};

use crate::status::release;

#[derive(Default)]
pub struct Cancel(pub Arc<AtomicBool>);

pub fn check(cancel: Option<&Cancel>) -> Result<()> {
    if cancel.is_some_and(|cancel| cancel.0.load(Ordering::Relaxed)) {
        return Err(Error::new(ErrorKind::Cancelled, "the call was cancelled"));
    }
    Ok(())
}

/// Lets the handle also stop the decoding of a chat's pictures, which comes before the first step.
pub fn attach(cancel: Option<&Cancel>, request: &mut ChatRequest) {
    if let Some(Cancel(flag)) = cancel {
        request.cancel = Arc::clone(flag);
    }
}

#[unsafe(no_mangle)]
extern "C" fn reprise_cancel_new() -> Box<Cancel> {
    Box::default()
}

/// Takes no lock and wakes no thread, so that a signal handler may call it.
#[unsafe(no_mangle)]
extern "C" fn reprise_cancel_request(cancel: Option<&Cancel>) {
    if let Some(Cancel(flag)) = cancel {
        flag.store(true, Ordering::Relaxed);
    }
}

#[unsafe(no_mangle)]
extern "C" fn reprise_cancel_free(cancel: Option<Box<Cancel>>) {
    release(cancel);
}
