//! The `reprise` command, for `python/reprise/__main__.py`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::panic::catch_unwind;

use pyo3::prelude::*;

/// The exit status of a Rust program that has panicked.
const PANICKED: u8 = 101;

/// Runs the command line, and gives its exit status. It also does what Rust's runtime does after `main`.
#[pyfunction]
pub fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| {
        let status = catch_unwind(|| reprise_cli::run(arguments)).unwrap_or(PANICKED);
        let _ = io::stdout().flush();
        status
    })
}
