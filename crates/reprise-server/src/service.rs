//! What every protocol stands on: the engine, its queue, and the way from a body to a stream of events.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use axum::body::Body;
use futures_util::stream::{self, BoxStream, StreamExt};
use reprise::{ChatEvent, ChatRequest, Engine, Event, Reply, Request, Sampling, Tokenizer};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Options;
use crate::body::Bodies;
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::metrics::Metrics;
use crate::token_names::TokenNames;

/// Choices that wait or run, in all requests together.
const MAX_QUEUED: usize = 1024;
const MAX_WARNINGS: usize = 64;

pub struct Service {
    pub name: String,
    pub sampling: Sampling,
    pub bodies: Bodies,
    pub metrics: Arc<Metrics>,
    engine: Arc<Engine>,
    is_draining: AtomicBool,
    queue: Arc<Semaphore>,
    token_names: OnceLock<Arc<TokenNames>>,
    warned_fields: Mutex<HashSet<String>>,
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
            engine,
            is_draining: AtomicBool::new(false),
            queue: Arc::new(Semaphore::new(MAX_QUEUED)),
            token_names: OnceLock::new(),
            warned_fields: Mutex::default(),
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

    pub fn tokenizer(&self) -> &Tokenizer {
        self.engine.model().tokenizer()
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
        let (bytes, room) = self.bodies.read(body).await?;
        let place = self.reserve(1)?;
        let task = tokio::task::spawn_blocking(move || {
            // The place was for the wait for this thread. `submit` takes those for the choices.
            drop((place, room));
            let mut fields = Fields::parse(&bytes)?;
            let started = start(&self, &mut fields)?;
            self.warn_once(fields.into_unknown());
            Ok(started)
        });
        task.await.map_err(|_| Error::Panicked)?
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
        let mut reply = self.engine.chat(request)?;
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
