//! Compiles C programs against the header and the shared library, and runs them on a tiny model.
//! On Windows, the release workflow compiles and runs the example.
#![cfg(unix)]

mod library;
mod pictures;
mod requests;
mod retrieval;
mod support;
