//! Ollama's routes.

pub mod chat;
mod embed;
mod generate;
mod listing;
mod manage;
mod reply;
mod request;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Extension, Router};
use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::request::parse_keep_alive;
use crate::error::{Error, Result};
use crate::incoming::Incoming;
use crate::service::Service;
use crate::{Options, body};

/// What the paths of these routes start with.
pub const PREFIX: &str = "/api/";
/// The release of Ollama whose API these routes follow. Clients turn features on by it.
const VERSION: &str = "0.14.0";

pub fn routes(options: &Options) -> Router<Arc<Service>> {
    let management = Router::new()
        .route("/api/pull", post(manage::pull))
        .route("/api/delete", delete(manage::delete))
        .layer(Extension(Arc::new(manage::Management::new(options))));
    Router::new()
        .route("/api/chat", post(chat::answer))
        .route("/api/generate", post(generate::answer))
        .route("/api/embed", post(embed::many))
        .route("/api/embeddings", post(embed::one))
        .route("/api/tags", get(listing::tags))
        .route("/api/show", post(listing::show))
        .route("/api/ps", get(listing::running))
        .route("/api/version", get(version))
        .merge(management)
}

async fn version() -> Response {
    whole(&json!({ "version": VERSION, "reprise": env!("CARGO_PKG_VERSION") }))
}

/// The model of a request that runs none. Older clients call the field `name`.
async fn name(request: &Incoming) -> Result<Option<String>> {
    request
        .peek(|fields| Ok(request::text(fields, "model")?.or(request::text(fields, "name")?)))
        .await
}

fn whole(reply: &Value) -> Response {
    body::json(StatusCode::OK, reply.to_string())
}

/// In RFC 3339, to the microsecond, which is as much as Python reads.
fn time(time: Timestamp) -> String {
    format!("{time:.6}")
}

/// An error in Ollama's shape.
pub struct Failure(pub Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl Failure {
    /// Logs it, and gives its JSON.
    fn report(&self) -> Value {
        self.0.log();
        let message = match &self.0 {
            Error::UnknownRoute(path) => format!(
                "there is no route {path}; of Ollama's, reprise has chat, generate, embed, embeddings, tags, show, \
                 ps, pull, delete and version"
            ),
            error => error.to_string(),
        };
        json!({ "error": message })
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        self.0.response(&self.report())
    }
}
