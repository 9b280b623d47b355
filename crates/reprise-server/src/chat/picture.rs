//! A picture as a protocol sends it, on its way to the library's form. The library decodes and checks it.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result};

/// A file's first bytes tell its format, so no media type is passed on.
const DATA_URL: &str = "data:;base64,";
/// How a JPEG file begins in base64, which looks like a path.
const JPEG: &str = "/9j/";
/// No path is longer.
const MAX_PATH_CHARS: usize = 4096;
/// A model that sees takes far fewer, but one that cannot passes over those in a long history.
const MAX_PICTURES: usize = 10_000;

#[derive(Clone, Deserialize)]
#[serde(from = "Value")]
pub struct Picture {
    /// Or why there is none, which is no fault until a model is to see it. Stored responses share it.
    url: Result<Arc<String>, &'static str>,
    detail: Option<String>,
}

/// A part of OpenAI's, or a block of Anthropic's.
impl From<Value> for Picture {
    fn from(mut part: Value) -> Self {
        let details = [&part["image_url"]["detail"], &part["detail"]];
        let detail = details.into_iter().find(|detail| !detail.is_null());
        let detail = detail.map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned));
        Self { url: take_data(&mut part).map(url), detail }
    }
}

/// One of Ollama's `images`.
impl From<String> for Picture {
    fn from(data: String) -> Self {
        Self { url: Ok(url(data)), detail: None }
    }
}

impl Picture {
    /// Each takes far more memory than the few bytes that a request needs to spell one.
    pub fn check_count(field: &'static str, count: usize) -> Result<()> {
        let problem =
            || format!("has {count} pictures, far more than a chat may have; remove some");
        if count > MAX_PICTURES { Err(Error::invalid(field, problem())) } else { Ok(()) }
    }

    pub fn bytes(&self) -> usize {
        self.url.as_ref().map_or(0, |url| url.len()) + self.detail.as_ref().map_or(0, String::len)
    }

    /// The error continues the picture's name.
    pub fn into_part(self) -> Result<Value, &'static str> {
        // `json!` would copy the data.
        let url = Value::from(Arc::unwrap_or_clone(self.url?));
        let detail = self.detail.into();
        Ok(Value::from_iter([("type", "image_url".into()), ("image_url", url), ("detail", detail)]))
    }
}

fn take_data(part: &mut Value) -> Result<String, &'static str> {
    if part["transformations"]["oversized_image"] == "error" {
        return Err(
            "has `oversized_image` set to error, but pictures are always resized; leave it out",
        );
    }
    let take = |place| match part.pointer_mut(place)?.take() {
        Value::String(data) if !data.is_empty() => Some(data),
        _ => None,
    };
    let data = ["/image_url/url", "/image_url", "/source/data"].into_iter().find_map(take);
    data.ok_or(match part["source"]["type"].as_str() {
        Some("url") => "has a `url` source, and nothing is fetched; send the file itself, as a `base64` source",
        Some("file") => "has a `file` source, and no files are kept; send the file itself, as a `base64` source",
        _ if part["file_id"].is_string() => {
            "has a `file_id`, and no files are kept; send the file itself, as a data URL in `image_url`"
        }
        _ => "has no data; send the file as a data URL in `image_url`, or in a `base64` source",
    })
}

/// Makes bare base64 a data URL. Other URLs and paths stay as they are, for the library to refuse by name.
fn url(mut data: String) -> Arc<String> {
    let is_location = data.chars().take(MAX_PATH_CHARS).any(|sign| ":.\\".contains(sign))
        || data.starts_with('/') && !data.starts_with(JPEG);
    if !is_location {
        data.reserve_exact(DATA_URL.len());
        data.insert_str(0, DATA_URL);
    }
    Arc::new(data)
}
