//! llama.cpp's `GET /props`, from which its clients learn whether to offer pictures. It loads no model.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use serde_json::json;

use crate::body;
use crate::openai::Failure;
use crate::service::Service;

pub async fn report(State(service): State<Arc<Service>>, uri: Uri) -> Result<Response, Failure> {
    let named = service.models.find_in_query(&uri).await?;
    let description = service.models.describe(&named.offer).await?;
    let props = json!({
        "model_alias": named.name,
        "modalities": { "vision": description.sees(), "video": false, "audio": false },
        "chat_template": description.template.as_deref().unwrap_or_default(),
        "default_generation_settings": { "n_ctx": description.context },
    });
    Ok(body::json(StatusCode::OK, props.to_string()))
}
