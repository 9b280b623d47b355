//! The functions of `include/reprise.h`, which documents them.
//!
//! Each parameter's type states what the header demands of the caller: a handle is an `Option` of a
//! reference or a `Box`, and the other pointers have the types in `boundary`. So the functions' bodies
//! are safe code.

// Exporting a name is unsafe, and all of these begin with `reprise_`.
#![allow(unsafe_code)]

mod boundary;
mod cancel;
mod context;
mod engine;
mod model;
mod pieces;
mod retrieval;
mod status;

#[unsafe(no_mangle)]
extern "C" fn reprise_version() -> *const std::ffi::c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
