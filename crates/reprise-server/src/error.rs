//! Why a request fails. Each protocol puts this in its own shape.

use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use reprise::TextError;
use reprise_surface::options::Invalid;
use serde_json::Value;

use crate::body::{MAX_BYTES, MAX_TEXT_BYTES};
use crate::models::Cause;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no route {0}; use POST /v1/chat/completions, /v1/responses or /v1/messages")]
    UnknownRoute(String),
    #[error("this route does not take {0}; the Allow header names what it takes")]
    WrongMethod(Method),
    #[error("{field} names a response that is not, or no longer, stored; send its items instead")]
    NotStored { field: &'static str },
    #[error(
        "the store of responses cannot be reached; try again shortly, or send the chat's items instead"
    )]
    StoreUnavailable,
    #[error("model '{name}' not found; {choices}")]
    UnknownModel { name: String, choices: String },
    #[error("the model {name} cannot be loaded: {cause}")]
    Unloadable { name: String, cause: String },
    #[error(
        "this server takes requests from others, so it does not pull or delete models; use reprise pull and \
         reprise rm, or start it with --allow-management"
    )]
    ManagementForbidden,
    /// Why a model cannot be pulled or deleted.
    #[error("{0}")]
    Unmanaged(String),
    #[error("{limit} requests wait for this model to be loaded; try again shortly")]
    ModelBusy { limit: usize },
    #[error("{limit} models are being pulled; try again when one has arrived")]
    TooManyPulls { limit: usize },
    #[error(
        "the body is larger than the limit of {MAX_TEXT_BYTES} bytes, or {MAX_BYTES} with its pictures; send less \
         at a time"
    )]
    BodyTooLarge,
    #[error("the Content-Encoding {0:?} is not supported; use gzip, zstd or none")]
    Encoding(HeaderValue),
    #[error("the body could not be read: {0}; check its Content-Length and Content-Encoding")]
    Unreadable(axum::Error),
    #[error("the body must be a JSON object: {0}")]
    Body(String),
    #[error("{field} {problem}")]
    Invalid { field: &'static str, problem: String },
    #[error("{field}[{index}] {problem}")]
    InvalidItem { field: &'static str, index: usize, problem: String },
    #[error("{field} is not supported; {remedy}")]
    Unsupported { field: &'static str, remedy: &'static str },
    #[error("the queue of {limit} choices is full; try again shortly")]
    QueueFull { limit: usize },
    #[error("the queue of {gib} GiB of pictures is full; try again shortly")]
    PicturesFull { gib: usize },
    /// No client gets this. The request waits, and is then read again.
    #[error("another request's pictures are being decoded")]
    NoTurn,
    /// The library's refusal of a picture for a model that cannot see.
    #[error("ask without an image: {picture} {problem}")]
    Blind { picture: String, problem: String },
    #[error("the API key is missing or wrong; send it as Authorization: Bearer KEY or x-api-key")]
    Unauthorized,
    #[error("the {header} {value} is not allowed; start the server with {flag} to allow it")]
    Forbidden { header: &'static str, value: String, flag: &'static str },
    #[error("the server is shutting down; try again shortly")]
    Draining,
    #[error("the server failed while it read this request")]
    Panicked,
    #[error(transparent)]
    Engine(#[from] reprise::Error),
}

impl Error {
    pub fn invalid(field: &'static str, problem: impl Into<String>) -> Self {
        Self::Invalid { field, problem: problem.into() }
    }

    /// The fault of one entry in the list `field`.
    pub fn invalid_item(field: &'static str, index: usize, problem: impl Into<String>) -> Self {
        Self::InvalidItem { field, index, problem: problem.into() }
    }

    pub fn unloadable(name: &str, cause: &Cause) -> Self {
        Self::Unloadable { name: name.into(), cause: cause.to_string() }
    }

    pub fn status(&self) -> StatusCode {
        use reprise::Error::{
            ContextFull, EmptyInput, EmptyPrompt, Grammar, InputTooLong, MessageLost, NoToken,
            Picture, Receipt, Setting, Stopped, Text, UnknownToken, WrongTask,
        };
        match self {
            Self::UnknownRoute(_) | Self::UnknownModel { .. } | Self::NotStored { .. } => {
                StatusCode::NOT_FOUND
            }
            Self::WrongMethod(_) => StatusCode::METHOD_NOT_ALLOWED,
            Self::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::QueueFull { .. }
            | Self::PicturesFull { .. }
            | Self::ModelBusy { .. }
            | Self::TooManyPulls { .. } => StatusCode::TOO_MANY_REQUESTS,
            Self::Encoding(_) => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::Body(_)
            | Self::Unmanaged(_)
            | Self::Unreadable(_)
            | Self::Invalid { .. }
            | Self::InvalidItem { .. }
            | Self::Unsupported { .. }
            | Self::Blind { .. }
            | Self::Engine(
                ContextFull { .. }
                | EmptyInput { .. }
                | EmptyPrompt
                | Grammar(_)
                | InputTooLong { .. }
                | MessageLost { .. }
                | NoToken
                | Picture { .. }
                | Receipt(_)
                | Setting { .. }
                | Text(_)
                | UnknownToken { .. }
                | WrongTask(_),
            ) => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Forbidden { .. } | Self::ManagementForbidden => StatusCode::FORBIDDEN,
            Self::Draining | Self::StoreUnavailable | Self::Engine(Stopped) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Self::Panicked | Self::NoTurn | Self::Unloadable { .. } | Self::Engine(_) => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
        }
    }

    /// The length of a prompt that does not fit the context, and the limit.
    pub fn overflow(&self) -> Option<(usize, usize)> {
        match *self {
            Self::Engine(reprise::Error::ContextFull { tokens, limit, .. }) => {
                Some((tokens, limit))
            }
            _ => None,
        }
    }

    /// Logs the server's own faults. A client's may quote its text, so they are left out.
    pub fn log(&self) {
        if self.status() == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!("a request failed: {self}");
        }
    }

    /// A response with this error's status, and with `json` as a protocol words it.
    pub fn response(&self, json: &Value) -> Response {
        let status = self.status();
        let retry = (status == StatusCode::TOO_MANY_REQUESTS).then_some([(RETRY_AFTER, "1")]);
        (retry, crate::body::json(status, json.to_string())).into_response()
    }

    /// The field of the request that is at fault, where that is known.
    pub fn field(&self) -> Option<&'static str> {
        match self {
            Self::Invalid { field, .. }
            | Self::InvalidItem { field, .. }
            | Self::Unsupported { field, .. }
            | Self::NotStored { field } => Some(field),
            Self::UnknownModel { .. } => Some("model"),
            Self::Engine(reprise::Error::Receipt(_)) => Some("receipt"),
            Self::Engine(reprise::Error::InputTooLong { list, .. }) => Some(list),
            Self::Engine(reprise::Error::EmptyInput { input, .. }) => {
                ["input", "query", "documents"].into_iter().find(|field| input.starts_with(field))
            }
            Self::Blind { picture, .. } | Self::Engine(reprise::Error::Picture { picture, .. }) => {
                let fields = ["messages", "input", "images", "system", "previous_response_id"];
                fields.into_iter().find(|field| picture.contains(field))
            }
            // The engine describes in words the settings that are no single field.
            Self::Engine(reprise::Error::Setting { name, .. }) if !name.contains(' ') => Some(name),
            _ => None,
        }
    }
}

impl From<Invalid> for Error {
    fn from(Invalid { name, problem }: Invalid) -> Self {
        Self::Invalid { field: name, problem }
    }
}

impl From<TextError> for Error {
    fn from(error: TextError) -> Self {
        Self::Engine(error.into())
    }
}
