//! Internal to reprise: the HTTP server.
//!
//! A protocol is an adapter in a module of its own. It reads `Fields` into engine requests, gives them to
//! the `Service`, and words the events and errors that come back. All else is shared between protocols.

mod anthropic;
mod batch;
mod body;
mod chat;
mod connection;
mod error;
mod fields;
mod generation;
mod guard;
mod metrics;
mod openai;
mod page;
mod prompt;
mod receipt;
mod rerank;
mod retrieval;
mod routes;
mod scope;
mod server;
mod service;
mod sse;
mod structured;
mod token_names;
mod tokenizer;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use reprise::{Engine, Sampling};

pub use crate::batch::{Batch, Tally};
pub use crate::server::Server;

/// Where to listen, whom to serve, and what to assume.
pub struct Options {
    /// The address or host name to bind.
    pub host: String,
    /// The port to bind. 0 takes a free one.
    pub port: u16,
    /// Is reported as the model.
    pub name: String,
    /// Applies where a request says nothing.
    pub sampling: Sampling,
    /// If there are any, a request must show one of them.
    pub api_keys: Vec<String>,
    /// Other origins whose pages may call the server, such as `https://example.org`, or `*`.
    pub allowed_origins: Vec<String>,
    /// Names that the server goes by, beside `host`, `localhost` and IP addresses, or `*`.
    pub allowed_hosts: Vec<String>,
    /// How long running requests may go on after the first signal.
    pub drain_time: Duration,
    /// How long a client may take to send its headers, to send its body, or to read any more of a reply.
    pub patience: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            host: "127.0.0.1".into(),
            port: 8080,
            name: "reprise".into(),
            sampling: Sampling::default(),
            api_keys: Vec::new(),
            allowed_origins: Vec::new(),
            allowed_hosts: Vec::new(),
            drain_time: Duration::from_secs(25),
            // Longer than common clients keep an idle connection, so that they are the ones to close it.
            patience: Duration::from_secs(120),
        }
    }
}

/// Serves until SIGINT or SIGTERM. Then it drains and drops the engine, which writes its disk cache.
pub fn serve(engine: Engine, options: Options) -> io::Result<()> {
    let is_open = options.api_keys.is_empty();
    let server = Server::bind(Arc::new(engine), options)?;
    // Whoever reads the address from the log may send a signal at once.
    let signal = server.signals()?;
    if is_open && !server.address().ip().to_canonical().is_loopback() {
        tracing::warn!("anyone who reaches this machine can use the server; set --api-key");
    }
    tracing::info!("listening on http://{}", server.address());
    server.run(signal);
    Ok(())
}
