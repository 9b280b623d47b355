//! `reprise._native`: handles that take and give JSON, under the typed package in `python/reprise`.
//!
//! Two rules keep Python responsive. Long work runs on a Rust thread while the caller waits without the GIL,
//! so Ctrl-C need not wait for a step. And no Rust thread ever enters Python, so none can hold up its exit.

mod alarm;
mod command;
mod context;
mod engine;
mod error;
mod feed;
mod handle;
mod log;
mod model;
mod stream;
mod wait;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        alarm::woken, command::run_command, context::Context, engine::Engine, model::Model,
        stream::Stream,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const MAX_PICTURE_BYTES: usize = reprise_image::MAX_BYTES;
    #[pymodule_export]
    const MAX_PICTURE_PIXELS: u64 = reprise_image::MAX_PIXELS;
}
