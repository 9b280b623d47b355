//! Drafts what a smaller model samples with the stream's own random numbers.

use std::collections::HashMap;
use std::time::Instant;

use reprise_backend::Executor;

use super::pace::Pace;
use super::{DraftRequest, Drafter, Drafts, MAX_DRAFTS, RanStep};
use crate::cache::snapshot::Reason;
use crate::cache::{Partition, Slot, common_prefix};
use crate::options::Limits;
use crate::runtime::{Job, Output, Runtime};
use crate::sampling::Scratch;
use crate::{Error, Model, Result, Sampler};

pub struct DraftModel {
    runtime: Runtime,
    pace: Pace,
    /// By the slot of the stream that they follow.
    followers: HashMap<Slot, Follower>,
    /// The target model's vocabulary, and the part of it that both have. One may be padded further.
    vocab_size: usize,
    shared_vocab_size: usize,
    logits: Vec<f32>,
    scratch: Scratch,
}

/// A stream's sequence in the draft model's cache.
struct Follower {
    slot: Slot,
    /// So many of its tokens are known to be the stream's own.
    confirmed: usize,
}

impl DraftModel {
    pub fn new(target: &Model, draft: &Model, limits: Limits) -> Result<Self> {
        if draft.vocabulary_digest() != target.vocabulary_digest() {
            return Err(Error::DraftVocabulary);
        }
        let vocab_size = target.info().vocab_size;
        Ok(Self {
            runtime: Runtime::with(draft, limits.for_draft(target, draft), None)?,
            pace: Pace::new(target),
            followers: HashMap::new(),
            vocab_size,
            shared_vocab_size: vocab_size.min(draft.info().vocab_size),
            logits: Vec::new(),
            scratch: Scratch::default(),
        })
    }

    /// Samples up to `count` tokens, and appends them to the follower in `slot`.
    fn sample(&mut self, slot: Slot, mut sampler: Sampler, count: usize) -> Result<Drafts> {
        let mut drafts = Drafts::new();
        while drafts.len() < count {
            let (start, sequence) = (Instant::now(), &self.runtime.cache[slot]);
            let is_caught_up = sequence.tokens().len() - sequence.processed() <= MAX_DRAFTS + 1;
            if !self.next_logits(slot)? {
                break;
            }
            let cache = &mut self.runtime.cache;
            self.scratch.load_padded(&self.logits[..self.shared_vocab_size], self.vocab_size);
            let token = sampler.sample_loaded(None, cache[slot].tokens(), &mut self.scratch).ok();
            let Some(token) = token.filter(|&token| (token as usize) < self.shared_vocab_size)
            else {
                break;
            };
            if drafts.is_empty() && cache.geometry().needs_snapshots() {
                // After a rejected draft, the follower resumes from here.
                cache.publish_with(slot, Some(Reason::Periodic));
            }
            cache.append(slot, &[token]);
            drafts.push(token);
            if is_caught_up {
                self.pace.note_draft(start.elapsed());
            }
        }
        Ok(drafts)
    }

    /// Runs one step, and says whether that gave the logits. A follower that is far behind needs several.
    fn next_logits(&mut self, slot: Slot) -> Result<bool> {
        self.logits.clear();
        let mut job = Job::decode(slot, Output::NextLogits(std::mem::take(&mut self.logits)));
        self.runtime.step(std::slice::from_mut(&mut job))?;
        self.logits = job.into_logits();
        Ok(!self.logits.is_empty())
    }
}

impl Drafter for DraftModel {
    fn draft(&mut self, request: DraftRequest<'_>, _: &mut dyn Executor) -> Result<Drafts> {
        let DraftRequest { slot, cache, sampler, most, .. } = request;
        let sequence = &cache[slot];
        let (cache, tokens) = (&mut self.runtime.cache, sequence.tokens());
        let follower = self.followers.entry(slot).or_insert_with(|| Follower {
            // The draft model runs without the stream's adapter.
            slot: cache.open(Partition::base(sequence.partition().scope), &[]),
            confirmed: 0,
        });
        let room = self.runtime.limits.context.saturating_sub(tokens.len());
        let quota = self.pace.quota(most.min(room));

        let new = &tokens[follower.confirmed..];
        let is_known = |&token: &u32| (token as usize) < self.shared_vocab_size;
        let mut drafts = Drafts::new();
        if quota.made > 0 && new.iter().all(is_known) {
            let accepted = common_prefix(&cache[follower.slot].tokens()[follower.confirmed..], new);
            cache.truncate(follower.slot, follower.confirmed + accepted);
            cache.append(follower.slot, &new[accepted..]);
            follower.confirmed = tokens.len();
            let own_slot = follower.slot;
            drafts = self.sample(own_slot, sampler.clone(), quota.made)?;
        }
        Ok(self.pace.submit(slot, drafts, quota))
    }

    fn observe(&mut self, step: &RanStep<'_>) {
        self.pace.observe(step);
    }

    fn release(&mut self, slot: Slot) {
        if let Some(follower) = self.followers.remove(&slot) {
            self.runtime.cache.close(follower.slot);
        }
    }
}
