//! One conversation, stepped on the caller's thread.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::cache::{Need, Slot};
use crate::generation::Stream;
use crate::runtime::{Job, Runner, Runtime};
use crate::{
    ContextOptions, Error, Finish, GenerateOptions, Message, Model, Result, Sampler, Score,
    Scratch, Token, state,
};

/// A sequence of tokens, and a cache of all that was computed for it and its forks.
///
/// Work is lazy: [`append`](Self::append) only records, and whatever needs a result computes just the
/// tokens that the cache lacks. A call that fails leaves the tokens as they were.
pub struct Context {
    pub(crate) runtime: Arc<Mutex<Runtime>>,
    pub(crate) slot: Slot,
    model: Model,
    limit: usize,
    logits: Vec<f32>,
    scratch: Scratch,
}

/// A context's tokens, counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Tokens in the context.
    pub recorded: usize,
    /// Those whose state is ready. The last sampled token is not among them.
    pub processed: usize,
    /// Those of them that were kept or found in the cache, not computed, since the last reset or rewind.
    pub reused: usize,
    /// Tokens that the model has run for this context in all its life, wrong guesses included.
    pub computed: u64,
}

impl Context {
    /// An empty context with a cache of its own.
    pub fn new(model: &Model, options: &ContextOptions) -> Result<Self> {
        let mut runtime = Runtime::new(model, options)?;
        let (slot, limit) = (runtime.runner.cache.open(0, &[]), runtime.runner.limits.context);
        Ok(Self::at(Arc::new(Mutex::new(runtime)), slot, model, limit))
    }

    fn at(runtime: Arc<Mutex<Runtime>>, slot: Slot, model: &Model, limit: usize) -> Self {
        let (logits, scratch) = Default::default();
        Self { runtime, slot, model: model.clone(), limit, logits, scratch }
    }

    /// A second context with the same tokens. The two share their cache and pages, and copy a page only
    /// to write to it. Their steps take turns, unless [`process_all`](Self::process_all) joins them.
    pub fn fork(&self) -> Result<Self> {
        let slot = self.lock()?.runner.cache.fork(self.slot);
        Ok(Self::at(Arc::clone(&self.runtime), slot, &self.model, self.limit))
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The most tokens that it can hold.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The tokens recorded.
    pub fn tokens(&self) -> Vec<u32> {
        self.inspect().runner.cache[self.slot].tokens.clone()
    }

    /// How many tokens are recorded, processed and reused.
    pub fn usage(&self) -> Usage {
        let sequence = &self.inspect().runner.cache[self.slot];
        let (recorded, processed) = (sequence.tokens.len(), sequence.processed);
        Usage { recorded, processed, reused: sequence.reused(), computed: sequence.computed }
    }

    /// Records tokens, and computes nothing.
    pub fn append(&mut self, tokens: &[u32]) -> Result<()> {
        Error::check_tokens(tokens, self.model.info().vocab_size)?;
        let recorded = &mut self.lock()?.runner.cache[self.slot].tokens;
        Error::check_length(recorded.len() + tokens.len(), self.limit)?;
        recorded.extend_from_slice(tokens);
        Ok(())
    }

    /// Empties the context but keeps the cache, so what is appended next reuses the longest known prefix.
    pub fn reset(&mut self) -> Result<()> {
        self.rewind(0)
    }

    /// Goes back to the first `len` tokens. The rest stay cached.
    pub fn rewind(&mut self, len: usize) -> Result<()> {
        let cache = &mut self.lock()?.runner.cache;
        let recorded = cache[self.slot].tokens.len();
        if len > recorded {
            return Err(Error::RewindPastEnd { len, recorded });
        }
        cache.rewind(self.slot, len);
        cache[self.slot].fresh = 0;
        Ok(())
    }

    /// Computes the state of all pending tokens, and no logits.
    pub fn process(&mut self) -> Result<()> {
        self.lock()?.complete(&mut [Job::process(self.slot, Need::State)])
    }

    /// Processes forks of one context together, which reads the weights once for all of them.
    pub fn process_all<'a>(contexts: impl IntoIterator<Item = &'a mut Context>) -> Result<()> {
        let contexts: Vec<_> = contexts.into_iter().collect();
        let Some(first) = contexts.first() else { return Ok(()) };
        if contexts.iter().any(|context| !Arc::ptr_eq(&context.runtime, &first.runtime)) {
            return Err(Error::UnrelatedContexts);
        }
        let mut jobs: Vec<_> = contexts.iter().map(|c| Job::process(c.slot, Need::State)).collect();
        first.lock()?.complete(&mut jobs)
    }

    /// The logits of the next token.
    pub fn logits(&mut self) -> Result<&[f32]> {
        let mut runtime = lock(&self.runtime)?;
        if runtime.runner.cache[self.slot].tokens.is_empty() {
            return Err(Error::EmptyPrompt);
        }
        runtime.complete(&mut [Job::process(self.slot, Need::Logits)])?;
        let Runner { model, cache, ops, .. } = &mut runtime.runner;
        let hidden = cache[self.slot].last_hidden().expect("the job is complete");
        let logits = Runner::head(model, &mut **ops, hidden)?;
        self.logits.clear();
        self.logits.extend_from_slice(ops.row(logits, 0));
        Ok(&self.logits)
    }

    /// Appends tokens, and returns the logits after each of them, row after row. Logits are not cached, so
    /// these tokens always run.
    pub fn feed(&mut self, tokens: &[u32]) -> Result<&[f32]> {
        let start = self.usage().recorded;
        Error::check_tokens(tokens, self.model.info().vocab_size)?;
        Error::check_length(start + tokens.len(), self.limit)?;
        self.process()?;
        let runner = &mut lock(&self.runtime)?.runner;
        runner.cache.publish(self.slot);
        runner.cache[self.slot].tokens.extend_from_slice(tokens);
        self.logits.clear();
        let result = runner.all_logits(self.slot, start, &mut self.logits);
        result.inspect_err(|_| runner.cache.rewind(self.slot, start))?;
        Ok(&self.logits)
    }

    /// Chooses the next token and records it. It is processed when something needs it.
    pub fn sample(&mut self, sampler: &mut Sampler) -> Result<u32> {
        Error::check_length(self.usage().recorded + 1, self.limit)?;
        self.logits()?;
        let Runner { cache, ops, .. } = &mut lock(&self.runtime)?.runner;
        let tokens = &mut cache[self.slot].tokens;
        let token = sampler.sample_on(ops.pipeline(), &self.logits, tokens, &mut self.scratch)?;
        tokens.push(token);
        Ok(token)
    }

    /// Generates tokens as they are asked for. The context holds exactly those that the iterator has
    /// given when it is dropped, which may be at any time.
    pub fn generate(&mut self, options: &GenerateOptions) -> Result<Generation<'_>> {
        let len = self.usage().recorded;
        let stream = Stream::choices(&self.model, options, len, self.limit, 1, 0)?.remove(0);
        let job = Job::generate(self.slot, stream, &mut self.lock()?.runner.cache);
        Ok(Generation { context: self, job, len, has_failed: false })
    }

    /// The log-probability that `continuation` comes next. The context's tokens stay as they are.
    pub fn score(&mut self, continuation: &[u32]) -> Result<f64> {
        Ok(self.score_tokens(continuation)?.iter().map(|score| f64::from(score.logprob)).sum())
    }

    /// The same for each token, with the best alternative in its place.
    pub fn score_tokens(&mut self, continuation: &[u32]) -> Result<Vec<Score>> {
        Error::check_tokens(continuation, self.model.info().vocab_size)?;
        let start = self.usage().recorded;
        Error::check_length(start + continuation.len(), self.limit)?;
        let Some(&first) = continuation.first() else { return Ok(Vec::new()) };
        let first = Score::new(self.logits()?, first);

        let mut runtime = self.lock()?;
        // The sequence is about to lose its last hidden vector, which the next continuation needs.
        runtime.runner.cache.publish(self.slot);
        let sequence = &mut runtime.runner.cache[self.slot];
        let fresh = sequence.fresh;
        sequence.tokens.extend_from_slice(continuation);
        sequence.keep_score(start, first);
        let result = runtime.complete(&mut [Job::process(self.slot, Need::Scores(start))]);
        let cache = &mut runtime.runner.cache;
        let scores = cache[self.slot].scores[start..].iter().flatten().copied().collect();
        cache.rewind(self.slot, start);
        cache[self.slot].fresh = fresh;
        result.map(|()| scores)
    }

    /// Writes the tokens and their state to a file that only this user can read. The old file stays until
    /// the new one is whole.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.save_chat(path, &[])
    }

    /// The same, with the messages that the tokens stand for.
    pub fn save_chat(&mut self, path: impl AsRef<Path>, messages: &[Message]) -> Result<()> {
        state::save(path.as_ref(), &mut self.lock()?.runner, self.slot, messages)
    }

    /// Replaces the tokens with those of a saved file, and returns its messages.
    ///
    /// State that is damaged, or from other weights, is computed again when needed, with a warning. If the
    /// tokens are too many or of another vocabulary, a chat leaves the context empty, and its messages can
    /// be encoded anew.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<Vec<Message>> {
        state::load(path.as_ref(), &mut self.lock()?.runner, self.slot)
    }

    fn lock(&self) -> Result<MutexGuard<'_, Runtime>> {
        lock(&self.runtime)
    }

    /// Reading is sound even after a step has panicked.
    fn inspect(&self) -> MutexGuard<'_, Runtime> {
        self.runtime.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

fn lock(runtime: &Mutex<Runtime>) -> Result<MutexGuard<'_, Runtime>> {
    runtime.lock().map_err(|_| Error::Stopped)
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Ok(mut runtime) = self.lock() {
            runtime.runner.cache.close(self.slot);
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(&self.model).field(&self.usage()).finish()
    }
}

/// The tokens that [`Context::generate`] gives. After an error there are no more.
#[must_use = "nothing is generated until the iterator is advanced"]
pub struct Generation<'a> {
    context: &'a mut Context,
    job: Job,
    /// The context's length with the tokens given so far. A step may have gone further.
    len: usize,
    has_failed: bool,
}

impl Generation<'_> {
    /// Why the stream ended, once its last token has been given.
    pub fn finish(&self) -> Option<Finish> {
        self.job.generating.as_ref().filter(|g| g.ready.is_empty())?.stream.finish
    }

    /// The seed in use, which repeats this stream.
    pub fn seed(&self) -> u64 {
        self.job.generating.as_ref().map_or(0, |generating| generating.stream.sampler.seed())
    }

    /// Collects the rest of the text.
    pub fn text(self) -> Result<String> {
        self.map(|token| Ok(token?.text().to_owned())).collect()
    }

    /// Runs one step unless a token is ready, and says whether [`next`](Iterator::next) will now return at
    /// once. Call it in a loop to show progress through a long prompt, or to give up on it.
    pub fn advance(&mut self) -> bool {
        let is_ready = |job: &Job| {
            job.is_done() || job.generating.as_ref().is_some_and(|g| !g.ready.is_empty())
        };
        if !self.has_failed && !is_ready(&self.job) {
            let step = |mut runtime: MutexGuard<Runtime>| {
                runtime.step(std::slice::from_mut(&mut self.job))
            };
            if let Err(error) = self.context.lock().and_then(step) {
                self.job.failure = Some(error);
            }
        }
        self.has_failed || is_ready(&self.job)
    }

    /// The context's counts so far.
    pub fn usage(&self) -> Usage {
        let usage = self.context.usage();
        Usage { recorded: self.len, processed: usage.processed.min(self.len), ..usage }
    }
}

impl Iterator for Generation<'_> {
    type Item = Result<Token>;

    fn next(&mut self) -> Option<Result<Token>> {
        while !self.advance() {}
        if let Some(token) = self.job.take_token() {
            self.len += 1;
            return Some(Ok(token));
        }
        let failure = self.job.failure.take()?;
        self.has_failed = true;
        Some(Err(failure))
    }
}

impl Drop for Generation<'_> {
    fn drop(&mut self) {
        if let Ok(mut runtime) = self.context.lock() {
            runtime.runner.cache.rewind(self.context.slot, self.len);
            runtime.retire(&mut self.job);
        }
    }
}
