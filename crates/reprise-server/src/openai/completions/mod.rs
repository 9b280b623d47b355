//! `POST /v1/completions`.

mod logprobs;
mod reply;
mod request;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;

use self::request::Delivery;
use super::{Failure, event_stream};
use crate::body;
use crate::service::Service;

pub async fn complete(
    State(service): State<Arc<Service>>,
    body: Body,
) -> Result<Response, Failure> {
    let (completion, delivery) = service.prepare(body, request::start).await?;
    Ok(match delivery {
        Delivery::Whole => body::json(StatusCode::OK, completion.whole().await?),
        Delivery::Stream { has_usage } => event_stream(completion.chunks(has_usage)),
    })
}
