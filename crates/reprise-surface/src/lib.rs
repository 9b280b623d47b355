//! Internal to reprise: what the server, the command line, Python and C share, so that they agree.
//!
//! - [`options`] declares every option once, and turns the values that were given into the engine's types.
//! - [`answer`] collects the engine's events into one [`Answer`](answer::Answer).
//! - [`picture`] reads a picture in any protocol's spelling.
//! - [`prompt`] tokenises a raw prompt against a context's limit.
//! - [`receipt`] writes receipts and verdicts as JSON.
//! - [`context`] runs a prompt or a chat on a context, in the same way for both.
//! - [`bindings`] is the JSON that Python and C exchange with their callers.
//!
//! The tests of those four surfaces cover it, and `tests/python/test_options.py` compares them.

pub mod answer;
pub mod bindings;
pub mod context;
pub mod options;
pub mod picture;
pub mod prompt;
pub mod receipt;
