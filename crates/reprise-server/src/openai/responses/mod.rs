//! `/v1/responses`.

mod built_in;
mod catalog;
mod input;
mod item;
mod memory;
mod reply;
mod request;
mod shared;
mod store;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use axum::routing::{get, post};
use serde_json::json;

pub use self::request::read;
pub use self::shared::SharedResponses;
pub use self::store::Store;
use super::Failure;
use crate::body;
use crate::error::Error;
use crate::incoming::{Incoming, Purpose};
use crate::scope::Scope;
use crate::service::Service;

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/v1/responses", post(create))
        .route("/v1/responses/{id}", get(retrieve).delete(delete))
}

async fn create(request: Incoming) -> Result<Response, Failure> {
    recall(&request).await?;
    Ok(request.prepare(Purpose::Prompt, request::start).await?.respond().await?)
}

/// Fetches the responses that a request refers to from the shared store, so that no thread has to wait for that.
pub async fn recall(request: &Incoming) -> Result<(), Error> {
    let store = &request.service.responses;
    if !store.is_shared() {
        return Ok(());
    }
    store.recall(request.scope, request.peek(|fields| Ok(input::references(fields))).await?).await
}

async fn retrieve(
    State(service): State<Arc<Service>>,
    scope: Scope,
    uri: Uri,
) -> Result<Response, Failure> {
    if uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "stream=true")) {
        let remedy = "a stored response comes whole";
        return Err(Error::Unsupported { field: "stream", remedy }.into());
    }
    service.responses.recall(scope, [id(&uri).to_owned()]).await?;
    let stored =
        service.responses.get(scope, id(&uri)).ok_or(Error::NotStored { field: "response_id" })?;
    Ok(body::json(StatusCode::OK, stored.json.clone()))
}

async fn delete(
    State(service): State<Arc<Service>>,
    scope: Scope,
    uri: Uri,
) -> Result<Response, Failure> {
    if !service.responses.remove(scope, id(&uri)).await? {
        return Err(Error::NotStored { field: "response_id" }.into());
    }
    let deleted = json!({ "id": id(&uri), "object": "response", "deleted": true });
    Ok(body::json(StatusCode::OK, deleted.to_string()))
}

/// Ids need no decoding, and axum's `Path` would word its own refusals.
fn id(uri: &Uri) -> &str {
    uri.path().rsplit('/').next().unwrap_or_default()
}
