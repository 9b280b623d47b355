//! One conversation, stepped on the caller's thread.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use reprise_backend::Adapter;

use crate::cache::{Input, Partition, Slot, cut_tile};
use crate::generation::Stream;
use crate::receipt::{self, Recorder};
use crate::runtime::{Job, Output, Runtime};
use crate::storage::{ContextDisk, DiskCache};
use crate::{
    ContextOptions, Error, Finish, GenerateOptions, Message, Model, Receipt, Result, Sampler,
    Score, Scratch, Token, storage,
};

/// A sequence of tokens, and a cache of all that was computed for it and its forks.
///
/// Work is lazy: [`append`](Self::append) only records, and whatever needs a result computes just the
/// tokens that the cache lacks. A call that fails leaves the tokens as they were.
pub struct Context {
    pub(crate) runtime: Arc<Mutex<Runtime>>,
    pub(crate) slot: Slot,
    /// From [`Context::set_adapter`]. A chat may give the sequence another.
    pub(crate) adapter: Option<Adapter>,
    model: Model,
    limit: usize,
    logits: Vec<f32>,
    scratch: Scratch,
    /// The lock is never waited for. It only keeps the context as safe to share and to unwind as it is without one.
    disk: Option<Mutex<ContextDisk>>,
    /// From [`Context::expect_shared_prefixes`].
    shared_prefixes: Vec<usize>,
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
    /// Tokens that the model has run for this context in all its life, rejected drafts included.
    pub computed: u64,
}

impl Context {
    /// An empty context with a cache of its own.
    pub fn new(model: &Model, options: &ContextOptions) -> Result<Self> {
        model.check_generates()?;
        let mut runtime = Runtime::new(model, options)?;
        let (slot, limit) = (runtime.cache.open(Partition::base(0), &[]), runtime.limits.context);
        Ok(Self::at(Arc::new(Mutex::new(runtime)), slot, model, limit))
    }

    fn at(runtime: Arc<Mutex<Runtime>>, slot: Slot, model: &Model, limit: usize) -> Self {
        let (adapter, logits, scratch, disk, shared_prefixes) = Default::default();
        let model = model.clone();
        Self { runtime, slot, adapter, model, limit, logits, scratch, disk, shared_prefixes }
    }

    /// Has this context's generations use an [engine's kind of disk cache](crate::EngineOptions::disk_cache). Forks
    /// do not.
    #[doc(hidden)]
    pub fn use_disk_cache(&mut self, folder: &Path, budget: u64) -> Result<()> {
        self.disk = Some(ContextDisk::new(DiskCache::open(folder, budget, &self.model)?).into());
        Ok(())
    }

    /// Says that later prompts will share prefixes of these `lengths` with the next ones. A model with windows or
    /// recurrent layers then keeps a snapshot at each.
    #[doc(hidden)]
    pub fn expect_shared_prefixes(&mut self, lengths: Vec<usize>) {
        self.shared_prefixes = lengths;
    }

    /// A second context with the same tokens. The two share their cache and pages, and copy a page only
    /// to write to it. Their steps take turns, unless [`process_all`](Self::process_all) joins them.
    pub fn fork(&self) -> Result<Self> {
        let slot = self.lock()?.cache.fork(self.slot);
        let mut fork = Self::at(Arc::clone(&self.runtime), slot, &self.model, self.limit);
        fork.adapter = self.adapter;
        Ok(fork)
    }

    /// Runs with one of the model's [adapters](crate::Loader::adapter) from now on, or with `None` as the base
    /// model. The tokens stay, and count as if they had all been given to that adapter. What was computed for
    /// another stays cached. Forks start with the same adapter, and each may then have its own.
    pub fn set_adapter(&mut self, name: Option<&str>) -> Result<()> {
        self.adapter = self.model.adapter(name)?;
        self.run_with(self.adapter)
    }

    pub(crate) fn run_with(&mut self, adapter: Option<Adapter>) -> Result<()> {
        self.lock()?.cache.set_adapter(self.slot, adapter);
        Ok(())
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The most tokens that it can hold.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The tokens recorded. A picture's are all the model's placeholder, and mean nothing without it.
    pub fn tokens(&self) -> Vec<u32> {
        self.inspect().cache[self.slot].tokens().to_vec()
    }

    /// How many tokens are recorded, processed and reused.
    pub fn usage(&self) -> Usage {
        let sequence = &self.inspect().cache[self.slot];
        Usage {
            recorded: sequence.tokens().len(),
            processed: sequence.processed(),
            reused: sequence.processed().saturating_sub(sequence.fresh()),
            computed: sequence.computed(),
        }
    }

    /// Records tokens, and computes nothing.
    pub fn append(&mut self, tokens: &[u32]) -> Result<()> {
        self.check_room(tokens)?;
        self.lock()?.cache.append(self.slot, tokens);
        Ok(())
    }

    /// Empties the context but keeps the cache, so what is appended next reuses the longest known prefix.
    pub fn reset(&mut self) -> Result<()> {
        self.rewind(0)
    }

    /// Goes back to the first `len` tokens. The rest stay cached. It cannot go back to within a picture.
    pub fn rewind(&mut self, len: usize) -> Result<()> {
        let cache = &mut self.lock()?.cache;
        let recorded = cache[self.slot].tokens().len();
        if len > recorded {
            return Err(Error::RewindPastEnd { len, recorded });
        }
        if let Some(Range { start, end }) = cut_tile(cache[self.slot].spans(), len) {
            let outside = format_args!("outside the picture from {start} to {end}");
            return Error::check("the length to rewind to", len, false, outside);
        }
        cache.rewind(self.slot, len);
        cache.set_fresh(self.slot, 0);
        Ok(())
    }

    pub(crate) fn input(&self) -> Input {
        self.inspect().cache[self.slot].input()
    }

    /// Like [`reset`](Self::reset) and [`append`](Self::append), with pictures.
    pub(crate) fn replace(&mut self, input: &Input) -> Result<()> {
        self.reset()?;
        self.check_room(&input.tokens)?;
        self.lock()?.cache.replace(self.slot, input);
        Ok(())
    }

    /// Computes the state of all pending tokens, and no logits.
    pub fn process(&mut self) -> Result<()> {
        self.lock()?.complete(&mut [Job::new(self.slot, Output::Pages)])
    }

    /// Processes forks of one context together, which reads the weights once for all of them.
    pub fn process_all<'a>(contexts: impl IntoIterator<Item = &'a mut Context>) -> Result<()> {
        let contexts: Vec<_> = contexts.into_iter().collect();
        let Some(first) = contexts.first() else { return Ok(()) };
        if contexts.iter().any(|context| !Arc::ptr_eq(&context.runtime, &first.runtime)) {
            return Err(Error::UnrelatedContexts);
        }
        let mut jobs: Vec<_> = contexts.iter().map(|c| Job::new(c.slot, Output::Pages)).collect();
        first.lock()?.complete(&mut jobs)
    }

    /// The logits of the next token.
    pub fn logits(&mut self) -> Result<&[f32]> {
        if self.usage().recorded == 0 {
            return Err(Error::EmptyPrompt);
        }
        self.compute_logits(Output::NextLogits)
    }

    /// Appends tokens, and returns the logits after each of them, row after row. Logits are not cached, so
    /// these tokens always run.
    pub fn feed(&mut self, tokens: &[u32]) -> Result<&[f32]> {
        let position = self.check_room(tokens)?;
        self.process()?;
        self.publish_and_append(tokens)?;
        if let Err(error) = self.compute_logits(|rows| Output::AllLogits { position, rows }) {
            self.lock()?.cache.rewind(self.slot, position);
            return Err(error);
        }
        Ok(&self.logits)
    }

    /// Chooses the next token and records it. It is processed when something needs it.
    pub fn sample(&mut self, sampler: &mut Sampler) -> Result<u32> {
        Error::check_length(self.usage().recorded + 1, self.limit)?;
        self.logits()?;
        let Runtime { cache, runner, .. } = &mut *lock(&self.runtime)?;
        let (device, history) = (runner.ops.pipeline(), cache[self.slot].tokens());
        let token = sampler.sample_on(device, &self.logits, history, &mut self.scratch)?;
        cache.append(self.slot, &[token]);
        Ok(token)
    }

    /// Generates tokens as they are asked for. The context holds exactly those that the iterator has
    /// given when it is dropped, which may be at any time.
    pub fn generate(&mut self, options: &GenerateOptions) -> Result<Generation<'_>> {
        self.start(options, Vec::new())
    }

    /// The same for a chat, which has the files of its `pictures` for the receipt.
    pub(crate) fn start(
        &mut self,
        options: &GenerateOptions,
        pictures: Vec<receipt::Picture>,
    ) -> Result<Generation<'_>> {
        let len = self.usage().recorded;
        let stream = Stream::choices(&self.model, options, len, self.limit, 1, 0)?.remove(0);
        let receipt = options.return_receipt.then(|| {
            let adapter = self.inspect().cache[self.slot].partition().adapter;
            let prompt = self.input();
            let fingerprint =
                self.model.fingerprint_parts(self.limit, adapter, !prompt.spans.is_empty())?;
            Receipt::begin(&stream, options, (&prompt, pictures), fingerprint)
        });
        let receipts = Recorder::new(receipt.transpose()?, 1);
        let mut job = Job::generate(self.slot, stream, &mut self.lock()?.cache);
        job.shared_prefixes.extend(self.shared_prefixes.iter().filter(|&&shared| shared <= len));
        Ok(Generation { context: self, job, len, receipts })
    }

    /// The log-probability that `continuation` comes next. The context's tokens stay as they are.
    pub fn score(&mut self, continuation: &[u32]) -> Result<f64> {
        Ok(self.score_tokens(continuation)?.iter().map(|score| f64::from(score.logprob)).sum())
    }

    /// The same for each token, with the best alternative in its place.
    pub fn score_tokens(&mut self, continuation: &[u32]) -> Result<Vec<Score>> {
        let start = self.check_room(continuation)?;
        let Some(&first) = continuation.first() else { return Ok(Vec::new()) };
        let first = Score::new(self.logits()?, first);
        self.publish_and_append(continuation)?;

        let mut runtime = self.lock()?;
        let fresh = runtime.cache[self.slot].fresh();
        runtime.cache.start_scores(self.slot, start);
        runtime.cache.push_score(self.slot, first);
        let result = runtime.complete(&mut [Job::new(self.slot, Output::Scores)]);
        let scores = runtime.cache[self.slot].scores().to_vec();
        runtime.cache.rewind(self.slot, start);
        runtime.cache.set_fresh(self.slot, fresh);
        result.map(|()| scores)
    }

    /// Writes the tokens, their pictures and their state to a file that only this user can read. The old file stays until
    /// the new one is whole.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.save_chat(path, &[])
    }

    /// The same, with the messages that the tokens stand for.
    pub fn save_chat(&mut self, path: impl AsRef<Path>, messages: &[Message]) -> Result<()> {
        storage::save(path.as_ref(), &mut *self.lock()?, self.slot, messages)
    }

    /// Replaces the tokens with those of a saved file, and returns its messages.
    ///
    /// State that is damaged, or from other weights or another adapter, is computed again when needed, with a warning. If the
    /// tokens are too many or of another vocabulary, a chat leaves the context empty, and its messages can
    /// be encoded anew.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<Vec<Message>> {
        storage::load(path.as_ref(), &mut *self.lock()?, self.slot)
    }

    /// The messages that [`load`](Self::load) would return.
    #[doc(hidden)]
    pub fn saved_messages(path: &Path) -> Result<Vec<Message>> {
        storage::messages(path)
    }

    /// Runs one step of a generation.
    fn step(&mut self, job: &mut Job) -> Result<()> {
        let mut runtime = lock(&self.runtime)?;
        match self.disk.as_mut().and_then(|disk| disk.get_mut().ok()) {
            Some(disk) => disk.step(&mut runtime, job),
            None => runtime.step(std::slice::from_mut(job)),
        }
    }

    /// Ends a generation, of which the first `len` tokens stay.
    fn retire(&mut self, job: &Job, len: usize) {
        let Ok(mut runtime) = lock(&self.runtime) else { return };
        runtime.cache.rewind(self.slot, len);
        runtime.retire(job);
        if let Some(disk) = self.disk.as_mut().and_then(|disk| disk.get_mut().ok()) {
            disk.finish(&mut runtime, job);
        }
    }

    /// Checks that `tokens` can be appended, and returns the length before them.
    fn check_room(&self, tokens: &[u32]) -> Result<usize> {
        let len = self.usage().recorded;
        Error::check_tokens(tokens, self.model.info().vocab_size)?;
        Error::check_length(len + tokens.len(), self.limit)?;
        Ok(len)
    }

    /// Appends tokens that are likely to be taken back, so the cache first gets all that is needed to go on
    /// from here.
    fn publish_and_append(&mut self, tokens: &[u32]) -> Result<()> {
        let cache = &mut self.lock()?.cache;
        cache.publish(self.slot);
        cache.append(self.slot, tokens);
        Ok(())
    }

    /// Runs a job for logits. Its `output` is made around this context's buffer, which is used again each time.
    fn compute_logits(&mut self, output: impl FnOnce(Vec<f32>) -> Output) -> Result<&[f32]> {
        self.logits.clear();
        let mut job = Job::new(self.slot, output(std::mem::take(&mut self.logits)));
        self.lock()?.complete(std::slice::from_mut(&mut job))?;
        self.logits = job.into_logits();
        Ok(&self.logits)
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
            runtime.cache.close(self.slot);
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
    pub(crate) receipts: Recorder,
}

impl Generation<'_> {
    /// Why the stream ended, once its last token has been given.
    pub fn finish(&self) -> Option<Finish> {
        self.job.stream().filter(|_| !self.job.has_token())?.finish
    }

    /// The seed in use, which repeats this stream.
    pub fn seed(&self) -> u64 {
        self.job.stream().map_or(0, |stream| stream.sampler.seed())
    }

    /// The receipt for the tokens given so far, if [one was asked for](GenerateOptions::return_receipt).
    pub fn receipt(&self) -> Option<Receipt> {
        self.receipts.receipt(0, self.finish())
    }

    /// Collects the rest of the text.
    pub fn text(self) -> Result<String> {
        self.map(|token| Ok(token?.text().to_owned())).collect()
    }

    /// Runs one step unless a token is ready, and says whether [`next`](Iterator::next) will now return at
    /// once. Call it in a loop to show progress through a long prompt, or to give up on it.
    pub fn advance(&mut self) -> bool {
        let is_ready = |job: &Job| job.is_done() || job.has_token();
        if !is_ready(&self.job)
            && let Err(error) = self.context.step(&mut self.job)
        {
            self.job.fail(error);
        }
        is_ready(&self.job)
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
            self.receipts.push(0, token.id());
            return Some(Ok(token));
        }
        self.job.take_failure().map(Err)
    }
}

impl Drop for Generation<'_> {
    fn drop(&mut self) {
        self.context.retire(&self.job, self.len);
    }
}
