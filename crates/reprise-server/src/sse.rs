//! Server-sent events that are never silent for long.

use std::convert::Infallible;
use std::time::Duration;

pub use axum::response::sse::Event;
use axum::response::{IntoResponse, Response, Sse};
use futures_util::stream::{self, StreamExt};
use serde_json::Value;

const LONGEST_SILENCE: Duration = Duration::from_secs(5);

pub trait Source: Send + 'static {
    /// The next events, of which there may be none. Dropping the future loses nothing.
    fn next(&mut self) -> impl Future<Output = Option<Vec<Event>>> + Send;

    /// Events that say nothing. A comment would not do: some clients' idle timers ignore it.
    fn keep_alive(&mut self) -> Vec<Event>;
}

pub fn respond(source: impl Source) -> Response {
    let batches = stream::unfold(source, |mut source| async move {
        let news = tokio::time::timeout(LONGEST_SILENCE, news(&mut source)).await;
        let events = news.unwrap_or_else(|_| Some(source.keep_alive()))?;
        Some((stream::iter(events), source))
    });
    Sse::new(batches.flatten().map(Ok::<_, Infallible>)).into_response()
}

async fn news(source: &mut impl Source) -> Option<Vec<Event>> {
    loop {
        let events = source.next().await?;
        if !events.is_empty() {
            return Some(events);
        }
    }
}

pub fn data(text: impl AsRef<str>) -> Event {
    Event::default().data(text)
}

/// An event that has its type as its name and in its data.
pub fn typed(kind: &str, fields: Value) -> Event {
    let data = crate::fields::joined(serde_json::json!({ "type": kind }), fields);
    Event::default().event(kind).data(data.to_string())
}
