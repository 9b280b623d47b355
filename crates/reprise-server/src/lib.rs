//! Internal to reprise: the HTTP server.
//!
//! A protocol is an adapter in a module of its own. It reads `Fields` into engine requests, gives them to
//! the `Service`, and words the events and errors that come back. All else is shared between protocols.

mod anthropic;
mod body;
mod chat;
mod error;
mod fields;
mod openai;
mod prompt;
mod receipt;
mod sampling;
mod scope;
mod server;
mod service;
mod sse;
mod structured;
mod token_names;
mod tokenizer;

use std::io;
use std::sync::Arc;

use reprise::{Engine, Sampling};

pub use crate::server::Server;

/// Where to listen, and what to assume.
#[derive(Clone, Debug)]
pub struct Options {
    /// The address or host name to bind.
    pub host: String,
    /// The port to bind. 0 takes a free one.
    pub port: u16,
    /// Is reported as the model.
    pub name: String,
    /// Applies where a request says nothing.
    pub sampling: Sampling,
}

/// Serves until SIGINT or SIGTERM. Then it ends open requests and drops the engine, which writes its disk
/// cache.
pub fn serve(engine: Engine, options: Options) -> io::Result<()> {
    let server = Server::bind(Arc::new(engine), options)?;
    // Whoever reads the address from the log may send a signal at once.
    let signal = server.stop_signal()?;
    tracing::info!("listening on http://{}", server.address());
    server.run_until(signal);
    Ok(())
}
