//! Requests that have not started: they wait in order of arrival, and some are read back from disk first.

use std::collections::VecDeque;
use std::sync::Arc;

use reprise_backend::PAGE_TOKENS;

use super::reply::{self, Reply, Sender};
use super::{MAX_CHOICES, Request};
use crate::cache::{Cache, Input, Partition, Slot};
use crate::generation::Stream;
use crate::receipt::Recorder;
use crate::runtime::Runtime;
use crate::storage::{CatchUp, DiskCache, Restore};
use crate::{Error, Model, Receipt, Result};

/// A request is admitted while fewer choices than this are running or being restored.
const MAX_RUNNING: usize = MAX_CHOICES;
/// Waiting requests that a step checks for being cancelled, on average.
const CHECKED_PER_STEP: usize = 64;

/// A request that has been checked.
pub struct Submission {
    pub partition: Partition,
    pub prompt: Input,
    pub is_scored: bool,
    /// One for each choice.
    pub streams: Vec<Stream>,
    /// The tokens of a receipt, which its one stream checks in place of generating.
    pub claimed: Option<Vec<u32>>,
    /// If there is a disk cache, which other processes may have added its prompt to.
    pub catch_up: Option<CatchUp>,
    /// Whether memory has been searched for its prompt, to see if that is worth waiting for.
    is_looked_up: bool,
    pub sender: Arc<Sender>,
}

impl Submission {
    pub fn new(model: &Model, limit: usize, request: Request) -> Result<(Self, Reply)> {
        model.check_generates()?;
        let Request {
            prompt,
            options,
            choices,
            score_prompt,
            scope,
            is_transient,
            adapter,
            spans,
            pictures,
        } = request;
        let adapter = model.adapter(adapter.as_deref())?;
        let partition = Partition { scope, adapter, is_transient };
        Error::check("n", choices, (1..=MAX_CHOICES).contains(&choices), "from 1 to 64")?;
        let streams = Stream::choices(model, &options, prompt.len(), limit, choices, scope)?;
        Error::check_tokens(&prompt, model.info().vocab_size)?;
        let prompt = Input { tokens: prompt, spans };
        let receipt = options.return_receipt.then(|| {
            let fingerprint = model.fingerprint_parts(limit, adapter, !prompt.spans.is_empty())?;
            Receipt::begin(&streams[0], &options, (&prompt, pictures), fingerprint)
        });
        let (sender, reply) = reply::channel(
            choices,
            streams[0].sampler.seed(),
            Recorder::new(receipt.transpose()?, choices),
        );
        Ok((
            Self {
                partition,
                prompt,
                is_scored: score_prompt,
                streams,
                claimed: None,
                catch_up: None,
                is_looked_up: false,
                sender: sender.into(),
            },
            reply,
        ))
    }

    /// Whether it should wait to hear of other processes' files. It does not for less than a page.
    fn awaits_catch_up(&mut self, cache: &mut Cache) -> bool {
        self.catch_up.take_if(|catch_up| catch_up.is_over());
        if self.catch_up.is_some() && !std::mem::replace(&mut self.is_looked_up, true) {
            let slot = cache.open_input(self.partition, &self.prompt);
            let cached = cache.cached_len(slot);
            let usable = cache.resume_point(slot, cached).map_or(0, |point| point.len);
            cache.close(slot);
            self.catch_up.take_if(|_| self.prompt.tokens.len() - usable < PAGE_TOKENS);
        }
        self.catch_up.is_some()
    }

    fn negative_prompt(&self) -> Option<&[u32]> {
        Some(&self.streams[0].guidance.as_ref()?.negative_prompt)
    }
}

/// A request that may start now, and the sequence that was opened for its prompt.
pub struct Admitted {
    pub submission: Submission,
    pub slot: Slot,
}

/// A request of which the disk has more than memory does.
struct Restoring {
    submission: Submission,
    /// Its prompt and its negative prompt. Each is read once only, since in a small pool the two would evict
    /// each other for ever.
    restores: VecDeque<Restore>,
}

#[derive(Default)]
pub struct Admission {
    waiting: VecDeque<Submission>,
    /// Only the first is being read, so requests with one prefix read it once. Others may start meanwhile.
    restoring: VecDeque<Restoring>,
    /// The pages that are not needed by those prompts, or by the ones that have overtaken them.
    unpromised_pages: usize,
    /// The waiting requests that may be checked for being cancelled.
    checks_due: usize,
}

impl Admission {
    pub fn push(&mut self, submission: Submission) {
        self.waiting.push_back(submission);
    }

    pub fn len(&self) -> usize {
        self.waiting.len() + self.restoring.len()
    }

    /// Whether a request waits for the disk cache.
    pub fn is_restoring(&self) -> bool {
        !self.restoring.is_empty() || self.waiting.front().is_some_and(|it| it.catch_up.is_some())
    }

    /// The next request that can start beside so many `running` choices.
    pub fn next(
        &mut self,
        running: usize,
        disk: Option<&DiskCache>,
        runtime: &mut Runtime,
    ) -> Option<Admitted> {
        if let Some(submission) = self.restored(running, disk, runtime) {
            let slot = runtime.cache.open_input(submission.partition, &submission.prompt);
            return Some(Admitted { submission, slot });
        }
        while self.has_place(running) && !disk.is_some_and(DiskCache::is_behind) {
            if self.waiting.front_mut()?.awaits_catch_up(&mut runtime.cache) {
                return None;
            }
            let submission = self.pop_if_it_fits(runtime)?;
            if submission.sender.is_closed() {
                continue;
            }
            let (cache, partition) = (&mut runtime.cache, submission.partition);
            let slot = cache.open_input(partition, &submission.prompt);
            let Some(disk) = disk.filter(|_| !partition.is_transient) else {
                return Some(Admitted { submission, slot });
            };

            let mut restores = VecDeque::new();
            if let Some(tokens) = submission.negative_prompt() {
                let negative = cache.open(partition, tokens);
                if disk.has_more(cache, negative) {
                    restores.push_back(Restore::new(negative));
                } else {
                    cache.close(negative);
                }
            }
            // Scores are not on disk, so a scored prompt would be computed all the same.
            if !submission.is_scored && disk.has_more(cache, slot) {
                restores.push_front(Restore::new(slot));
            } else if restores.is_empty() {
                return Some(Admitted { submission, slot });
            } else {
                cache.close(slot);
            }
            self.restoring.push_back(Restoring { submission, restores });
        }
        None
    }

    /// Forgets the requests whose readers have gone. A long queue is checked less often, so that a step's cost
    /// does not grow with it.
    pub fn drop_cancelled(&mut self, runtime: &mut Runtime) {
        self.checks_due += CHECKED_PER_STEP;
        if self.checks_due >= self.waiting.len() {
            self.checks_due = 0;
            self.waiting.retain(|submission| !submission.sender.is_closed());
        }
        self.restoring.retain_mut(|Restoring { submission, restores }| {
            let is_wanted = !submission.sender.is_closed();
            if !is_wanted {
                restores.drain(..).for_each(|restore| restore.close(&mut runtime.cache));
            }
            is_wanted
        });
    }

    /// Drops every request. Their readers learn that the engine has stopped.
    pub fn clear(&mut self, runtime: &mut Runtime) {
        self.waiting.clear();
        let restores = self.restoring.drain(..).flat_map(|restoring| restoring.restores);
        restores.for_each(|restore| restore.close(&mut runtime.cache));
    }

    /// The oldest waiting request. While others are being restored, it must leave them the pages that they need.
    fn pop_if_it_fits(&mut self, Runtime { cache, limits, .. }: &Runtime) -> Option<Submission> {
        let pages =
            cache.geometry().pages_for(self.waiting.front()?.prompt.tokens.len(), limits.batch);
        if self.restoring.is_empty() {
            self.unpromised_pages = cache.obtainable();
        } else if pages > self.unpromised_pages {
            return None;
        }
        self.unpromised_pages = self.unpromised_pages.saturating_sub(pages);
        self.waiting.pop_front()
    }

    fn has_place(&self, running: usize) -> bool {
        let restoring = self.restoring.iter().map(|restoring| restoring.submission.streams.len());
        // Nothing overtakes a request that has had to wait for pages.
        let first = self.restoring.front().and_then(|restoring| restoring.restores.front());
        running + restoring.sum::<usize>() < MAX_RUNNING
            && !first.is_some_and(Restore::was_short_of_room)
    }

    /// Reads on for the first request that is being restored, and returns it if that is finished.
    fn restored(
        &mut self,
        running: usize,
        disk: Option<&DiskCache>,
        runtime: &mut Runtime,
    ) -> Option<Submission> {
        let restores = &mut self.restoring.front_mut()?.restores;
        // Running requests make room as they end, so it is worth waiting for them.
        let can_wait = running > 0;
        while !restores.is_empty() {
            let restore = restores.pop_front_if(|restore| {
                disk.is_none_or(|disk| restore.advance(disk, runtime, can_wait))
            })?;
            restore.close(&mut runtime.cache);
        }
        self.restoring.pop_front().map(|restoring| restoring.submission)
    }
}
