//! `POST /page/render`, which gives the page an answer's Markdown as elements. It belongs to the page, and is no public route.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use tokio::sync::{Mutex, oneshot};

use super::markdown::{self, Highlighter};
use crate::body;
use crate::error::{Error, Result};
use crate::openai::Failure;
use crate::service::Service;

pub const ROUTE: &str = "/page/render";
const MAX_TEXT_BYTES: usize = 1 << 20;
/// After this time without work, the thread ends and frees its grammars.
const IDLE: Duration = Duration::from_secs(120);

type Order = (String, oneshot::Sender<String>);

/// Renders one text at a time, so that it takes at most one core from the models.
#[derive(Default)]
pub struct Renderer {
    thread: Mutex<Option<Sender<Order>>>,
}

impl Renderer {
    async fn render(&self, text: String) -> Result<String> {
        let mut thread = self.thread.lock().await;
        // The thread may have ended, or do so just now.
        if let Some(orders) = &*thread
            && let Some(json) = ask(orders, text.clone()).await
        {
            return Ok(json);
        }
        ask(thread.insert(start()?), text).await.ok_or(Error::Panicked)
    }
}

async fn ask(orders: &Sender<Order>, text: String) -> Option<String> {
    let (reply, result) = oneshot::channel();
    orders.send((text, reply)).ok()?;
    result.await.ok()
}

fn start() -> Result<Sender<Order>> {
    let (orders, inbox) = mpsc::channel::<Order>();
    let serve = move || {
        let mut highlighter = Highlighter::new();
        while let Ok((text, reply)) = inbox.recv_timeout(IDLE) {
            if !reply.is_closed() {
                _ = reply.send(body::json_text(&markdown::render(&text, &mut highlighter)));
            }
        }
    };
    let thread = std::thread::Builder::new().name("reprise-render".into());
    thread.stack_size(markdown::STACK_BYTES).spawn(serve).map_err(|_| Error::Panicked)?;
    Ok(orders)
}

pub async fn render(
    State(service): State<Arc<Service>>,
    Extension(renderer): Extension<Arc<Renderer>>,
    body: Body,
) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    struct Request {
        text: String,
    }
    let (bytes, _room) = service.bodies.read(body).await?;
    let Request { text } =
        serde_json::from_slice(&bytes).map_err(|cause| Error::Body(cause.to_string()))?;
    if text.len() > MAX_TEXT_BYTES {
        return Err(Error::invalid("text", "is over the limit of 1 MiB; show it as it is").into());
    }
    Ok(body::json(StatusCode::OK, renderer.render(text).await?))
}
