//! The bodies of requests and replies.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Request, State};
use axum::http::header::{CONNECTION, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use hyper::body::{Frame, SizeHint};
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;

use crate::error::{Error, Result};

/// In base64, the largest file that the library takes has 43 MiB.
pub const MAX_BYTES: usize = 64 << 20;
/// For all but pictures. Once parsed or tokenised, text takes many times its size.
pub const MAX_TEXT_BYTES: usize = 8 << 20;
/// Most clients read nothing until they have sent everything, and would see a reset connection in place of
/// the refusal. So a body that is too large is read to its end, up to this size.
const MAX_DISCARDED_BYTES: usize = 4 * MAX_BYTES;
/// Bodies above this size take turns, which bounds their memory and keeps them out of the way of the rest.
const SMALL_BYTES: usize = 256 << 10;
const MAX_LARGE_BODIES: usize = 64;
/// Those above the limit for text take turns of their own.
const MAX_HUGE_BODIES: usize = 8;

/// Reads requests' bodies, in bounded time and memory.
#[derive(Clone)]
pub struct Bodies {
    patience: Duration,
    large: Arc<Semaphore>,
    huge: Arc<Semaphore>,
}

/// What a large body holds while it arrives and waits.
pub type Room = Option<OwnedSemaphorePermit>;

impl Bodies {
    pub fn new(patience: Duration) -> Self {
        let [large, huge] =
            [MAX_LARGE_BODIES, MAX_HUGE_BODIES].map(|most| Arc::new(Semaphore::new(most)));
        Self { patience, large, huge }
    }

    pub async fn read(&self, body: Body) -> Result<(Vec<u8>, Room)> {
        let late = |_| Error::Body(format!("it did not arrive within {:?}", self.patience));
        timeout(self.patience, self.receive(body, MAX_BYTES)).await.map_err(late)?
    }

    /// Reads past a body that nobody wants.
    async fn discard(&self, body: Body) {
        let _ = timeout(self.patience, self.receive(body, 0)).await;
    }

    async fn receive(&self, body: Body, limit: usize) -> Result<(Vec<u8>, Room)> {
        let too_large = Err(Error::BodyTooLarge);
        if is_past_discarding(&body) {
            return too_large;
        }
        let declared = body.size_hint().lower() as usize;
        let (mut chunks, mut received) = (body.into_data_stream(), 0);
        let (mut bytes, mut room) = (Vec::new(), Room::None);
        while received <= MAX_DISCARDED_BYTES
            && let Some(chunk) = chunks.next().await
        {
            let chunk = chunk.map_err(Error::Unreadable)?;
            received += chunk.len();
            let size = received.max(declared);
            if size > limit {
                (bytes, room) = Default::default();
                continue;
            }
            let rooms = if size > MAX_TEXT_BYTES { &self.huge } else { &self.large };
            let has_room = room.as_ref().is_some_and(|room| Arc::ptr_eq(room.semaphore(), rooms));
            if received > SMALL_BYTES && !has_room {
                room = Arc::clone(rooms).acquire_owned().await.ok();
            }
            bytes.extend_from_slice(&chunk);
        }
        if received > limit { too_large } else { Ok((bytes, room)) }
    }
}

/// Reads past the body of any request that is answered without it, such as one that is refused. The
/// next request on the connection comes after that body, so the connection would otherwise be closed.
pub async fn discard_unread(
    State(bodies): State<Bodies>,
    request: Request,
    next: Next,
) -> Response {
    let (if_unread, mut unread) = oneshot::channel();
    let request = request.map(|body| Body::new(Lent { body, if_unread: Some(if_unread) }));
    let mut response = next.run(request).await;
    match unread.try_recv() {
        Ok(body) if is_past_discarding(&body) => {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(body) => bodies.discard(body).await,
        Err(_) => {}
    }
    response
}

fn is_past_discarding(body: &Body) -> bool {
    body.size_hint().lower() > MAX_DISCARDED_BYTES as u64
}

/// Refuses a body that is over the limit for text even without its pictures. Parsing it would take too much memory, so a
/// string counts as a picture by the keys that lead to it.
pub fn check_text(json: &[u8]) -> Result<()> {
    const FIELDS: [&[u8]; 4] = [b"messages", b"input", b"images", b"receipt"];
    const KEYS: [&[u8]; 4] = [b"url", b"image_url", b"data", b"images"];
    let (mut field, mut key) = (&json[..0], &json[..0]);
    let (mut rest, mut depth, mut text_bytes) = (json, 0_usize, json.len());
    while let Some(byte) = rest.split_off_first() {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'"' => {
                let string = take_string(&mut rest);
                if rest.trim_ascii_start().starts_with(b":") {
                    (field, key) = (if depth == 1 { string } else { field }, string);
                } else if FIELDS.contains(&field) && KEYS.contains(&key) {
                    text_bytes -= string.len();
                }
            }
            _ => {}
        }
    }
    if text_bytes > MAX_TEXT_BYTES { Err(Error::BodyTooLarge) } else { Ok(()) }
}

/// Takes what is left of a string, and its closing quote.
fn take_string<'a>(json: &mut &'a [u8]) -> &'a [u8] {
    let mut is_escaped = false;
    let end = json.iter().position(|&byte| {
        let is_end = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_end
    });
    let (string, rest) = json.split_at(end.unwrap_or(json.len()));
    *json = rest.get(1..).unwrap_or_default();
    string
}

/// A body that is handed back if it is dropped before anyone has begun to read it.
struct Lent {
    body: Body,
    if_unread: Option<oneshot::Sender<Body>>,
}

impl HttpBody for Lent {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        self.if_unread = None;
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(lender) = self.if_unread.take() {
            // The lender is gone if the client has left.
            let _ = lender.send(std::mem::take(&mut self.body));
        }
    }
}

pub fn json(status: StatusCode, text: String) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], text).into_response()
}

pub fn json_text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the keys of a reply are strings")
}
