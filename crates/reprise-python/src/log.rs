//! The engine's messages, kept until a Python thread can pass them to `logging`.

use std::fmt::Debug;
use std::sync::{Mutex, Once};

use pyo3::prelude::*;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::wait::lock;

/// The name of a logger's method, and its message.
static PENDING: Mutex<Vec<(&str, String)>> = Mutex::new(Vec::new());

/// Takes the process's one subscriber. An import must not do that, since the command needs it for its own log.
pub fn collect() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| _ = tracing::subscriber::set_global_default(Collector));
}

pub fn flush(py: Python<'_>) -> PyResult<()> {
    let pending = std::mem::take(&mut *lock(&PENDING));
    for (method, message) in pending {
        let logger = py.import("logging")?.call_method1("getLogger", ("reprise",))?;
        logger.call_method1(method, (message,))?;
    }
    Ok(())
}

struct Collector;

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::INFO && metadata.target().starts_with("reprise")
    }

    fn event(&self, event: &Event<'_>) {
        let method = if *event.metadata().level() == Level::INFO { "info" } else { "warning" };
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "message" {
                lock(&PENDING).push((method, format!("{value:?}")));
            }
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
