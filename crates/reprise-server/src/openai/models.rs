//! `GET /v1/models`. Anthropic has a route of the same name, so an entry has its fields too.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::{Value, json};

use crate::body;
use crate::service::Service;

pub async fn list(State(service): State<Arc<Service>>) -> Response {
    let (data, name) = ([entry(&service)], &service.name);
    let list = json!({
        "object": "list", "data": data, "has_more": false, "first_id": name, "last_id": name,
    });
    body::json(StatusCode::OK, list.to_string())
}

/// Any name stands for the one model, as it does in a request.
pub async fn retrieve(State(service): State<Arc<Service>>) -> Response {
    body::json(StatusCode::OK, entry(&service).to_string())
}

fn entry(service: &Service) -> Value {
    let context = service.engine().limit();
    json!({
        "id": service.name,
        "object": "model",
        "created": 0,
        "owned_by": "reprise",
        "max_model_len": context,
        "context_length": context,
        "type": "model",
        "display_name": service.name,
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": "active",
        "max_input_tokens": context,
    })
}
