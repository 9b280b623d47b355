//! A picture in any of its spellings, on its way to the library's form. The library decodes it, and decides what becomes
//! of one that has no data.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

/// Where OpenAI, Anthropic and transformers keep a picture in its part.
const PLACES: [&str; 9] = [
    "/image_url/url",
    "/image_url",
    "/source/data",
    "/source/url",
    "/image",
    "/path",
    "/url",
    "/base64",
    "/data",
];
/// A file's first bytes tell its format, so no media type is passed on.
const DATA_URL: &str = "data:;base64,";
/// How a JPEG file begins in base64, which looks like a path.
const JPEG: &str = "/9j/";
/// No picture's file is shorter in base64.
const MIN_FILE_CHARS: usize = 32;
/// No path is longer.
const MAX_PATH_CHARS: usize = 4096;

/// A part of a message's content, or one of its `images`.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "Value")]
pub struct Picture {
    /// Its data, or its address. Clones share it.
    pub url: Option<Arc<String>>,
    /// As OpenAI's protocols have it.
    pub detail: Option<String>,
    /// Whether it asks for an error in place of resizing, as Anthropic's may.
    pub forbids_resizing: bool,
}

impl From<Value> for Picture {
    fn from(mut part: Value) -> Self {
        if let Value::String(data) = part {
            return data.into();
        }
        let details = [&part["image_url"]["detail"], &part["detail"]];
        let detail = details.into_iter().find(|detail| !detail.is_null());
        let detail = detail.map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned));
        let forbids_resizing = part["transformations"]["oversized_image"] == "error";
        let take = |place| match part.pointer_mut(place)?.take() {
            Value::String(data) => url(data),
            _ => None,
        };
        Self { url: PLACES.into_iter().find_map(take), detail, forbids_resizing }
    }
}

impl From<String> for Picture {
    fn from(data: String) -> Self {
        Self { url: url(data), ..Self::default() }
    }
}

impl Picture {
    /// Those in a message's field `images`, which is a list or just one.
    pub fn all_in(images: Value) -> impl Iterator<Item = Self> {
        let items = match images {
            Value::Array(items) => items,
            other => vec![other],
        };
        items.into_iter().filter(holds_data).map(Self::from)
    }

    /// As the library takes it.
    pub fn into_part(self) -> Value {
        // `json!` would copy the data.
        let (url, detail) = (self.url.map(Arc::unwrap_or_clone).into(), self.detail.into());
        Value::from_iter([
            ("type", Value::from("image_url")),
            ("image_url", url),
            ("detail", detail),
        ])
    }
}

/// Whether a field that is named for pictures could hold one, and is neither empty nor a switch.
pub fn holds_data(value: &Value) -> bool {
    match value {
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => items.iter().any(|it| it.is_number() || holds_data(it)),
        Value::Object(fields) => fields.values().any(holds_data),
        _ => false,
    }
}

/// Makes bare base64 a data URL. Other URLs, paths and names stay as they are, for the library to refuse by name.
fn url(mut data: String) -> Option<Arc<String>> {
    let is_address = data.len() < MIN_FILE_CHARS
        || data.chars().take(MAX_PATH_CHARS).any(|sign| ":.\\".contains(sign))
        || data.starts_with('/') && !data.starts_with(JPEG);
    if !is_address {
        data.reserve_exact(DATA_URL.len());
        data.insert_str(0, DATA_URL);
    }
    (!data.is_empty()).then(|| data.into())
}
