//! `POST /v1/completions`.

mod logprobs;
mod reply;
mod request;

use axum::http::StatusCode;
use axum::response::Response;

use super::Failure;
use crate::incoming::{Incoming, Purpose};
use crate::{body, stream};

pub async fn complete(request: Incoming) -> Result<Response, Failure> {
    let completion = request.prepare(Purpose::Prompt, request::start).await?;
    if completion.is_streamed() {
        return Ok(stream::respond(completion));
    }
    Ok(body::json(StatusCode::OK, completion.whole().await?))
}
