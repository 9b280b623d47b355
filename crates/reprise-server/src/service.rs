//! What every protocol stands on: the engine, its queue, and the way from a body to a stream of events.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use axum::body::Body;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use reprise::{
    ChatEvent, ChatRequest, Engine, Event, Pending, Reply, Request, Sampling, TextError, Tokenizer,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Options;
use crate::body::{Bodies, Room};
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::metrics::Metrics;
use crate::token_names::TokenNames;

/// Choices that wait or run, in all requests together.
const MAX_QUEUED: usize = 1024;
const MAX_WARNINGS: usize = 64;

/// Large bodies that are prepared at a time, for each [`Purpose`].
const LARGE_PROMPTS: usize = 2;
const LARGE_COUNTS: usize = 1;
/// Up to this size, a body of inputs is tokenised where it was read.
const QUERY_BYTES: usize = 512;
/// Requests that are parsed and tokenised at a time, which bounds the memory for that. Large bodies
/// leave some of these threads to the others.
pub const PREPARING_THREADS: usize = LARGE_PROMPTS + LARGE_COUNTS + 3;

/// Clones share the engine and the queue. Each request is prepared with a clone that knows its client.
#[derive(Clone)]
pub struct Service {
    pub name: String,
    pub sampling: Sampling,
    pub bodies: Bodies,
    pub metrics: Arc<Metrics>,
    engine: Arc<Engine>,
    tokenizer: Arc<Tokenizer>,
    /// Set once the client has left.
    is_abandoned: Arc<AtomicBool>,
    is_draining: Arc<AtomicBool>,
    queue: Arc<Semaphore>,
    large_prompts: Arc<Semaphore>,
    large_counts: Arc<Semaphore>,
    token_names: Arc<OnceLock<Arc<TokenNames>>>,
    warned_fields: Arc<Mutex<HashSet<String>>>,
}

/// Why a request's text is tokenised.
#[derive(Clone, Copy)]
enum Purpose {
    /// To be a prompt. The context bounds the work.
    Prompt,
    /// To be embedded or ranked. The same, but a query is too quick to pay for a change of thread.
    Inputs,
    /// To be counted or shown. That can take seconds, so such requests wait apart from prompts.
    Count,
}

/// Sets its flag when it is dropped, as a request's future is when the client leaves.
struct SetOnDrop(Arc<AtomicBool>);

impl Drop for SetOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Prompts that the engine has accepted. Dropping the events cancels them.
pub struct Submitted {
    /// Each prompt's seed.
    pub seeds: Vec<u64>,
    /// Events as they happen, each with the index of its prompt.
    pub events: BoxStream<'static, Result<(usize, Event)>>,
}

/// A chat that the engine has accepted. Dropping the events cancels it.
pub struct Chatting {
    pub seed: u64,
    pub prompt: Vec<u32>,
    pub events: BoxStream<'static, Result<ChatEvent>>,
}

impl Service {
    pub fn new(engine: Arc<Engine>, options: &Options) -> Self {
        Self {
            name: options.name.clone(),
            sampling: options.sampling.clone(),
            bodies: Bodies::new(options.patience),
            metrics: Arc::default(),
            tokenizer: Arc::new(engine.model().tokenizer().within(usize::MAX)),
            engine,
            is_abandoned: Arc::default(),
            is_draining: Arc::default(),
            queue: Arc::new(Semaphore::new(MAX_QUEUED)),
            large_prompts: Arc::new(Semaphore::new(LARGE_PROMPTS)),
            large_counts: Arc::new(Semaphore::new(LARGE_COUNTS)),
            token_names: Arc::default(),
            warned_fields: Arc::default(),
        }
    }

    /// Refuses new requests from now on.
    pub fn drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
    }

    pub fn check_open(&self) -> Result<()> {
        if self.is_draining.load(Ordering::Relaxed) { Err(Error::Draining) } else { Ok(()) }
    }

    pub fn check_health(&self) -> Result<()> {
        self.check_open()?;
        if self.engine.is_running() { Ok(()) } else { Err(reprise::Error::Stopped.into()) }
    }

    /// Within [`Self::prepare`] it refuses text that does not fit the context. There and within
    /// [`Self::count`] it gives up once the client has left.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The first call reads the whole vocabulary.
    pub fn token_names(&self) -> Arc<TokenNames> {
        Arc::clone(self.token_names.get_or_init(|| Arc::new(TokenNames::new(self.engine.model()))))
    }

    /// Reads a body and gives its fields to `start`, on a thread where tokenising holds up no stream.
    pub async fn prepare<T: Send + 'static>(
        self: Arc<Self>,
        body: Body,
        start: impl FnOnce(&Self, &mut Fields<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.prepare_for(Purpose::Prompt, body, start).await
    }

    /// The same for a route that embeds or ranks.
    pub async fn prepare_inputs<T: Send + 'static>(
        self: Arc<Self>,
        body: Body,
        start: impl FnOnce(&Self, &mut Fields<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.prepare_for(Purpose::Inputs, body, start).await
    }

    /// The same for a route that only counts or shows tokens, and so takes text of any length.
    pub async fn count<T: Send + 'static>(
        self: Arc<Self>,
        body: Body,
        start: impl FnOnce(&Self, &mut Fields<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.prepare_for(Purpose::Count, body, start).await
    }

    async fn prepare_for<T: Send + 'static>(
        &self,
        purpose: Purpose,
        body: Body,
        start: impl FnOnce(&Self, &mut Fields<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (bytes, room) = self.bodies.read(body).await?;
        let place = self.reserve(1)?;
        let turn = self.wait_for_turn(purpose, &room).await;
        let service = self.for_request(purpose);
        let _on_leaving = SetOnDrop(Arc::clone(&service.is_abandoned));
        let is_query = matches!(purpose, Purpose::Inputs) && bytes.len() <= QUERY_BYTES;
        let work = move || {
            // The place was for the wait for this thread. `submit` takes those for the choices.
            drop((place, room));
            let _held_to_the_end = turn;
            if service.is_abandoned.load(Ordering::Relaxed) {
                return Err(TextError::Cancelled.into());
            }
            let bytes = reprise::replace_lone_surrogates(&bytes);
            let mut fields = Fields::parse(&bytes)?;
            let started = start(&service, &mut fields)?;
            service.warn_once(fields.into_unknown());
            Ok(started)
        };
        if is_query {
            return catch_unwind(AssertUnwindSafe(work)).map_err(|_| Error::Panicked)?;
        }
        tokio::task::spawn_blocking(work).await.map_err(|_| Error::Panicked)?
    }

    /// Only a large body has to wait.
    async fn wait_for_turn(&self, purpose: Purpose, room: &Room) -> Option<OwnedSemaphorePermit> {
        room.as_ref()?;
        let turns = match purpose {
            Purpose::Prompt | Purpose::Inputs => &self.large_prompts,
            Purpose::Count => &self.large_counts,
        };
        Arc::clone(turns).acquire_owned().await.ok()
    }

    fn for_request(&self, purpose: Purpose) -> Self {
        let limit = match purpose {
            Purpose::Prompt | Purpose::Inputs => self.engine.limit(),
            Purpose::Count => usize::MAX,
        };
        let is_abandoned = Arc::default();
        let tokenizer = self.tokenizer.within(limit).cancel_on(Arc::clone(&is_abandoned));
        Self { tokenizer: Arc::new(tokenizer), is_abandoned, ..self.clone() }
    }

    /// A chat's tokens, however many they are. It gives up once the client has left.
    pub fn encode_chat(&self, mut request: ChatRequest) -> Result<Vec<u32>> {
        request.cancel = Arc::clone(&self.is_abandoned);
        Ok(self.engine.model().encode_chat(&request)?)
    }

    /// Queues `request` once for each of the prompts, in place of its own: all of them, or none.
    pub fn submit(&self, request: &Request, prompts: &[&[u32]]) -> Result<Submitted> {
        let places = self.reserve(prompts.len() * request.choices)?;
        let submit = |prompt: &&[u32]| {
            let mut request = request.clone();
            request.prompt = prompt.to_vec();
            self.engine.submit(request)
        };
        let replies = prompts.iter().map(submit).collect::<Result<Vec<_>, _>>()?;
        let seeds = replies.iter().map(Reply::seed).collect();
        let streams = replies.into_iter().enumerate().map(|(index, mut reply)| {
            stream::poll_fn(move |cx| reply.poll_next(cx)).map(move |event| Ok((index, event?)))
        });
        let mut timer = self.metrics.timer(places.num_permits());
        let events = stream::select_all(streams).inspect(move |event| {
            let _held_by_the_stream = &places;
            match event {
                Ok((prompt, Event::Token { choice, .. })) => timer.token((*prompt, *choice)),
                Ok((_, Event::Finished { .. })) => timer.finish_choice(),
                Ok(_) => {}
                Err(_) => timer.fail(),
            }
        });
        Ok(Submitted { seeds, events: events.boxed() })
    }

    pub fn chat(&self, request: &ChatRequest) -> Result<Chatting> {
        let places = self.reserve(request.choices)?;
        let mut request = request.clone();
        request.cancel = Arc::clone(&self.is_abandoned);
        let mut reply = self.engine.chat(&request)?;
        let (seed, prompt) = (reply.seed(), reply.prompt().to_vec());
        let mut timer = self.metrics.timer(request.choices);
        let events = stream::poll_fn(move |cx| reply.poll_next(cx).map_err(Error::from));
        let events = events.inspect(move |event| {
            let _held_by_the_stream = &places;
            match event {
                Ok(ChatEvent::Token { choice, .. }) => timer.token((0, *choice)),
                Ok(ChatEvent::Finished { .. }) => timer.finish_choice(),
                Ok(_) => {}
                Err(_) => timer.fail(),
            }
        });
        Ok(Chatting { seed, prompt, events: events.boxed() })
    }

    /// Has `submit` queue a request to embed or to rerank, which takes so many `places` until its result has come.
    pub fn queue<T: 'static>(
        &self,
        places: usize,
        submit: impl FnOnce(&Engine) -> reprise::Result<Pending<T>>,
    ) -> Result<BoxFuture<'static, Result<T>>> {
        let places = self.reserve(places)?;
        let (pending, mut timer) = (submit(&self.engine)?, self.metrics.timer(1));
        Ok(Box::pin(async move {
            let (result, _held_until_now) = (pending.await, places);
            if result.is_ok() {
                timer.finish_choice()
            } else {
                timer.fail()
            }
            Ok(result?)
        }))
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    fn reserve(&self, choices: usize) -> Result<OwnedSemaphorePermit> {
        let places = choices.try_into().unwrap_or(u32::MAX);
        let permit = Arc::clone(&self.queue).try_acquire_many_owned(places);
        permit.map_err(|_| Error::QueueFull { limit: MAX_QUEUED })
    }

    fn warn_once(&self, unknown_fields: impl Iterator<Item = String>) {
        // What does not look like a name may be a prompt that went astray.
        let is_name = |name: &String| {
            name.len() <= 64
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let mut warned = self.warned_fields.lock().unwrap_or_else(PoisonError::into_inner);
        for name in unknown_fields.filter(is_name) {
            if warned.len() < MAX_WARNINGS && warned.insert(name.clone()) {
                tracing::warn!("the request field {name} is unknown, and has no effect");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use reprise::{EngineOptions, Message, Model};
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;

    fn service() -> Arc<Service> {
        let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/llama");
        let model = Model::loader(fixture).threads(1).load().unwrap();
        let engine = Engine::new(&model, &EngineOptions::default()).unwrap();
        Arc::new(Service::new(Arc::new(engine), &Options::default()))
    }

    fn large_body() -> Body {
        Body::from(" ".repeat(1 << 20) + "{}")
    }

    #[test]
    fn preparation_gives_up_once_its_client_has_left() {
        let (began, mut has_begun) = unbounded_channel();
        let ((leave, has_left), (report, outcome)) = (mpsc::channel(), mpsc::channel());
        let request = service().prepare(Body::from("{}"), move |service, _| {
            let chat = ChatRequest::new([Message::user("a")]);
            let works = || {
                let (text, counted) =
                    (service.tokenizer().encode("a"), service.encode_chat(chat.clone()));
                [text.is_ok(), counted.is_ok(), service.chat(&chat).is_ok()]
            };
            began.send(works()).unwrap();
            has_left.recv().unwrap();
            report.send(works()).unwrap();
            Ok(())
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
        let (service, (began, mut has_begun)) = (service(), unbounded_channel());
        crate::server::runtime().unwrap().block_on(async {
            // Each of these counts goes on until its sender is dropped.
            let mut releases = Vec::new();
            for _ in 0..2 * PREPARING_THREADS {
                let (began, (release, released)) = (began.clone(), mpsc::channel::<()>());
                releases.push(release);
                tokio::spawn(Arc::clone(&service).count(large_body(), move |_, _| {
                    began.send(()).unwrap();
                    Ok(released.recv())
                }));
            }
            has_begun.recv().await.unwrap();
            Arc::clone(&service).prepare(large_body(), |_, _| Ok(())).await.unwrap();
            Arc::clone(&service).count(Body::from("{}"), |_, _| Ok(())).await.unwrap();
            assert!(has_begun.is_empty());
        });
    }
}
