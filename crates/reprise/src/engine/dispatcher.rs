//! The engine's loop without its thread: admits requests, steps them, and sends what they produce.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::reply::{self, Event, Reply, Sender};
use super::{MAX_CHOICES, Request, Stats};
use crate::cache::Need;
use crate::generation::Stream;
use crate::runtime::{Job, Runner, Runtime};
use crate::state::{DiskCache, Restored};
use crate::{Error, Model, Result};

/// A request starts while fewer choices than this are running. Others wait in order of arrival.
const MAX_RUNNING: usize = MAX_CHOICES;

/// A request that has been checked.
pub struct Submission {
    scope: u64,
    prompt: Vec<u32>,
    streams: Vec<Stream>,
    is_scored: bool,
    sender: Arc<Sender>,
    /// How many of its prompts have been read from the disk cache.
    restored: usize,
}

impl Submission {
    pub fn new(model: &Model, limit: usize, request: Request) -> Result<(Self, Reply)> {
        let Request { prompt, options, choices, score_prompt, scope } = request;
        Error::check("n", choices, (1..=MAX_CHOICES).contains(&choices), "from 1 to 64")?;
        let streams = Stream::choices(model, &options, prompt.len(), limit, choices, scope)?;
        Error::check_tokens(&prompt, model.info().vocab_size)?;
        let (sender, reply) = reply::channel(choices, streams[0].sampler.seed());
        let sender = Arc::new(sender);
        Ok((Self { scope, prompt, streams, is_scored: score_prompt, sender, restored: 0 }, reply))
    }

    /// Reads more of its prompts from disk, and says whether that is finished. Each is read once only: in a
    /// small pool the two would evict each other for ever.
    fn restore(&mut self, disk: &mut DiskCache, runner: &mut Runner, is_alone: bool) -> bool {
        // Scores are not on disk, so a scored prompt would be computed all the same.
        self.restored = self.restored.max(usize::from(self.is_scored));
        let negative = self.streams[0].guidance.as_ref().map(|guidance| &guidance.negative_prompt);
        for prompt in [&self.prompt].into_iter().chain(negative).skip(self.restored) {
            match disk.restore(runner, self.scope, prompt) {
                Restored::Partly => return false,
                // The running requests will make room.
                Restored::AsItFits if !is_alone => return false,
                Restored::Wholly | Restored::AsItFits => self.restored += 1,
            }
        }
        true
    }
}

/// A running choice.
struct Choice {
    job: Job,
    index: usize,
    sender: Arc<Sender>,
    /// Held by the first choice while it processes the prompt.
    opening: Option<Opening>,
}

struct Opening {
    is_scored: bool,
    /// The other choices, which then fork from it.
    others: Vec<Stream>,
}

impl AsMut<Job> for Choice {
    fn as_mut(&mut self) -> &mut Job {
        &mut self.job
    }
}

#[derive(Default)]
pub struct Dispatcher {
    waiting: VecDeque<Submission>,
    running: Vec<Choice>,
    pub disk: Option<DiskCache>,
    pub stats: Stats,
    /// Only a device fails a whole step, and it does not recover.
    pub has_failed: Arc<AtomicBool>,
}

impl Dispatcher {
    pub fn submit(&mut self, submission: Submission) {
        self.waiting.push_back(submission);
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    pub fn step(&mut self, runtime: &mut Runtime) {
        self.retire(runtime);
        self.admit(runtime);
        if let Err(error) = runtime.step(&mut self.running) {
            self.has_failed.store(true, Ordering::Relaxed);
            let fail = |choice: &Choice| choice.sender.send(Err(Error::Device(error.to_string())));
            self.running.iter().for_each(fail);
        }
        let mut index = 0;
        while index < self.running.len() {
            self.report(index, runtime);
            index += 1;
        }
        self.retire(runtime);

        let page_bytes = runtime.runner.model.network().plan().page_bytes() as u64;
        let (used, capacity) = runtime.runner.cache.pages();
        (self.stats.cache_bytes, self.stats.cache_size) =
            (used as u64 * page_bytes, capacity as u64 * page_bytes);
        self.stats.held_bytes = (capacity - runtime.runner.cache.obtainable()) as u64 * page_bytes;
        (self.stats.waiting, self.stats.running) = (self.waiting.len(), self.running.len());
        self.stats.computed_tokens = runtime.runner.computed;
    }

    /// Ends every request, as if cancelled.
    pub fn stop(&mut self, runtime: &mut Runtime) {
        self.waiting.clear();
        self.running.iter().for_each(|choice| choice.sender.send(Err(Error::Stopped)));
        self.retire(runtime);
    }

    fn admit(&mut self, runtime: &mut Runtime) {
        let choices =
            |choice: &Choice| 1 + choice.opening.as_ref().map_or(0, |opening| opening.others.len());
        while let Some(Submission { scope, prompt, mut streams, is_scored, sender, .. }) =
            self.waiting.pop_front_if(|next| {
                let running: usize = self.running.iter().map(choices).sum();
                let is_restored = |disk: &mut DiskCache| {
                    !disk.is_behind() && next.restore(disk, &mut runtime.runner, running == 0)
                };
                running < MAX_RUNNING && self.disk.as_mut().is_none_or(is_restored)
            })
        {
            let cache = &mut runtime.runner.cache;
            let need = match streams[0].finish {
                _ if is_scored => Need::Scores(1),
                Some(_) => Need::State,
                None => Need::Logits,
            };
            let job = Job {
                need: Some(need),
                ..Job::generate(cache.open(scope, &prompt), streams.remove(0), cache)
            };
            // Held pages are safe from the next prompt that is read back.
            cache.reuse(job.slot, need);
            let opening = Some(Opening { is_scored, others: streams });
            self.running.push(Choice { job, index: 0, sender, opening });
        }
    }

    /// Sends a choice's news. Once its prompt is processed, the other choices fork from it.
    fn report(&mut self, index: usize, runtime: &mut Runtime) {
        let (Choice { job, index: choice, sender, opening }, runner) =
            (&mut self.running[index], &mut runtime.runner);
        if job.need.is_some() {
            return;
        }
        let mut forks = Vec::new();
        if let Some(Opening { is_scored, others }) = opening.take() {
            let sequence = &runner.cache[job.slot];
            let cached = sequence.tokens.len().saturating_sub(sequence.computed as usize);
            let scores = sequence.scores.iter().flatten().filter(|_| is_scored).copied().collect();
            sender.send(Ok(Event::Prompt { cached, scores }));
            self.stats.prompt_tokens += sequence.tokens.len() as u64;
            self.stats.cached_tokens += cached as u64;
            self.disk.iter_mut().for_each(|disk| disk.remember(runner, job.slot, cached));
            let cache = &mut runner.cache;
            forks.extend((1..).zip(others).map(|(index, stream)| {
                let job = Job::generate(cache.fork(job.slot), stream, cache);
                Choice { job, index, sender: Arc::clone(sender), opening: None }
            }));
        }
        while let Some(token) = job.take_token() {
            self.stats.generated_tokens += 1;
            sender.send(Ok(Event::Token { choice: *choice, token }));
        }
        if let Some(error) = job.failure.take() {
            sender.send(Err(error));
        } else if let Some(reason) = job.generating.as_ref().and_then(|g| g.stream.finish) {
            sender.send(Ok(Event::Finished { choice: *choice, reason }));
        }
        self.running.splice(index + 1..index + 1, forks);
    }

    /// Removes what has ended or was cancelled. Its work stays cached.
    fn retire(&mut self, runtime: &mut Runtime) {
        self.waiting.retain(|submission| !submission.sender.is_closed());
        self.running.retain_mut(|Choice { job, sender, .. }| {
            if !job.is_done() && !sender.is_closed() {
                return true;
            }
            runtime.retire(job);
            let runner = &mut runtime.runner;
            self.disk.iter_mut().for_each(|disk| disk.remember(runner, job.slot, 0));
            runner.cache.close(job.slot);
            false
        });
    }
}
