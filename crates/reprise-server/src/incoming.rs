//! The way from a request's body to its model, and to the thread that reads its fields.

use std::ops::ControlFlow::{Break, Continue};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::response::Response;
use reprise::TextError;
use reprise_surface::picture::holds_data;
use tokio::sync::OwnedSemaphorePermit;

use crate::body::{self, MAX_TEXT_BYTES, Room};
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::log::Record;
use crate::routes;
use crate::scope::{Caching, Scope};
use crate::served::{Client, Served};
use crate::service::Service;

/// Up to this size, a body of inputs is tokenised where it was read.
const QUERY_BYTES: usize = 512;

/// Fields in which other servers take pictures apart from any message.
const PICTURE_FIELDS: [&str; 4] = ["images", "image_data", "multimodal_data", "multi_modal_data"];

/// A request whose body has arrived.
pub struct Incoming {
    pub service: Arc<Service>,
    /// Whether its route has a field `images`.
    pub reads_images: bool,
    pub scope: Scope,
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
        let incoming =
            Self { service, reads_images: false, scope, record, bytes: bytes.into(), room };
        if incoming.bytes.len() > MAX_TEXT_BYTES {
            incoming.look(body::check_text).await?;
        }
        Ok(incoming)
    }

    /// Looks at the fields before a model is chosen.
    pub async fn peek<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Fields<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.look(|bytes| look(&mut Fields::parse(&reprise::replace_lone_surrogates(bytes))?)).await
    }

    async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&[u8]) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (bytes, turn) = (self.bytes.clone(), self.wait_for_turn(Purpose::Prompt).await);
        run(turn.is_none(), move || (look(&bytes), turn).0).await
    }

    /// Waits for the request's model, and gives it and the fields to `start`, on a thread where tokenising holds up no
    /// stream. If `start` finds pictures while another request's are being decoded, it is called again after that.
    pub async fn prepare<T: Send + 'static>(
        self,
        purpose: Purpose,
        start: impl Fn(&Served, &mut Fields<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let key = self.scope;
        let read = move |fields: &mut Fields<'_>| {
            Ok((fields.take::<String>("model").ok().flatten(), Caching::read(key, fields)?))
        };
        let (name, caching) = self.peek(read).await?;
        let named = self.service.models.find(name.as_deref()).await?;
        let lease =
            self.record.wait_for(&named, self.service.models.residency.lease(&named.offer)).await?;
        // This is for the wait for a thread. `Served` takes the places of the choices.
        let place = self.service.reserve(1)?;
        let turn = self.wait_for_turn(purpose).await;

        let Self { service, reads_images, scope, record, bytes, room: _held_to_the_end } = self;
        let is_abandoned = SetOnDrop::default();
        let client = Client {
            scope,
            caching,
            record,
            body_bytes: bytes.len(),
            is_abandoned: Arc::clone(&is_abandoned.0),
        };
        let served = Served::new(service, named, lease, client, purpose);
        let is_quick = purpose == Purpose::Inputs && bytes.len() <= QUERY_BYTES;
        let attempt = move |served: &Served| {
            if served.is_abandoned() {
                return Err(TextError::Cancelled.into());
            }
            let bytes = reprise::replace_lone_surrogates(&bytes);
            let mut fields = Fields::parse(&bytes)?;
            refuse_stray_pictures(&fields, reads_images)?;
            let started = start(served, &mut fields)?;
            fields.skip(&["model", "cache_prompt", "cache_salt"]);
            served.service.warn_once(fields.into_unknown());
            Ok(started)
        };
        let first = run(is_quick, move || {
            drop(place);
            let _held_to_the_end = turn;
            match attempt(&served) {
                Err(Error::NoTurn) => Ok(Continue((served, attempt))),
                other => other.map(Break),
            }
        });
        let (mut served, attempt) = match first.await? {
            Break(started) => return Ok(started),
            Continue(waiting) => waiting,
        };
        let place = served.service.reserve(1)?;
        served.wait_to_decode().await;
        drop(place);
        run(false, move || attempt(&served)).await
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

/// As unknown fields, they would be dropped, and there is no telling which message they belong to.
fn refuse_stray_pictures(fields: &Fields<'_>, reads_images: bool) -> Result<()> {
    let is_stray = |&field: &&'static str| {
        let has_data = || matches!(fields.peek(field), Ok(Some(value)) if holds_data(&value));
        !(reads_images && field == "images") && has_data()
    };
    let remedy = "pictures are read only in a chat's messages, and by /api/generate";
    PICTURE_FIELDS
        .into_iter()
        .find(is_stray)
        .map_or(Ok(()), |field| Err(Error::Unsupported { field, remedy }))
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
        let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/vision/qwen3_vl");
        let model = Model::loader(fixture).threads(1).load().unwrap();
        let (engine, options) =
            (Engine::new(&model, &EngineOptions::default()), Options::default());
        Arc::new(Service::new(options.only(Arc::new(engine.unwrap())), &options))
    }

    async fn prepare<T: Send + 'static>(
        service: Arc<Service>,
        (purpose, padding): (Purpose, usize),
        start: impl Fn(&Served) -> T + Send + 'static,
    ) -> Result<T> {
        let body = Body::from(" ".repeat(padding) + "{}");
        let incoming = Incoming::receive(service, body, Scope(0), Arc::default()).await?;
        incoming.prepare(purpose, move |served, _| Ok(start(served))).await
    }

    #[test]
    fn preparation_gives_up_once_its_client_has_left() {
        let (began, mut has_begun) = unbounded_channel();
        let ((leave, has_left), (report, outcome)) = (mpsc::channel(), mpsc::channel());
        let request = prepare(service(), (Purpose::Prompt, 0), move |served| {
            let chat = ChatRequest::new([Message::user("a")]);
            let works = || {
                let (text, counted) =
                    (served.tokenizer().encode("a"), served.encode_chat(&mut chat.clone()));
                [text.is_ok(), counted.is_ok(), served.chat(chat.clone()).is_ok()]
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

    #[test]
    fn a_full_queue_of_pictures_refuses_only_chats_with_pictures_and_admits_any_that_is_alone() {
        let service = service();
        let ask = |purpose, count, bytes| {
            prepare(Arc::clone(&service), (purpose, 0), move |served| {
                served.admit_pictures(count, bytes)?;
                let mut chat = ChatRequest::new([Message::user("a")]);
                match purpose {
                    Purpose::Count => served.encode_chat(&mut chat).map(drop),
                    _ => served.chat(chat).map(drop),
                }
            })
        };
        crate::server::runtime().unwrap().block_on(async {
            ask(Purpose::Prompt, 500, usize::MAX / 2).await.unwrap().unwrap();
            let _all = service.reserve_pictures(usize::MAX).unwrap();
            let refusal = ask(Purpose::Prompt, 1, 100).await.unwrap();
            assert!(matches!(refusal, Err(Error::PicturesFull { .. })));
            let _turn = service.decoding.acquire().await.unwrap();
            ask(Purpose::Count, 1, 100).await.unwrap().unwrap();
            ask(Purpose::Prompt, 0, 0).await.unwrap().unwrap();
        });
    }

    #[test]
    fn pictures_take_turns_and_hold_up_no_text() {
        const COUNT: usize = 2 * PREPARING_THREADS;
        let (service, (admitted, mut admissions)) = (service(), unbounded_channel());
        crate::server::runtime().unwrap().block_on(async {
            let (mut releases, mut requests) = (Vec::new(), Vec::new());
            for index in 0..COUNT {
                let (admitted, (release, released)) = (admitted.clone(), mpsc::channel::<()>());
                let body = Body::from(" ".repeat((index % 2) << 20) + "{}");
                let incoming =
                    Incoming::receive(Arc::clone(&service), body, Scope(0), Arc::default());
                let request = incoming.await.unwrap().prepare(Purpose::Prompt, move |served, _| {
                    let admission = served.admit_pictures(1, 0);
                    admitted.send(admission.is_ok()).unwrap();
                    // Each decodes until its sender is dropped.
                    admission.map(|()| released.recv().is_err())
                });
                releases.push(release);
                requests.push(tokio::spawn(request));
            }
            let mut first_attempts = Vec::new();
            while first_attempts.len() < COUNT {
                first_attempts.push(admissions.recv().await.unwrap());
            }
            assert_eq!(first_attempts.iter().filter(|&&is_admitted| is_admitted).count(), 1);
            for padding in [0, 1 << 20] {
                prepare(Arc::clone(&service), (Purpose::Prompt, padding), |_| ()).await.unwrap();
            }
            assert!(admissions.is_empty());
            drop(releases);
            for request in requests {
                assert!(request.await.unwrap().unwrap());
            }
        });
    }
}
