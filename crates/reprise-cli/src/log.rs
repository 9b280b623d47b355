//! The log, on stderr.

use std::io;

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

const VARIABLE: &str = "RUST_LOG";
/// Lines that wait while stderr takes none. Further ones are dropped.
const MAX_WAITING_LINES: usize = 4096;

/// Starts the log of a command that someone watches.
pub fn start() {
    let lines = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    install(lines.without_time(), Level::INFO);
}

/// Starts a server's log. A pipe that nobody reads must not stop the server, so another thread writes it, until the
/// guard is dropped.
pub fn start_for_server(is_verbose: bool) -> WorkerGuard {
    let builder = NonBlockingBuilder::default().buffered_lines_limit(MAX_WAITING_LINES);
    let (writer, guard) = builder.thread_name("reprise-log").finish(io::stderr());
    let lines = fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    install(lines, if is_verbose { Level::DEBUG } else { Level::INFO });
    guard
}

fn install(
    lines: impl tracing_subscriber::Layer<tracing_subscriber::Registry> + Send + Sync,
    level: Level,
) {
    let given = std::env::var(VARIABLE).ok().filter(|text| !text.is_empty());
    let parsed = given.as_deref().map(str::parse::<Targets>).transpose();
    let mut filter = parsed.as_ref().ok().cloned().flatten().unwrap_or_default();
    // A variable that names only other programs' modules leaves this log as it is.
    if filter.default_level().is_none() {
        filter = filter.with_default(Level::INFO);
    }
    if level == Level::DEBUG {
        filter = filter.with_target("reprise", level);
    }
    tracing_subscriber::registry().with(lines.with_filter(filter)).init();
    if let Err(cause) = parsed {
        tracing::warn!(
            "{VARIABLE} has no effect ({cause}); write it like warn or reprise_server=debug"
        );
    }
}
