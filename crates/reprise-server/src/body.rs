//! The bodies of requests and replies.

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde::Serialize;

use crate::error::{Error, Result};

const MAX_BYTES: usize = 8 << 20;
/// Most clients read nothing until they have sent everything, and would see a reset connection in place of
/// the refusal. So a body that is too large is read to its end, up to this size.
const MAX_DISCARDED_BYTES: usize = 8 * MAX_BYTES;

pub async fn read(body: Body) -> Result<Vec<u8>> {
    let too_large = Err(Error::BodyTooLarge { limit: MAX_BYTES });
    if body.size_hint().lower() > MAX_DISCARDED_BYTES as u64 {
        return too_large;
    }
    let (mut chunks, mut bytes, mut received) = (body.into_data_stream(), Vec::new(), 0);
    while received <= MAX_DISCARDED_BYTES
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk.map_err(|cause| Error::Body(cause.to_string()))?;
        received += chunk.len();
        if received <= MAX_BYTES {
            bytes.extend_from_slice(&chunk);
        }
    }
    if received > MAX_BYTES { too_large } else { Ok(bytes) }
}

pub fn json(status: StatusCode, text: String) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], text).into_response()
}

pub fn json_text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the keys of a reply are strings")
}
