//! Server-sent events.

pub use axum::response::sse::Event;
use serde_json::Value;

pub fn data(text: impl AsRef<str>) -> Event {
    Event::default().data(text)
}

/// An event that has its type as its name and in its data.
pub fn typed(kind: &str, fields: Value) -> Event {
    let data = crate::fields::joined(serde_json::json!({ "type": kind }), fields);
    Event::default().event(kind).data(data.to_string())
}
