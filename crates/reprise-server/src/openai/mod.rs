//! OpenAI's routes, and the shapes that they share.

mod completions;

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use futures_util::stream::{self, Stream, StreamExt};
use reprise::Finish;
use serde_json::{Value, json};

use crate::body;
use crate::error::{Error, Result};
use crate::service::Service;

pub fn routes() -> Router<Arc<Service>> {
    Router::new().route("/v1/completions", post(completions::complete))
}

/// An error in OpenAI's shape.
pub struct Failure(pub Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl Failure {
    /// Its JSON. The server's own faults are logged too; a client's are not, since they may quote its text.
    fn report(self) -> Value {
        let (error, status) = (&self.0, self.0.status());
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!("a request failed: {error}");
        }
        let (message, code) = match error {
            // Clients match this wording as well as the code.
            Error::Engine(reprise::Error::ContextFull { tokens, limit, .. }) => (
                format!(
                    "This model's maximum context length is {limit} tokens, but the prompt has \
                     {tokens} tokens; shorten it or raise the server's context limit"
                ),
                Some("context_length_exceeded"),
            ),
            Error::QueueFull { .. } => (error.to_string(), Some("rate_limit_exceeded")),
            Error::Unsupported { .. } => (error.to_string(), Some("unsupported_parameter")),
            _ => (error.to_string(), None),
        };
        let kind = match status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            _ if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        json!({ "error": { "message": message, "type": kind, "param": error.field(), "code": code } })
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = self.0.status();
        let retry = (status == StatusCode::TOO_MANY_REQUESTS).then_some([(RETRY_AFTER, "1")]);
        (retry, body::json(status, self.report().to_string())).into_response()
    }
}

/// Sends chunks of JSON as server-sent events, and then `[DONE]`.
fn event_stream(chunks: impl Stream<Item = Result<String>> + Send + 'static) -> Response {
    let events = chunks
        .map(|chunk| chunk.unwrap_or_else(|error| Failure(error).report().to_string()))
        .chain(stream::iter(["[DONE]".into()]))
        .map(|data| Ok::<_, Infallible>(sse::Event::default().data(data)));
    Sse::new(events).keep_alive(KeepAlive::new()).into_response()
}

#[derive(Clone, Copy, Default)]
struct Usage {
    prompt: usize,
    cached: usize,
    completion: usize,
}

impl Usage {
    fn to_json(self) -> Value {
        json!({
            "prompt_tokens": self.prompt,
            "completion_tokens": self.completion,
            "total_tokens": self.prompt + self.completion,
            "prompt_tokens_details": { "cached_tokens": self.cached },
        })
    }
}

fn finish_reason(finish: Finish) -> &'static str {
    if finish == Finish::Length { "length" } else { "stop" }
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}-{:016x}", RandomState::new().hash_one(()))
}

fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}
