//! What the routes for embedding and reranking share: their limits, their place in the queue, and their usage.

use axum::http::StatusCode;
use axum::response::Response;
use futures_util::future::BoxFuture;
use reprise::InputUsage;
use serde_json::{Value, json};

use crate::body;
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::incoming::{Incoming, Purpose};
use crate::served::Served;

/// OpenAI's limit.
const MAX_INPUTS: usize = 2048;
/// In all of a request's inputs. A query counts once for each document.
const MAX_BYTES: usize = 16 << 20;
/// A request takes a place in the queue for so many inputs or so many bytes, which bounds the queue's memory.
const INPUTS_PER_PLACE: usize = 64;
const BYTES_PER_PLACE: usize = 256 << 10;
/// A reply to more inputs than this is written on another thread, since that would hold up other replies.
const FEW_INPUTS: usize = 16;

/// How much a request asks for.
pub struct Size {
    /// The name of its list.
    pub field: &'static str,
    pub inputs: usize,
    pub bytes: usize,
}

impl Size {
    /// Its places in the queue, if it is within the limits.
    pub fn places(self) -> Result<usize> {
        let Self { field, inputs, bytes } = self;
        let over =
            |problem: String| Err(Error::invalid(field, problem + "; send several requests"));
        if inputs > MAX_INPUTS {
            return over(format!("has {inputs} entries, over the limit of {MAX_INPUTS}"));
        }
        if bytes > MAX_BYTES {
            return over(format!("comes to {bytes} bytes of text, over the limit of {MAX_BYTES}"));
        }
        Ok(1 + (inputs / INPUTS_PER_PLACE).max(bytes / BYTES_PER_PLACE))
    }
}

/// A request's result to come, and how to word it.
pub struct Started<T, W> {
    pub result: BoxFuture<'static, Result<T>>,
    pub inputs: usize,
    pub write: W,
}

/// Answers with what `start` makes of the body.
pub async fn answer<T: Send + 'static, W: FnOnce(T) -> String + Send + 'static>(
    request: Incoming,
    start: impl Fn(&Served, &mut Fields<'_>) -> Result<Started<T, W>> + Send + 'static,
) -> Result<Response> {
    let Started { result, inputs, write } = request.prepare(Purpose::Inputs, start).await?;
    let result = result.await?;
    let json = match inputs {
        ..=FEW_INPUTS => write(result),
        _ => tokio::task::spawn_blocking(|| write(result)).await.map_err(|_| Error::Panicked)?,
    };
    Ok(body::json(StatusCode::OK, json))
}

/// Takes vLLM's way to ask for truncation.
pub fn asks_for_truncation(served: &Served, fields: &mut Fields<'_>) -> Result<bool> {
    const FIELD: &str = "truncate_prompt_tokens";
    fields.refuse(&[("truncation_side", r#""right""#)])?;
    match fields.take::<i64>(FIELD)? {
        None => Ok(false),
        Some(tokens) if tokens == -1 || tokens >= served.engine().limit() as i64 => Ok(true),
        Some(_) => Err(Error::Unsupported {
            field: FIELD,
            remedy: "send -1, or lower the server's --context",
        }),
    }
}

pub fn usage(usage: &InputUsage) -> Value {
    json!({
        "prompt_tokens": usage.tokens,
        "total_tokens": usage.tokens,
        "prompt_tokens_details": { "cached_tokens": usage.cached },
    })
}
