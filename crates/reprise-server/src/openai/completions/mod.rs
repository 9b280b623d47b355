//! `POST /v1/completions`.

mod logprobs;
mod reply;
mod request;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;

use super::Failure;
use crate::scope::Scope;
use crate::service::Service;
use crate::{body, sse};

pub async fn complete(
    State(service): State<Arc<Service>>,
    scope: Scope,
    body: Body,
) -> Result<Response, Failure> {
    let completion = service
        .prepare(body, move |service, fields| request::start(service, fields, scope))
        .await?;
    if completion.is_streamed() {
        return Ok(sse::respond(completion));
    }
    Ok(body::json(StatusCode::OK, completion.whole().await?))
}
