//! Texts on a decoder, which pools only its last token. Each is a prompt like any other, so a prefix that texts share,
//! such as a reranker's query, is computed once.

use std::collections::HashMap;
use std::sync::Arc;

use super::MAX_CHOICES;
use super::backlog::{Backlog, Order, Queue};
use super::vector_cache::Text;
use crate::cache::Partition;
use crate::cache::Slot;
use crate::runtime::{Job, Output, Runtime};

pub struct LastTokenPooling {
    pub backlog: Backlog,
    queue: Queue,
    /// By their jobs' slots.
    running: HashMap<Slot, Arc<Text>>,
}

impl Default for LastTokenPooling {
    fn default() -> Self {
        Self::new(0)
    }
}

impl LastTokenPooling {
    pub fn new(cache_size: u64) -> Self {
        Self { backlog: Backlog::new(cache_size), queue: Queue::default(), running: HashMap::new() }
    }

    pub fn submit(&mut self, order: Order) {
        self.backlog.accept(order, [&mut self.queue], |_| 0);
    }

    /// Adds jobs for the texts whose turn it is. A request runs only enough to fill the next steps, since a later one
    /// would have to wait behind them.
    pub fn admit(&mut self, jobs: &mut Vec<Job>, runtime: &mut Runtime) {
        while self.running.len() < MAX_CHOICES
            && let Some(text) =
                self.backlog.start(&mut self.queue, usize::MAX, 2 * runtime.limits.batch)
        {
            let job = Job::new(
                runtime.cache.open(Partition::base(text.scope), &text.tokens),
                Output::Hidden,
            );
            runtime.cache.reuse(job.slot, job.need());
            self.running.insert(job.slot, text);
            jobs.push(job);
        }
    }

    /// Removes its jobs that have ended or that nobody waits for. Their pages stay cached.
    pub fn retire(&mut self, jobs: &mut Vec<Job>, runtime: &mut Runtime) {
        jobs.retain(|job| {
            let Some(text) = self.running.get(&job.slot) else { return true };
            let sequence = &runtime.cache[job.slot];
            if let Some(hidden) = sequence.last_hidden().filter(|_| job.is_done()) {
                let vector = runtime.model().pooler().pool(0..1, |_| hidden);
                self.backlog.finish(Arc::clone(text), vector, sequence.computed() as usize);
            } else if !self.backlog.abandons(text) {
                return true;
            }
            self.running.remove(&job.slot);
            runtime.retire(job);
            runtime.cache.close(job.slot);
            false
        });
    }
}
