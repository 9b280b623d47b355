//! The engine's loop without its thread: admits requests, steps them, and sends what they produce.
//!
//! A request waits in [`Admission`], then runs as one job for its prompt, and then as one job for each choice.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Stats;
use super::admission::{Admission, Admitted, Submission};
use super::last_token::LastTokenPooling;
use super::reply::{Event, Sender};
use crate::Error;
use crate::cache::Slot;
use crate::generation::Stream;
use crate::runtime::{Job, Output, Runtime};
use crate::storage::DiskCache;

#[derive(Default)]
pub struct EngineCore {
    admission: Admission,
    /// In order of arrival.
    jobs: Vec<Job>,
    /// By their jobs' slots. The other jobs are texts to pool.
    clients: HashMap<Slot, Client>,
    pub pooling: LastTokenPooling,
    pub disk: Option<DiskCache>,
    pub stats: Stats,
    /// Only a device fails a whole step, and it does not recover.
    pub has_failed: Arc<AtomicBool>,
}

/// Whom a job works for.
struct Client {
    sender: Arc<Sender>,
    role: Role,
}

enum Role {
    /// The job processes the prompt, from which these streams then fork.
    Prompt { streams: Vec<Stream> },
    /// The job generates the choice with this index.
    Choice(usize),
}

impl EngineCore {
    pub fn submit(&mut self, submission: Submission) {
        self.admission.push(submission);
    }

    /// Whether it has no request.
    pub fn is_idle(&self) -> bool {
        self.admission.len() == 0 && self.jobs.is_empty() && self.pooling.backlog.is_empty()
    }

    /// Whether it has nothing to compute, but pages to read or to write.
    pub fn is_waiting_for_disk(&self) -> bool {
        let has_unsaved = self.disk.as_ref().is_some_and(DiskCache::has_unsaved);
        self.jobs.is_empty()
            && self.pooling.backlog.is_empty()
            && (has_unsaved || self.admission.is_restoring())
    }

    pub fn step(&mut self, runtime: &mut Runtime) {
        if let Some(disk) = &mut self.disk {
            disk.save_some(runtime);
        }
        self.admission.drop_cancelled(runtime);
        self.retire(runtime);
        self.admit(runtime);
        self.pooling.admit(&mut self.jobs, runtime);
        if !self.jobs.is_empty()
            && let Err(error) = runtime.step(&mut self.jobs)
        {
            self.has_failed.store(true, Ordering::Relaxed);
            self.fail_all(|| Error::Device(error.to_string()));
        }
        self.start_choices(runtime);
        self.send_tokens();
        self.retire(runtime);
        self.update_stats(runtime);
    }

    /// Ends every request, as if cancelled.
    pub fn stop(&mut self, runtime: &mut Runtime) {
        self.admission.clear(runtime);
        self.fail_all(|| Error::Stopped);
        self.retire(runtime);
    }

    fn fail_all(&mut self, error: impl Fn() -> Error) {
        self.clients.values().for_each(|client| client.sender.send(Err(error())));
        self.pooling.backlog.fail_all(error);
    }

    fn admit(&mut self, runtime: &mut Runtime) {
        let choices = |client: &Client| match &client.role {
            Role::Prompt { streams } => streams.len(),
            Role::Choice(_) => 1,
        };
        let mut running = self.clients.values().map(choices).sum();
        while let Some(Admitted { submission, slot }) =
            self.admission.next(running, self.disk.as_ref(), runtime)
        {
            let Submission { is_scored, mut streams, claimed, sender, .. } = submission;
            running += streams.len();
            if let Some(claimed) = claimed {
                self.jobs.push(Job::replay(slot, streams.remove(0), claimed, &mut runtime.cache));
                self.clients.insert(slot, Client { sender, role: Role::Choice(0) });
                continue;
            }
            let output = if is_scored {
                runtime.cache.start_scores(slot, 1);
                Output::Scores
            } else if streams[0].finish.is_some() {
                Output::Pages
            } else {
                Output::Hidden
            };
            let job = Job::new(slot, output);
            // Once the sequence holds its pages, they are safe from the next prompt that is read back.
            runtime.cache.reuse(slot, job.need());
            self.jobs.push(job);
            self.clients.insert(slot, Client { sender, role: Role::Prompt { streams } });
        }
    }

    /// Reports each prompt that has been processed, and puts its choices in its place.
    fn start_choices(&mut self, runtime: &mut Runtime) {
        for index in (0..self.jobs.len()).rev() {
            let job = &mut self.jobs[index];
            if !job.is_done() || job.stream().is_some() || !self.clients.contains_key(&job.slot) {
                continue;
            }
            let slot = job.slot;
            if let Some(error) = job.take_failure() {
                self.clients[&slot].sender.send(Err(error));
                continue;
            }
            let Some(Client { sender, role: Role::Prompt { streams } }) =
                self.clients.remove(&slot)
            else {
                unreachable!("a job without a stream is a prompt's");
            };
            sender.send(Ok(self.finish_prompt(slot, runtime)));
            let cache = &mut runtime.cache;
            let choices = streams.into_iter().enumerate().map(|(choice, stream)| {
                let slot = if choice == 0 { slot } else { cache.fork(slot) };
                let client = Client { sender: Arc::clone(&sender), role: Role::Choice(choice) };
                self.clients.insert(slot, client);
                Job::generate(slot, stream, cache)
            });
            self.jobs.splice(index..=index, choices);
        }
    }

    fn finish_prompt(&mut self, slot: Slot, runtime: &mut Runtime) -> Event {
        let sequence = &runtime.cache[slot];
        let len = sequence.tokens().len();
        let cached = len.saturating_sub(sequence.computed() as usize);
        let (scores, misses) = (sequence.scores().to_vec(), runtime.cache.misses(slot));
        self.stats.prompt_tokens += len as u64;
        self.stats.cached_tokens += cached as u64;
        if let Some(disk) = &mut self.disk {
            disk.remember(&mut runtime.cache, slot, &[cached]);
        }
        Event::Prompt { cached, scores, misses }
    }

    /// Sends each choice's new tokens, and its end.
    fn send_tokens(&mut self) {
        for job in &mut self.jobs {
            let Some(Client { sender, role: Role::Choice(choice) }) = self.clients.get(&job.slot)
            else {
                continue;
            };
            while let Some(token) = job.take_token() {
                self.stats.generated_tokens += u64::from(matches!(job.output(), Output::Tokens(_)));
                sender.send(Ok(Event::Token { choice: *choice, token }));
            }
            if let Some(error) = job.take_failure() {
                sender.send(Err(error));
            } else if let Some(reason) = job.stream().and_then(|stream| stream.finish) {
                sender.send(Ok(Event::Finished { choice: *choice, reason, receipt: None }));
            }
        }
    }

    /// Removes the jobs that have ended or were cancelled. Their work stays cached.
    fn retire(&mut self, runtime: &mut Runtime) {
        self.pooling.retire(&mut self.jobs, runtime);
        self.jobs.retain(|job| {
            if self.clients.get(&job.slot).is_none_or(|it| !job.is_done() && !it.sender.is_closed())
            {
                return true;
            }
            self.clients.remove(&job.slot);
            runtime.retire(job);
            if let Some(disk) = &mut self.disk {
                disk.remember(&mut runtime.cache, job.slot, &[]);
            }
            runtime.cache.close(job.slot);
            false
        });
    }

    fn update_stats(&mut self, Runtime { cache, runner, pictures, .. }: &Runtime) {
        let bytes = |pages: usize| (pages * runner.model.network().plan().page_bytes()) as u64;
        self.stats.waiting = self.admission.len();
        self.stats.running = self.jobs.len();
        self.stats.cache_bytes = bytes(cache.used());
        self.stats.cache_size = bytes(cache.capacity());
        self.stats.held_bytes = bytes(cache.capacity() - cache.obtainable());
        self.stats.computed_tokens = runner.computed();
        self.stats.encoded_tokens = pictures.encoded_tokens;
        let experts = runner.model.backend().expert_counts().unwrap_or_default();
        (self.stats.expert_hits, self.stats.expert_misses) = (experts.hits, experts.misses);
        self.pooling.backlog.report(&mut self.stats);
    }
}
