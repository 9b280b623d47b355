//! Anthropic's routes.

mod messages;
mod reply;
pub mod request;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use serde_json::{Value, json};

use self::reply::MessageWording;
use crate::body;
use crate::chat::{Delivery, RunningChat};
use crate::error::Error;
use crate::incoming::{Incoming, Purpose};
use crate::service::Service;

/// What the paths of these routes start with.
pub const ROUTE: &str = "/v1/messages";

pub fn routes() -> Router<Arc<Service>> {
    Router::new().route(ROUTE, post(create)).route("/v1/messages/count_tokens", post(count_tokens))
}

async fn create(request: Incoming) -> Result<Response, Failure> {
    let delivery = request.prepare(Purpose::Prompt, move |served, fields| {
        let is_streamed = fields.take("stream")?.unwrap_or(false);
        let wording = MessageWording::new(request::hides_thinking(fields)?);
        let request = request::read(served, fields)?;
        Ok(Delivery::new(RunningChat::start(served, fields, request)?, wording, is_streamed))
    });
    Ok(delivery.await?.respond().await?)
}

async fn count_tokens(request: Incoming) -> Result<Response, Failure> {
    let count = request.prepare(Purpose::Count, |served, fields| {
        Ok(served.encode_chat(&mut request::read(served, fields)?)?.len())
    });
    Ok(body::json(StatusCode::OK, json!({ "input_tokens": count.await? }).to_string()))
}

/// An error in Anthropic's shape.
pub struct Failure(pub Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl Failure {
    /// Logs it, and gives its JSON.
    fn report(&self) -> Value {
        let error = &self.0;
        error.log();
        let message = match error.overflow() {
            // Agents match this wording, and then shorten their history.
            Some((tokens, limit)) => {
                format!("prompt is too long: {tokens} tokens > {limit} maximum")
            }
            None => error.to_string(),
        };
        let kind = match error.status() {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::FORBIDDEN => "permission_error",
            StatusCode::NOT_FOUND => "not_found_error",
            StatusCode::PAYLOAD_TOO_LARGE => "request_too_large",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            StatusCode::SERVICE_UNAVAILABLE => "overloaded_error",
            status if status.is_server_error() => "api_error",
            _ => "invalid_request_error",
        };
        json!({ "type": "error", "error": { "type": kind, "message": message } })
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        self.0.response(&self.report())
    }
}
