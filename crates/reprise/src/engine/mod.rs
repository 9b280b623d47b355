//! Many requests on one cache, stepped together on a thread of their own.

mod admission;
mod backlog;
mod core;
mod encoder;
mod last_token;
#[cfg(test)]
mod level_cost;
mod reply;
#[cfg(test)]
mod seeing;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod slow_store;
#[cfg(test)]
mod tests;
mod vector_cache;

use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use futures_channel::oneshot;

use self::admission::Submission;
use self::backlog::Order;
pub use self::backlog::Pooled;
use self::core::EngineCore;
use self::encoder::EncoderCore;
use self::last_token::LastTokenPooling;
pub use self::reply::{Event, Reply};
pub use self::vector_cache::Text;
use crate::cache::Span;
use crate::error::DeviceError;
use crate::options::EncoderLimits;
use crate::runtime::Runtime;
use crate::storage::{DISK_PAUSE, DiskCache, Link};
use crate::{ContextOptions, Error, GenerateOptions, Model, Result, receipt};

const MAX_CHOICES: usize = 64;

/// Options for an [`Engine`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EngineOptions {
    /// The limits of each sequence, and of the cache that all share.
    pub context: ContextOptions,
    /// A folder that keeps prefixes across restarts, and the most bytes to keep there. Processes that name the same one find
    /// each other's. With the Cargo feature `s3`, it may be `s3://BUCKET/PREFIX`.
    pub disk_cache: Option<(PathBuf, u64)>,
}

/// What to ask of an [`Engine`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// The tokens to continue.
    pub prompt: Vec<u32>,
    /// What to generate. With `max_tokens` 0 the prompt is only processed.
    pub options: GenerateOptions,
    /// Continuations to generate, up to 64. They share the prompt, and differ in their random numbers.
    pub choices: usize,
    /// Reports how likely each token of the prompt was.
    pub score_prompt: bool,
    /// Requests share cached work only within a scope, so none can learn from its speed what another scope sent.
    pub scope: u64,
    /// Nothing of it is kept once its scope has no request left. With a scope of its own, it has no cache at all.
    #[doc(hidden)]
    pub is_transient: bool,
    /// The name of one of the model's [adapters](crate::Loader::adapter), or `None` for the base model.
    pub adapter: Option<String>,
    /// The pictures among a chat's tokens.
    pub(crate) spans: Vec<Span>,
    /// Their files, if a receipt was asked for.
    pub(crate) pictures: Vec<receipt::Picture>,
}

impl Request {
    /// One continuation of `prompt`.
    pub fn new(prompt: Vec<u32>, options: GenerateOptions) -> Self {
        Self {
            prompt,
            options,
            choices: 1,
            score_prompt: false,
            scope: 0,
            is_transient: false,
            adapter: None,
            spans: Vec::new(),
            pictures: Vec::new(),
        }
    }
}

/// An engine's load after its latest step, and its totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Requests that have not started.
    pub waiting: usize,
    /// Choices that are being worked on.
    pub running: usize,
    /// Bytes of K and V in use, by running and by cached sequences, and of pooled vectors.
    pub cache_bytes: u64,
    /// The most that they can be.
    pub cache_size: u64,
    /// The bytes that running sequences hold. The rest of the cache is free, or can be evicted.
    pub held_bytes: u64,
    /// Tokens in all processed prompts.
    pub prompt_tokens: u64,
    /// Those of them that came from the cache.
    pub cached_tokens: u64,
    /// Tokens generated.
    pub generated_tokens: u64,
    /// Tokens that the model has run, rejected drafts included.
    pub computed_tokens: u64,
    /// Tokens of pictures that the vision encoder has made.
    pub encoded_tokens: u64,
    /// If the model's experts stream from disk, the times that a step found one in memory. The model's other engines
    /// and contexts count too.
    pub expert_hits: u64,
    /// The times that one had to be read.
    pub expert_misses: u64,
}

/// Serves any number of requests from one prefix cache. Each gets exactly what it would get alone on a
/// fresh start.
///
/// Dropping it ends the running requests with [`Error::Stopped`], and waits for the disk cache to be written.
pub struct Engine {
    model: Model,
    limit: usize,
    fingerprint: u128,
    stats: Arc<Mutex<Stats>>,
    has_failed: Arc<AtomicBool>,
    disk: Option<Arc<Link>>,
    worker: Option<(Sender<Work>, JoinHandle<()>)>,
}

/// What the engine's thread is sent.
enum Work {
    Generate(Submission),
    Pool(Order),
}

impl Engine {
    /// Reserves the cache and starts the engine's thread.
    pub fn new(model: &Model, options: &EngineOptions) -> Result<Self> {
        if let Some((folder, _)) = &options.disk_cache {
            let remedy = "left out, since it keeps only the prompts of a model that generates";
            Error::check("disk_cache", folder.display(), model.info().generates, remedy)?;
        }
        if model.is_encoder() {
            let limits = EncoderLimits::new(model, &options.context)?;
            let core = EncoderCore::new(model, limits)?;
            let engine = Self::unstarted(model, limits.context, model.fingerprint(), core.stats);
            return engine.start(move |inbox, stats| serve_encoder(core, inbox, stats));
        }
        let mut runtime = Runtime::new(model, &options.context)?;
        let mut core = EngineCore::default();
        core.pooling = LastTokenPooling::new(runtime.limits.vector_bytes);
        if let Some((folder, budget)) = &options.disk_cache {
            core.disk = Some(DiskCache::open(folder, *budget, model)?);
        }
        core.step(&mut runtime);
        let mut engine = Self::unstarted(
            model,
            runtime.limits.context,
            runtime.runner.fingerprint(None),
            core.stats,
        );
        engine.disk = core.disk.as_ref().map(|disk| Arc::clone(&disk.link));
        core.has_failed = Arc::clone(&engine.has_failed);
        engine.start(move |inbox, stats| serve(runtime, core, inbox, stats))
    }

    fn unstarted(model: &Model, limit: usize, fingerprint: u128, stats: Stats) -> Self {
        let (stats, has_failed) = (Arc::new(Mutex::new(stats)), Arc::default());
        Self {
            model: model.clone(),
            limit,
            fingerprint,
            stats,
            has_failed,
            disk: None,
            worker: None,
        }
    }

    fn start(
        mut self,
        serve: impl FnOnce(&Receiver<Work>, &Mutex<Stats>) + Send + 'static,
    ) -> Result<Self> {
        let ((sender, inbox), stats) = (mpsc::channel(), Arc::clone(&self.stats));
        let builder = std::thread::Builder::new().name("reprise-engine".into());
        let thread = builder.spawn(move || serve(&inbox, &stats)).map_err(DeviceError::NoThread)?;
        self.worker = Some((sender, thread));
        Ok(self)
    }

    /// Checks a request and queues it.
    pub fn submit(&self, request: Request) -> Result<Reply> {
        let (mut submission, reply) = Submission::new(&self.model, self.limit, request)?;
        // Asked for here, it is mostly over by the time that the engine's thread looks.
        let disk = self.disk.as_ref().filter(|_| !submission.partition.is_transient);
        submission.catch_up = disk.map(|link| link.catch_up());
        self.send(Work::Generate(submission)).map(|()| reply)
    }

    /// Queues a request that gives the tokens which this `choice` would get along the `claimed` ones, up to the first that differs.
    pub(crate) fn replay(
        &self,
        request: Request,
        choice: usize,
        claimed: Vec<u32>,
    ) -> Result<Reply> {
        let (mut submission, reply) = Submission::new(&self.model, self.limit, request)?;
        submission.streams[0].sampler = submission.streams[0].sampler.for_choice(choice);
        submission.claimed = Some(claimed);
        self.send(Work::Generate(submission)).map(|()| reply)
    }

    /// Queues texts for the model's pooler. There is at least one, and each fits the limit.
    pub(crate) fn pool(&self, texts: Vec<Text>) -> Result<oneshot::Receiver<Result<Pooled>>> {
        let (reply, receiver) = oneshot::channel();
        self.send(Work::Pool(Order { texts, reply })).map(|()| receiver)
    }

    fn send(&self, work: Work) -> Result<()> {
        self.worker.as_ref().and_then(|worker| worker.0.send(work).ok()).ok_or(Error::Stopped)
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Identifies the weights, the KV type, the back end and its arithmetic: all that decides the numbers.
    pub fn fingerprint(&self) -> u128 {
        self.fingerprint
    }

    /// The same with one of the model's adapters, which counts by its contents and not by its name.
    pub fn fingerprint_with(&self, adapter: &str) -> Result<u128> {
        Ok(self.model.adapted(self.fingerprint, self.model.adapter(Some(adapter))?))
    }

    /// The most tokens in a prompt and its answer, in an input to embed, or in a query with a document.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Its load and totals.
    pub fn stats(&self) -> Stats {
        *self.stats.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether its thread is alive, and its device has not failed.
    pub fn is_running(&self) -> bool {
        !self.has_failed.load(Ordering::Relaxed)
            && self.worker.as_ref().is_some_and(|worker| !worker.1.is_finished())
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Engine").field(&self.model).field(&self.stats()).finish()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if let Some((submissions, thread)) = self.worker.take() {
            drop(submissions);
            let _ = thread.join();
        }
    }
}

/// The engine's thread: steps while there is work, and sleeps until a request comes while there is none.
fn serve(mut runtime: Runtime, mut core: EngineCore, inbox: &Receiver<Work>, stats: &Mutex<Stats>) {
    let patience = |core: &EngineCore| match core.is_waiting_for_disk() {
        true => Some(DISK_PAUSE),
        false => (!core.is_idle()).then_some(Duration::ZERO),
    };
    while let Some(arrivals) = receive(inbox, patience(&core)) {
        for work in arrivals {
            match work {
                Work::Generate(submission) => core.submit(submission),
                Work::Pool(order) => core.pooling.submit(order),
            }
        }
        core.step(&mut runtime);
        *stats.lock().unwrap_or_else(PoisonError::into_inner) = core.stats;
    }
    core.stop(&mut runtime);
    let start = Instant::now();
    while core.is_waiting_for_disk()
        && core.disk.as_ref().is_some_and(|it| it.link.is_worth_waiting_for(start))
    {
        core.step(&mut runtime);
        std::thread::sleep(DISK_PAUSE);
    }
}

/// The same for an encoder. It ends if its device fails.
fn serve_encoder(mut core: EncoderCore, inbox: &Receiver<Work>, stats: &Mutex<Stats>) {
    while let Some(arrivals) = receive(inbox, (!core.is_idle()).then_some(Duration::ZERO)) {
        for work in arrivals {
            let Work::Pool(order) = work else { unreachable!("an encoder does not generate") };
            core.submit(order);
        }
        if core.step().is_err() {
            break;
        }
        *stats.lock().unwrap_or_else(PoisonError::into_inner) = core.stats;
    }
}

/// All that has been sent, after waiting for the first at most so long. `None` once the engine is dropped.
fn receive(
    inbox: &Receiver<Work>,
    patience: Option<Duration>,
) -> Option<impl Iterator<Item = Work>> {
    let first = match patience {
        Some(patience) => inbox.recv_timeout(patience),
        None => inbox.recv().map_err(RecvTimeoutError::from),
    };
    let is_open = !matches!(first, Err(RecvTimeoutError::Disconnected));
    is_open.then(|| first.into_iter().chain(inbox.try_iter()))
}
