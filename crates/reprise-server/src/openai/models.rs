//! `GET /v1/models`. Anthropic has a route of the same name, so an entry has its fields too.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::Failure;
use crate::body;
use crate::models::Named;
use crate::service::Service;

pub async fn list(State(service): State<Arc<Service>>) -> Result<Response, Failure> {
    let (all, mut data) = (service.models.list().await?, Vec::new());
    for named in all.listed() {
        data.push(entry(&service, named).await);
    }
    let [first, last] =
        [all.listed().next(), all.listed().last()].map(|named| named.map(|named| &named.name));
    let list = json!({ "object": "list", "data": data, "has_more": false, "first_id": first, "last_id": last });
    Ok(body::json(StatusCode::OK, list.to_string()))
}

/// The name means what it does in a request.
pub async fn retrieve(State(service): State<Arc<Service>>, uri: Uri) -> Result<Response, Failure> {
    let name = percent_decode_str(uri.path().trim_start_matches("/v1/models/")).decode_utf8_lossy();
    let named = service.models.find(Some(&name)).await?;
    Ok(body::json(StatusCode::OK, entry(&service, &named).await.to_string()))
}

/// A model that cannot be described is listed with nulls, so that a request for it gets the reason.
async fn entry(service: &Service, Named { offer, name, is_adapter }: &Named) -> Value {
    let description = service.models.describe(offer).await.ok();
    let context = description.as_ref().map(|description| description.context);
    let created = offer.date();
    json!({
        "id": name,
        "object": "model",
        "created": created.as_second(),
        "owned_by": "reprise",
        "parent": is_adapter.then_some(&offer.name),
        "task": description.map(|description| description.task()),
        "max_model_len": context,
        "context_length": context,
        "type": "model",
        "display_name": name,
        "created_at": format!("{created:.0}"),
        "lifecycle": "active",
        "max_input_tokens": context,
    })
}
