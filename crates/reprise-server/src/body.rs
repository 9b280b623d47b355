//! The bodies of requests and replies.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::error::{Error, Result};

const MAX_BYTES: usize = 8 << 20;
/// Most clients read nothing until they have sent everything, and would see a reset connection in place of
/// the refusal. So a body that is too large is read to its end, up to this size.
const MAX_DISCARDED_BYTES: usize = 8 * MAX_BYTES;
/// Bodies above this size take turns, which bounds their memory and keeps them out of the way of the rest.
const SMALL_BYTES: usize = 256 << 10;
const MAX_LARGE_BODIES: usize = 64;

/// Reads requests' bodies, in bounded time and memory.
pub struct Bodies {
    patience: Duration,
    room: Arc<Semaphore>,
}

/// What a large body holds while it arrives and waits.
pub type Room = Option<OwnedSemaphorePermit>;

impl Bodies {
    pub fn new(patience: Duration) -> Self {
        Self { patience, room: Arc::new(Semaphore::new(MAX_LARGE_BODIES)) }
    }

    pub async fn read(&self, body: Body) -> Result<(Vec<u8>, Room)> {
        let late = |_| Error::Body(format!("it did not arrive within {:?}", self.patience));
        timeout(self.patience, self.receive(body, MAX_BYTES)).await.map_err(late)?
    }

    /// Reads past the body of a request that is refused.
    pub async fn discard(&self, body: Body) {
        let _ = timeout(self.patience, self.receive(body, 0)).await;
    }

    async fn receive(&self, body: Body, limit: usize) -> Result<(Vec<u8>, Room)> {
        let too_large = Err(Error::BodyTooLarge { limit });
        if body.size_hint().lower() > MAX_DISCARDED_BYTES as u64 {
            return too_large;
        }
        let (mut chunks, mut received) = (body.into_data_stream(), 0);
        let (mut bytes, mut room) = (Vec::new(), None);
        while received <= MAX_DISCARDED_BYTES
            && let Some(chunk) = chunks.next().await
        {
            let chunk = chunk.map_err(|cause| Error::Body(cause.to_string()))?;
            received += chunk.len();
            if received <= limit {
                if received > SMALL_BYTES && room.is_none() {
                    room = Arc::clone(&self.room).acquire_owned().await.ok();
                }
                bytes.extend_from_slice(&chunk);
            }
        }
        if received > limit { too_large } else { Ok((bytes, room)) }
    }
}

pub fn json(status: StatusCode, text: String) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], text).into_response()
}

pub fn json_text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the keys of a reply are strings")
}
