//! The way from a request's body to its model, and to the thread that reads its fields.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::response::Response;
use reprise::TextError;
use tokio::sync::OwnedSemaphorePermit;

use crate::body::Room;
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::log::Record;
use crate::routes;
use crate::scope::Scope;
use crate::served::Served;
use crate::service::Service;

/// Up to this size, a body of inputs is tokenised where it was read.
const QUERY_BYTES: usize = 512;

/// A request whose body has arrived.
pub struct Incoming {
    pub service: Arc<Service>,
    scope: Scope,
    record: Arc<Record>,
    bytes: Bytes,
    room: Room,
}

/// Why a request's text is tokenised.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To be a prompt. The context bounds the work.
    Prompt,
    /// To be embedded or ranked. The same, but a query is too quick to pay for a change of thread.
    Inputs,
    /// To be counted or shown, at any length.
    Count,
}

/// Sets its flag when it is dropped, as a request's future is when the client leaves.
#[derive(Default)]
pub struct SetOnDrop(pub Arc<AtomicBool>);

impl Drop for SetOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl FromRequest<Arc<Service>> for Incoming {
    type Rejection = Response;

    async fn from_request(request: Request, service: &Arc<Service>) -> Result<Self, Response> {
        let (head, body) = request.into_parts();
        let scope = head.extensions.get().copied().unwrap_or_default();
        let record = head.extensions.get().cloned().unwrap_or_default();
        let incoming = Self::receive(Arc::clone(service), body, scope, record).await;
        incoming.map_err(|error| routes::refuse(head.uri.path(), error))
    }
}

impl Incoming {
    async fn receive(
        service: Arc<Service>,
        body: Body,
        scope: Scope,
        record: Arc<Record>,
    ) -> Result<Self> {
        let (bytes, room) = service.bodies.read(body).await?;
        Ok(Self { service, scope, record, bytes: bytes.into(), room })
    }

    /// Looks at the fields before a model is chosen.
    pub async fn peek<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Fields<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let bytes = self.bytes.clone();
        let work = move || look(&mut Fields::parse(&reprise::replace_lone_surrogates(&bytes))?);
        let turn = self.wait_for_turn(Purpose::Prompt).await;
        run(turn.is_none(), move || (work(), turn).0).await
    }

    /// Waits for the request's model, and gives it and the fields to `start`, on a thread where tokenising holds up no
    /// stream.
    pub async fn prepare<T: Send + 'static>(
        self,
        purpose: Purpose,
        start: impl FnOnce(&Served, &mut Fields<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let name = self.peek(|fields| Ok(fields.take::<String>("model").ok().flatten())).await?;
        let named = self.service.models.find(name.as_deref()).await?;
        let lease =
            self.record.wait_for(&named, self.service.models.residency.lease(&named.offer)).await?;
        // This is for the wait for a thread. `Served` takes the places of the choices.
        let place = self.service.reserve(1)?;
        let turn = self.wait_for_turn(purpose).await;

        let Self { service, scope, record, bytes, room } = self;
        let is_abandoned = SetOnDrop::default();
        let limit = if purpose == Purpose::Count { usize::MAX } else { lease.engine.limit() };
        let served = Served::new(service, named, lease, scope, record, limit, &is_abandoned.0);
        run(purpose == Purpose::Inputs && bytes.len() <= QUERY_BYTES, move || {
            drop((place, room));
            let _held_to_the_end = turn;
            if served.is_abandoned() {
                return Err(TextError::Cancelled.into());
            }
            let bytes = reprise::replace_lone_surrogates(&bytes);
            let mut fields = Fields::parse(&bytes)?;
            let started = start(&served, &mut fields)?;
            fields.skip(&["model"]);
            served.service.warn_once(fields.into_unknown());
            Ok(started)
        })
        .await
    }

    /// Only a large body has to wait.
    async fn wait_for_turn(&self, purpose: Purpose) -> Option<OwnedSemaphorePermit> {
        self.room.as_ref()?;
        let turns = match purpose {
            Purpose::Prompt | Purpose::Inputs => &self.service.large_prompts,
            Purpose::Count => &self.service.large_counts,
        };
        Arc::clone(turns).acquire_owned().await.ok()
    }
}

/// Does `work` here if it is quick, and else on another thread.
async fn run<T: Send + 'static>(
    is_quick: bool,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if is_quick {
        return catch_unwind(AssertUnwindSafe(work)).map_err(|_| Error::Panicked)?;
    }
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::Panicked)?
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use reprise::{ChatRequest, Engine, EngineOptions, Message, Model};
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;
    use crate::Options;
    use crate::service::PREPARING_THREADS;

    fn service() -> Arc<Service> {
        let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/llama");
        let model = Model::loader(fixture).threads(1).load().unwrap();
        let (engine, options) =
            (Engine::new(&model, &EngineOptions::default()), Options::default());
        Arc::new(Service::new(options.only(Arc::new(engine.unwrap())), &options))
    }

    async fn prepare<T: Send + 'static>(
        service: Arc<Service>,
        (purpose, padding): (Purpose, usize),
        start: impl FnOnce(&Served) -> T + Send + 'static,
    ) -> Result<T> {
        let body = Body::from(" ".repeat(padding) + "{}");
        let incoming = Incoming::receive(service, body, Scope(0), Arc::default()).await?;
        incoming.prepare(purpose, |served, _| Ok(start(served))).await
    }

    #[test]
    fn preparation_gives_up_once_its_client_has_left() {
        let (began, mut has_begun) = unbounded_channel();
        let ((leave, has_left), (report, outcome)) = (mpsc::channel(), mpsc::channel());
        let request = prepare(service(), (Purpose::Prompt, 0), move |served| {
            let chat = ChatRequest::new([Message::user("a")]);
            let works = || {
                let (text, counted) =
                    (served.tokenizer().encode("a"), served.encode_chat(chat.clone()));
                [text.is_ok(), counted.is_ok(), served.chat(&chat).is_ok()]
            };
            began.send(works()).unwrap();
            has_left.recv().unwrap();
            report.send(works()).unwrap();
        });
        crate::server::runtime().unwrap().block_on(async {
            let request = tokio::spawn(request);
            assert_eq!(has_begun.recv().await, Some([true; 3]));
            request.abort();
            request.await.unwrap_err();
            leave.send(()).unwrap();
            assert_eq!(outcome.recv(), Ok([false; 3]));
        });
    }

    #[test]
    fn large_counts_hold_up_no_prompt_and_no_small_count() {
        const LARGE: usize = 1 << 20;
        let (service, (began, mut has_begun)) = (service(), unbounded_channel());
        crate::server::runtime().unwrap().block_on(async {
            // Each of these counts goes on until its sender is dropped.
            let mut releases = Vec::new();
            for _ in 0..2 * PREPARING_THREADS {
                let (began, (release, released)) = (began.clone(), mpsc::channel::<()>());
                releases.push(release);
                tokio::spawn(prepare(Arc::clone(&service), (Purpose::Count, LARGE), move |_| {
                    began.send(()).unwrap();
                    released.recv()
                }));
            }
            has_begun.recv().await.unwrap();
            prepare(Arc::clone(&service), (Purpose::Prompt, LARGE), |_| ()).await.unwrap();
            prepare(Arc::clone(&service), (Purpose::Count, 0), |_| ()).await.unwrap();
            assert!(has_begun.is_empty());
        });
    }
}
