//! Streamed replies that are never silent for long, as server-sent events or as lines of JSON.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response, Sse};
use futures_util::stream::{self, Stream, StreamExt};

use crate::sse::Event;

const LONGEST_SILENCE: Duration = Duration::from_secs(5);

pub trait Source: Send + 'static {
    type Frame: Frame;

    /// The next frames, of which there may be none. Dropping the future loses nothing.
    fn next(&mut self) -> impl Future<Output = Option<Vec<Self::Frame>>> + Send;

    /// Frames that say nothing. A comment would not do: some clients' idle timers ignore it.
    fn keep_alive(&mut self) -> Vec<Self::Frame>;
}

/// What a stream is made of.
pub trait Frame: Sized + Send + 'static {
    fn respond(frames: impl Stream<Item = Self> + Send + 'static) -> Response;
}

impl Frame for Event {
    fn respond(events: impl Stream<Item = Self> + Send + 'static) -> Response {
        Sse::new(events.map(Ok::<_, Infallible>)).into_response()
    }
}

/// One JSON value of an NDJSON stream.
pub struct Line(pub String);

impl Frame for Line {
    fn respond(lines: impl Stream<Item = Self> + Send + 'static) -> Response {
        let body = Body::from_stream(lines.map(|Self(json)| Ok::<_, Infallible>(json + "\n")));
        ([(CONTENT_TYPE, "application/x-ndjson")], body).into_response()
    }
}

pub fn respond(source: impl Source) -> Response {
    let batches = stream::unfold(source, |mut source| async move {
        let news = tokio::time::timeout(LONGEST_SILENCE, news(&mut source)).await;
        let frames = news.unwrap_or_else(|_| Some(source.keep_alive()))?;
        Some((stream::iter(frames), source))
    });
    Frame::respond(batches.flatten())
}

async fn news<S: Source>(source: &mut S) -> Option<Vec<S::Frame>> {
    loop {
        let frames = source.next().await?;
        if !frames.is_empty() {
            return Some(frames);
        }
    }
}
