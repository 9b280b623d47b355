//! `POST /v1/chat/completions`.

mod reply;
mod request;

use axum::response::Response;

use self::reply::CompletionWording;
pub use self::request::read;
use super::{Failure, Streaming};
use crate::chat::{Delivery, RunningChat};
use crate::incoming::{Incoming, Purpose};

pub async fn complete(request: Incoming) -> Result<Response, Failure> {
    let delivery = request.prepare(Purpose::Prompt, move |served, fields| {
        let streaming = Streaming::read(fields)?;
        let request = read(served, fields)?;
        let names = request.options.logprobs.map(|_| served.token_names());
        let chat = RunningChat::start(served, fields, request)?;
        Ok(Delivery::new(chat, CompletionWording::new(names, streaming.has_usage), streaming.is_on))
    });
    Ok(delivery.await?.respond().await?)
}
