//! Internal to reprise: the HTTP server.
//!
//! A protocol is an adapter in a module of its own. It takes an `Incoming` request, reads its `Fields` into engine
//! requests, gives those to the `Served` model, and words the events and errors that come back. All else is shared between protocols.

mod anthropic;
mod any_chat;
mod batch;
mod body;
mod chat;
mod connection;
mod error;
mod fields;
mod generation;
mod guard;
mod incoming;
mod infill;
mod log;
mod metrics;
mod misses;
mod models;
mod ollama;
mod openai;
mod openapi;
mod page;
mod prompt;
mod props;
mod report;
mod rerank;
mod retrieval;
mod routes;
mod scope;
mod served;
mod server;
mod service;
mod sse;
mod stream;
mod structured;
mod token_names;
mod tokenizer;
mod verify;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use reprise::{Engine, Sampling};

pub use crate::batch::{Batch, Tally};
pub use crate::models::{Cause, Defaults, Description, Library, Loaded, Models, Offer, Source};
pub use crate::ollama::parse_keep_alive;
pub use crate::openai::SharedResponses;
pub use crate::server::Server;

/// Where to listen, whom to serve, and what to assume.
pub struct Options {
    /// The address or host name to bind.
    pub host: String,
    /// The port to bind. 0 takes a free one.
    pub port: u16,
    /// Is reported as the model, where an engine is given in place of [`Models`].
    pub name: String,
    /// Applies to that engine where a request says nothing.
    pub sampling: Sampling,
    /// Whether that engine's answers get receipts where a request says nothing.
    pub returns_receipts: bool,
    /// Where responses are stored for other servers too.
    pub shared_responses: Option<SharedResponses>,
    /// If there are any, a request must show one of them.
    pub api_keys: Vec<String>,
    /// Other origins whose pages may call the server, such as `https://example.org`, or `*`.
    pub allowed_origins: Vec<String>,
    /// Names that the server goes by, beside `host`, `localhost` and IP addresses, or `*`.
    pub allowed_hosts: Vec<String>,
    /// Lets clients pull and delete models, although others than this machine's user may be among them.
    pub allows_management: bool,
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
            returns_receipts: false,
            shared_responses: None,
            api_keys: Vec::new(),
            allowed_origins: Vec::new(),
            allowed_hosts: Vec::new(),
            allows_management: false,
            drain_time: Duration::from_secs(25),
            // Longer than common clients keep an idle connection, so that they are the ones to close it.
            patience: Duration::from_secs(120),
        }
    }
}

impl Options {
    fn only(&self, engine: Arc<Engine>) -> Models {
        let mut generation = engine.model().options();
        generation.sampling = Some(self.sampling.clone());
        generation.return_receipt = self.returns_receipts;
        let loaded = Loaded::new(engine, Defaults { generation, ..Defaults::default() }, None);
        Models::one(Offer::new(self.name.clone(), loaded.clone()), loaded)
    }
}

/// Serves until SIGINT or SIGTERM. Then it drains and unloads the models, which writes their disk caches.
pub fn serve(models: Models, options: Options) -> io::Result<()> {
    let is_open = options.api_keys.is_empty();
    let server = Server::bind_models(models, options)?;
    server.models.residency.announce();
    // Whoever reads the address from the log may send a signal at once.
    let signal = server.signals()?;
    if is_open && !server.address().ip().to_canonical().is_loopback() {
        tracing::warn!("anyone who reaches this machine can use the server; set --api-key");
    }
    tracing::info!("listening on http://{}", server.address());
    server.run(signal);
    Ok(())
}
