//! OpenAI's routes, and the shapes that they share.

pub mod chat;
mod completions;
mod embeddings;
mod models;
pub mod responses;
mod scores;
mod tool_choice;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use reprise_surface::answer::Meter;
use reprise_surface::options::{ChoiceOptions, Group};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::responses::SharedResponses;
pub use self::scores::Scores;
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::service::Service;
use crate::sse::{self, Event};

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/v1/chat/completions", post(chat::complete))
        .route("/v1/completions", post(completions::complete))
        .route("/v1/embeddings", post(embeddings::create))
        .route("/v1/models", get(models::list))
        .route("/v1/models/{*id}", get(models::retrieve))
        .merge(responses::routes())
}

/// An error in OpenAI's shape.
pub struct Failure(pub Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl Failure {
    /// The end of a stream of chunks.
    fn events(&self) -> Vec<Event> {
        vec![sse::data(self.report().to_string()), done()]
    }

    /// Logs it, and gives its JSON.
    pub fn report(&self) -> Value {
        let (error, status) = (&self.0, self.0.status());
        error.log();
        let (message, code) = match error {
            // Clients match this wording as well as the code.
            Error::Engine(reprise::Error::ContextFull { tokens, limit, .. }) => (
                format!(
                    "This model's maximum context length is {limit} tokens, but the prompt has \
                     {tokens} tokens; shorten it or raise the server's context limit"
                ),
                Some("context_length_exceeded"),
            ),
            Error::Engine(reprise::Error::InputTooLong { .. }) => {
                (format!("{error} with \"truncate\": true"), Some("context_length_exceeded"))
            }
            Error::UnknownModel { .. } => (error.to_string(), Some("model_not_found")),
            Error::QueueFull { .. } | Error::PicturesFull { .. } => {
                (error.to_string(), Some("rate_limit_exceeded"))
            }
            Error::NotStored { field: "previous_response_id" } => {
                (error.to_string(), Some("previous_response_not_found"))
            }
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
        self.0.response(&self.report())
    }
}

/// Whether and how completions, plain or of a chat, are sent in chunks.
#[derive(Clone, Copy)]
struct Streaming {
    is_on: bool,
    has_usage: bool,
}

impl Streaming {
    fn read(fields: &mut Fields<'_>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Options {
            include_usage: Option<bool>,
        }
        let options = fields.take::<Options>("stream_options")?;
        let has_usage = options.is_some_and(|options| options.include_usage == Some(true));
        Ok(Self { is_on: fields.take("stream")?.unwrap_or(false), has_usage })
    }
}

fn done() -> Event {
    sse::data("[DONE]")
}

/// The number of choices for each prompt.
fn read_choices(fields: &mut Fields<'_>) -> Result<usize> {
    let choices = ChoiceOptions::read(fields)?.count();
    // Some clients send OpenAI's default of 1 whatever `n` is.
    if fields.take::<usize>("best_of")?.is_some_and(|best_of| best_of > choices) {
        let remedy = "leave it out, or keep it at or below n";
        return Err(Error::Unsupported { field: "best_of", remedy });
    }
    Ok(choices)
}

fn usage(meter: &Meter) -> Value {
    json!({
        "prompt_tokens": meter.prompt,
        "completion_tokens": meter.generated,
        "total_tokens": meter.prompt + meter.generated,
        "prompt_tokens_details": { "cached_tokens": meter.cached },
        "completion_tokens_details": { "reasoning_tokens": meter.reasoning },
    })
}
