//! A model as one request sees it, and the way from there to a stream of events.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use reprise::{
    ChatEvent, ChatRequest, Engine, Event, GenerateOptions, InputUsage, Message, Outline, Pending,
    Receipt, Reply, Request, Tokenizer, Verdict,
};
use tokio::sync::OwnedSemaphorePermit;

use crate::error::{Error, Result};
use crate::incoming::Purpose;
use crate::log::Record;
use crate::metrics::Timer;
use crate::misses::{Explainer, Miss};
use crate::models::{Defaults, Lease, Named};
use crate::scope::{Caching, Scope};
use crate::service::Service;
use crate::token_names::TokenNames;

/// The most memory that resized pixels take, for a picture and for each of its tokens. Both are SmolVLM's.
const PIXEL_BYTES_PER_PICTURE: usize = 13 << 20;
const PIXEL_BYTES_PER_TOKEN: usize = 12 << 10;
/// Each choice's receipt repeats the request, so this bounds the size of a reply that has them.
const MAX_RECEIPT_BYTES: usize = 256 << 20;
/// What an error or a miss calls the default system message.
pub const OWN_SYSTEM_MESSAGE: &str = "the server's system message";

/// What is known of a request before its fields are read.
pub struct Client {
    pub scope: Scope,
    pub caching: Caching,
    pub record: Arc<Record>,
    pub body_bytes: usize,
    pub is_abandoned: Arc<AtomicBool>,
}

pub struct Served {
    pub service: Arc<Service>,
    /// What a reply calls the model.
    pub name: String,
    pub scope: Scope,
    pub caching: Caching,
    pub record: Arc<Record>,
    body_bytes: usize,
    adapter: Option<String>,
    purpose: Purpose,
    tokenizer: Tokenizer,
    /// Set once the client has left.
    is_abandoned: Arc<AtomicBool>,
    lease: Arc<Lease>,
    /// Its turn to decode pictures, which ends when the request has been prepared.
    decoding: OnceLock<OwnedSemaphorePermit>,
    pictures: OnceLock<Pictures>,
}

/// Those of a request's chat.
#[derive(Clone, Copy, Default)]
struct Pictures {
    seen: usize,
    file_bytes: usize,
}

impl Pictures {
    /// The most memory that they take in a prompt of this length.
    fn bytes(self, tokens: usize) -> usize {
        self.file_bytes + (self.seen * PIXEL_BYTES_PER_PICTURE).min(tokens * PIXEL_BYTES_PER_TOKEN)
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

/// Follows a request that the engine has, and holds its model and its places in the queue until it ends.
struct Watch {
    timer: Timer,
    record: Arc<Record>,
    _held: (Arc<Lease>, OwnedSemaphorePermit),
}

impl Watch {
    fn prompt(&self, tokens: usize, cached: usize, misses: Vec<Miss>) {
        self.timer.metrics.count_misses(&misses);
        self.record.count_prompt(tokens, cached, misses);
    }

    fn token(&mut self, choice: (usize, usize)) {
        self.timer.token(choice);
        self.record.count_token();
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.record.end(self.timer.outcome());
    }
}

impl Served {
    pub fn new(
        service: Arc<Service>,
        named: Named,
        lease: Lease,
        Client { scope, caching, record, body_bytes, is_abandoned }: Client,
        purpose: Purpose,
    ) -> Self {
        let limit = if purpose == Purpose::Count { usize::MAX } else { lease.engine.limit() };
        let tokenizer = lease.engine.model().tokenizer().within(limit);
        Self {
            service,
            adapter: named.is_adapter.then(|| named.name.clone()),
            name: named.name,
            scope,
            caching,
            record,
            body_bytes,
            purpose,
            tokenizer: tokenizer.cancel_on(Arc::clone(&is_abandoned)),
            is_abandoned,
            lease: Arc::new(lease),
            decoding: OnceLock::new(),
            pictures: OnceLock::new(),
        }
    }

    pub fn engine(&self) -> &Engine {
        &self.lease.engine
    }

    pub fn defaults(&self) -> &Defaults {
        &self.lease.defaults
    }

    pub fn sees(&self) -> bool {
        self.engine().model().info().vision_encoder.is_some()
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Ordering::Relaxed)
    }

    /// Sets how long the model stays in memory once it is idle.
    pub fn keep_alive(&self, time: Duration) {
        self.lease.keep_alive(time);
    }

    /// Identifies all that decides the numbers, the adapter included.
    pub fn fingerprint(&self) -> u128 {
        let adapted =
            self.adapter.as_ref().and_then(|name| self.engine().fingerprint_with(name).ok());
        adapted.unwrap_or_else(|| self.engine().fingerprint())
    }

    /// Unless the request only counts, it refuses text that does not fit the context. It gives up once the client has left.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The first call for a model reads its whole vocabulary.
    pub fn token_names(&self) -> Arc<TokenNames> {
        self.lease.token_names()
    }

    /// Gives a chat the default system message, unless it starts with one.
    pub fn add_system(&self, request: &mut ChatRequest) {
        let has_own = request.messages.first().is_some_and(|first| first.role() == "system");
        if let Some(system) = self.defaults().system.as_ref().filter(|_| !has_own) {
            request.messages.insert(0, Message::system(system));
            request.origins.insert(0, OWN_SYSTEM_MESSAGE.into());
        }
    }

    /// Notes a chat's pictures, and takes the turn to decode them, unless they are only counted. It does not wait for
    /// that, since it would keep a thread from requests without pictures.
    pub fn admit_pictures(&self, count: usize, file_bytes: usize) -> Result<()> {
        let seen = if self.sees() { count } else { 0 };
        if seen > 0 && self.purpose != Purpose::Count && self.decoding.get().is_none() {
            let turn = Arc::clone(&self.service.decoding).try_acquire_owned();
            _ = self.decoding.set(turn.map_err(|_| Error::NoTurn)?);
        }
        _ = self.pictures.set(Pictures { seen, file_bytes });
        Ok(())
    }

    /// For a request that [`admit_pictures`](Self::admit_pictures) has found no turn for.
    pub async fn wait_to_decode(&mut self) {
        if let Ok(turn) = Arc::clone(&self.service.decoding).acquire_owned().await {
            self.decoding = turn.into();
        }
    }

    /// A chat's tokens, however many they are. It gives up once the client has left.
    pub fn encode_chat(&self, request: &mut ChatRequest) -> Result<Vec<u32>> {
        request.cancel = Arc::clone(&self.is_abandoned);
        self.engine().model().encode_chat(request).map_err(|error| self.chat_error(error))
    }

    /// The same as text.
    pub fn render_chat(&self, request: &mut ChatRequest) -> Result<String> {
        request.cancel = Arc::clone(&self.is_abandoned);
        self.engine().model().render_chat(request).map_err(|error| self.chat_error(error))
    }

    fn chat_error(&self, error: reprise::Error) -> Error {
        match error {
            reprise::Error::Picture { picture, problem, .. } if !self.sees() => {
                Error::Blind { picture, problem }
            }
            other => other.into(),
        }
    }

    /// Queues `request` once for each of the prompts, in place of its own: all of them, or none.
    pub fn submit(&self, request: &Request, prompts: &[&[u32]]) -> Result<Submitted> {
        let choices = prompts.len() * request.choices;
        let longest = prompts.iter().map(|prompt| prompt.len()).max().unwrap_or(0);
        self.check_receipts(&request.options, longest, choices)?;
        let places = self.service.reserve(choices)?;
        let submit = |prompt: &&[u32]| {
            let mut request = request.clone();
            request.prompt = prompt.to_vec();
            (request.scope, request.is_transient) = (self.caching.scope, self.caching.is_off);
            request.adapter = self.adapter.clone();
            self.cap(&mut request.options);
            self.engine().submit(request)
        };
        let replies = prompts.iter().map(submit).collect::<Result<Vec<_>, _>>()?;
        let seeds = replies.iter().map(Reply::seed).collect();
        let streams = replies.into_iter().enumerate().map(|(index, mut reply)| {
            stream::poll_fn(move |cx| reply.poll_next(cx)).map(move |event| Ok((index, event?)))
        });
        let explainers = Vec::from_iter(prompts.iter().map(|prompt| self.explainer(prompt, None)));
        let mut watch = self.watch(choices, places);
        let events = stream::select_all(streams).inspect(move |event| match event {
            Ok((prompt, Event::Prompt { cached, misses, .. })) => {
                let mut misses = explainers[*prompt].explain(misses);
                misses
                    .iter_mut()
                    .for_each(|it| it.prompt = (explainers.len() > 1).then_some(*prompt));
                watch.prompt(explainers[*prompt].tokens.len(), *cached, misses);
            }
            Ok((prompt, Event::Token { choice, .. })) => watch.token((*prompt, *choice)),
            Ok((_, Event::Finished { .. })) => watch.timer.finish_choice(),
            Ok(_) => {}
            Err(_) => watch.timer.fail(),
        });
        Ok(Submitted { seeds, events: events.boxed() })
    }

    pub fn chat(&self, mut request: ChatRequest) -> Result<Chatting> {
        let places = self.service.reserve(request.choices)?;
        request.cancel = Arc::clone(&self.is_abandoned);
        (request.scope, request.is_transient) = (self.caching.scope, self.caching.is_off);
        request.adapter = self.adapter.clone();
        self.cap(&mut request.options);
        let mut reply = self.engine().chat(&request).map_err(|error| self.chat_error(error))?;
        let (seed, prompt) = (reply.seed(), reply.prompt().to_vec());
        // Only now is the prompt's length known. A refusal drops the reply, and with it the pixels.
        let pictures = self.pictures.get().copied().unwrap_or_default();
        let room = self.service.reserve_pictures(pictures.bytes(prompt.len()))?;
        self.check_receipts(&request.options, prompt.len(), request.choices)?;
        let explainer = self.explainer(&prompt, Some(reply.outline().clone()));
        let mut watch = self.watch(request.choices, places);
        let events = stream::poll_fn(move |cx| {
            let _held_to_the_end = &room;
            reply.poll_next(cx).map_err(Error::from)
        });
        let events = events.inspect(move |event| match event {
            Ok(ChatEvent::Prompt { cached, misses, .. }) => {
                watch.prompt(explainer.tokens.len(), *cached, explainer.explain(misses))
            }
            Ok(ChatEvent::Token { choice, .. }) => watch.token((0, *choice)),
            Ok(ChatEvent::Finished { .. }) => watch.timer.finish_choice(),
            Ok(_) => {}
            Err(_) => watch.timer.fail(),
        });
        Ok(Chatting { seed, prompt, events: events.boxed() })
    }

    /// Has `submit` queue a request to embed or to rerank, which takes so many `places` until its result has come.
    pub fn queue<T: 'static>(
        &self,
        places: usize,
        submit: impl FnOnce(&Engine) -> reprise::Result<Pending<T>>,
        usage: fn(&T) -> &InputUsage,
    ) -> Result<BoxFuture<'static, Result<T>>> {
        if self.adapter.is_some() {
            return Err(Error::invalid(
                "model",
                "is an adapter, which only generates; name its base",
            ));
        }
        let places = self.service.reserve(places)?;
        let (pending, watch) = (submit(self.engine())?, self.watch(1, places));
        Ok(Box::pin(async move {
            let mut watch = watch;
            let result = pending.await.inspect_err(|_| watch.timer.fail())?;
            watch.prompt(usage(&result).tokens, usage(&result).cached, Vec::new());
            watch.timer.finish_choice();
            Ok(result)
        }))
    }

    /// Queues the check of a receipt. An adapter is found by its contents, whichever of the model's names was used.
    pub fn verify(&self, receipt: &Receipt) -> Result<BoxFuture<'static, Result<Verdict>>> {
        let places = self.service.reserve(1)?;
        self.admit_pictures(receipt.picture_count(), self.body_bytes)?;
        let pictures = self.pictures.get().filter(|it| it.seen > 0);
        let room = self
            .service
            .reserve_pictures(pictures.map_or(0, |it| it.bytes(receipt.prompt().len())))?;
        let pending = self.engine().verify_in(receipt, self.caching.scope, self.caching.is_off)?;
        let watch = self.watch(1, places);
        Ok(Box::pin(async move {
            let (mut watch, _held_to_the_end) = (watch, room);
            let verdict = pending.await.inspect_err(|_| watch.timer.fail())?;
            watch.timer.finish_choice();
            Ok(verdict)
        }))
    }

    fn explainer(&self, prompt: &[u32], outline: Option<Outline>) -> Explainer {
        Explainer { tokens: prompt.into(), outline, tokenizer: self.tokenizer.within(usize::MAX) }
    }

    fn check_receipts(
        &self,
        options: &GenerateOptions,
        prompt: usize,
        choices: usize,
    ) -> Result<()> {
        const BYTES_PER_TOKEN: usize = 7;
        let files = self.pictures.get().map_or(0, |pictures| pictures.file_bytes);
        let bytes = choices * (self.body_bytes.max(files) + BYTES_PER_TOKEN * prompt);
        if options.return_receipt && bytes > MAX_RECEIPT_BYTES {
            let problem = format!(
                "would come to about {bytes} bytes, over the limit of {MAX_RECEIPT_BYTES}; ask for fewer choices"
            );
            return Err(Error::invalid("return_receipt", problem));
        }
        Ok(())
    }

    fn cap(&self, options: &mut GenerateOptions) {
        options.max_tokens = options.max_tokens.into_iter().chain(self.defaults().cap).min();
    }

    fn watch(&self, choices: usize, places: OwnedSemaphorePermit) -> Watch {
        let (timer, record) = (self.service.metrics.timer(choices), Arc::clone(&self.record));
        Watch { timer, record, _held: (Arc::clone(&self.lease), places) }
    }
}
