//! Every route, behind the guard.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::CONTENT_ENCODING;
use axum::http::{HeaderValue, Method, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use serde_json::json;
use tower_http::decompression::RequestDecompressionLayer;

use crate::error::Error;
use crate::guard::{self, Guard};
use crate::service::Service;
use crate::{
    Options, anthropic, body, infill, metrics, ollama, openai, openapi, page, props, rerank,
    tokenizer, verify,
};

pub const HEALTH: &str = "/health";
pub const METRICS: &str = "/metrics";

pub fn all(service: Arc<Service>, options: &Options) -> Router {
    let guard = Arc::new(Guard::new(Arc::clone(&service), options));
    Router::new()
        .route(HEALTH, get(health))
        .route(METRICS, get(metrics::report))
        .route("/version", get(version))
        .route("/props", get(props::report))
        .route("/openapi.json", get(openapi::serve))
        .route("/verify", post(verify::answer))
        .merge(page::routes())
        .merge(openai::routes())
        .merge(anthropic::routes())
        .merge(ollama::routes(options))
        .merge(infill::routes())
        .merge(rerank::routes())
        .merge(tokenizer::routes())
        .fallback(async |uri: Uri| refuse(uri.path(), Error::UnknownRoute(uri.path().into())))
        .method_not_allowed_fallback(async |uri: Uri, method: Method| {
            refuse(uri.path(), Error::WrongMethod(method))
        })
        .layer(middleware::from_fn(refuse_encoded))
        // The body's limit counts what comes out of this.
        .layer(RequestDecompressionLayer::new().pass_through_unaccepted(true))
        .layer(middleware::from_fn_with_state(guard, guard::check))
        .layer(middleware::from_fn_with_state(service.bodies.clone(), body::discard_unread))
        .layer(middleware::map_response_with_state(Arc::clone(&service), metrics::count))
        .with_state(service)
}

/// An error in the shape of the protocol that the path belongs to.
pub fn refuse(path: &str, error: Error) -> Response {
    if path.starts_with(anthropic::ROUTE) {
        return anthropic::Failure(error).into_response();
    } else if path.starts_with(ollama::PREFIX) {
        return ollama::Failure(error).into_response();
    }
    openai::Failure(error).into_response()
}

/// Decompression takes the header away, so a compression that is still named is one that it does not know.
/// Other values are passed over, since some clients put a character set there.
async fn refuse_encoded(request: Request, next: Next) -> Response {
    let is_compression = |encoding: &&HeaderValue| {
        let encoding = encoding.to_str().unwrap_or_default().to_lowercase();
        ["br", "compress", "deflate", "gzip", "zstd"].iter().any(|name| encoding.contains(name))
    };
    match request.headers().get(CONTENT_ENCODING).filter(is_compression) {
        Some(encoding) => refuse(request.uri().path(), Error::Encoding(encoding.clone())),
        None => next.run(request).await,
    }
}

async fn health(State(service): State<Arc<Service>>) -> Result<Response, openai::Failure> {
    service.check_health()?;
    Ok(body::json(StatusCode::OK, json!({ "status": "ok" }).to_string()))
}

/// Routers know a worker by this.
async fn version() -> Response {
    body::json(StatusCode::OK, json!({ "version": env!("CARGO_PKG_VERSION") }).to_string())
}
