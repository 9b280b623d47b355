//! `POST /v1/chat/completions`.

mod reply;
mod request;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;

use self::reply::CompletionWording;
pub use self::request::read;
use super::{Failure, Streaming};
use crate::chat::{Delivery, RunningChat};
use crate::scope::Scope;
use crate::service::Service;

pub async fn complete(
    State(service): State<Arc<Service>>,
    scope: Scope,
    body: Body,
) -> Result<Response, Failure> {
    let delivery = service.prepare(body, move |service, fields| {
        let streaming = Streaming::read(fields)?;
        let request = read(service, fields)?;
        let names = request.options.logprobs.map(|_| service.token_names());
        let chat = RunningChat::start(service, fields, request, scope)?;
        Ok(Delivery::new(chat, CompletionWording::new(names, streaming.has_usage), streaming.is_on))
    });
    Ok(delivery.await?.respond().await?)
}
