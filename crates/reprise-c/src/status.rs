//! Errors and panics, as a code and a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use reprise_surface::bindings::{Error, ErrorKind, Result};

pub type Status = i32;

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// Runs the body of an exported function.
pub fn guard(body: impl FnOnce() -> Result<()>) -> Status {
    // A panic poisons the locks around any state that it may have left half changed.
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let cause = formatted.or(panic.downcast_ref().copied()).unwrap_or("a panic");
        Err(Error::new(ErrorKind::Internal, format!("reprise has a bug; report it: {cause}")))
    });
    let Err(Error { kind, message }) = outcome else { return 0 };
    let message = CString::new(message.replace('\0', r"\0")).unwrap_or_default();
    // This fails only while the thread ends.
    let _ = MESSAGE.try_with(|latest| latest.replace(message));
    match kind {
        // The first release refused pictures with this status, and a status never changes.
        ErrorKind::Invalid | ErrorKind::Picture => 1,
        ErrorKind::Cancelled => 2,
        ErrorKind::ContextFull => 3,
        ErrorKind::Download => 4,
        ErrorKind::Model => 5,
        ErrorKind::Device => 6,
        ErrorKind::State => 7,
        ErrorKind::Internal => 8,
    }
}

/// Frees a handle. There is no way to report a panic, but it must not reach C.
pub fn release<T>(handle: Option<Box<T>>) {
    let _ = catch_unwind(AssertUnwindSafe(|| drop(handle)));
}

#[unsafe(no_mangle)]
extern "C" fn reprise_last_error() -> *const c_char {
    MESSAGE.try_with(|latest| latest.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert_eq!(guard(|| panic!("a\0{}", 1 + 1)), 8);
        MESSAGE.with_borrow(|message| assert!(message.to_bytes().ends_with(br": a\02")));
    }
}
