//! A piece of work on one sequence, which may take many steps.

use std::collections::VecDeque;

use reprise_backend::{Draw, Pipeline};

use super::speculation::{Guesser, MAX_GUESSES};
use crate::cache::{Cache, Need, Slot};
use crate::generation::Stream;
use crate::sampling::Scratch;
use crate::{Error, Result, Token};

/// Tokens that a grammar may force between two steps, which bounds the time that others wait.
const MAX_FORCED: usize = 128;

pub struct Job {
    pub slot: Slot,
    /// What the prompt is processed for, before any tokens are generated.
    pub need: Option<Need>,
    pub generating: Option<Generating>,
    pub failure: Option<Error>,
}

pub struct Generating {
    pub stream: Stream,
    /// The negative prompt's sequence, and the guidance scale.
    pub negative: Option<(Slot, f32)>,
    pub guesser: Guesser,
    /// Guesses at the end of the sequence, within a step.
    pub guesses: usize,
    /// The token that was sampled in place of a guess, or after the last, and those that a grammar then forced.
    unrecorded: Vec<u32>,
    pub has_begun: bool,
    /// Tokens that the owner has not taken yet.
    pub ready: VecDeque<Token>,
}

impl Job {
    pub fn process(slot: Slot, need: Need) -> Self {
        Self { slot, need: Some(need), generating: None, failure: None }
    }

    pub fn generate(slot: Slot, mut stream: Stream, cache: &mut Cache) -> Self {
        let guidance = stream.guidance.take();
        let generating = Generating {
            negative: guidance.map(|guidance| {
                (cache.open(cache[slot].scope, &guidance.negative_prompt), guidance.scale)
            }),
            stream,
            guesser: Guesser::default(),
            guesses: 0,
            unrecorded: Vec::with_capacity(1),
            has_begun: false,
            ready: VecDeque::with_capacity(MAX_GUESSES + 1),
        };
        Self { slot, need: None, generating: Some(generating), failure: None }
    }

    pub fn is_done(&self) -> bool {
        self.failure.is_some() || (self.need.is_none() && self.running().is_none())
    }

    /// The job's stream, if that is what it works on now.
    pub fn running(&self) -> Option<&Generating> {
        let is_due = self.need.is_none() && self.failure.is_none();
        self.generating.as_ref().filter(|generating| is_due && generating.stream.finish.is_none())
    }

    pub fn take_token(&mut self) -> Option<Token> {
        self.generating.as_mut()?.ready.pop_front()
    }

    /// Whether the logits after `position` are the next to sample from. Those after a wrong guess are not.
    pub fn awaits(&self, position: usize, cache: &Cache) -> bool {
        self.running().is_some_and(|g| g.unrecorded.is_empty())
            && position + 1 == self.settled(cache)
    }

    /// How a device samples after `position`, if that needs no logits on the host.
    pub fn draw(&self, position: usize) -> Option<Draw> {
        self.running().filter(|g| g.negative.is_none())?.stream.draw(position + 1)
    }

    /// Whether it reads logits even if a device samples.
    pub fn reports_logprobs(&self) -> bool {
        self.running().is_some_and(|generating| generating.stream.reports_logprobs())
    }

    /// Samples the token after `position`, and takes it.
    pub fn sample(
        &mut self,
        device: Option<&mut dyn Pipeline>,
        position: usize,
        logits: &[f32],
        cache: &Cache,
        scratch: &mut Scratch,
    ) {
        let Some(generating) = &mut self.generating else { return };
        match generating.negative {
            Some((_, scale)) => scratch.guide(logits, scale),
            None => scratch.load(logits),
        }
        let token =
            generating.stream.choose(device, &cache[self.slot].tokens[..=position], scratch);
        self.take(token, position, logits, cache);
    }

    /// The token after `position` confirms the guess in its place, or waits to be recorded.
    pub fn take(&mut self, token: Result<u32>, position: usize, logits: &[f32], cache: &Cache) {
        let Some(generating) = &mut self.generating else { return };
        let guess = cache[self.slot].tokens.get(position + 1).copied();
        self.failure = token.and_then(|token| generating.take(token, guess, logits)).err();
    }

    /// Removes the guesses that the step did not confirm, and records the token that takes their place.
    pub fn commit(&mut self, cache: &mut Cache) {
        let settled = self.settled(cache);
        let Some(generating) = &mut self.generating else { return };
        if std::mem::take(&mut generating.guesses) > 0 {
            cache.discard(self.slot, settled);
        }
        for token in generating.unrecorded.drain(..) {
            let negative = generating.negative.map(|negative| negative.0);
            [self.slot].into_iter().chain(negative).for_each(|slot| cache[slot].tokens.push(token));
        }
    }

    /// The sequence's length without its guesses.
    pub fn settled(&self, cache: &Cache) -> usize {
        cache[self.slot].tokens.len() - self.generating.as_ref().map_or(0, |g| g.guesses)
    }
}

impl Generating {
    fn take(&mut self, token: u32, guess: Option<u32>, logits: &[f32]) -> Result<()> {
        self.guesser.observe(token);
        self.has_begun = true;
        self.ready.push_back(self.stream.push(token, logits)?);
        if self.stream.finish.is_none() && guess == Some(token) {
            self.guesses -= 1;
            return Ok(());
        }
        self.unrecorded.push(token);
        while self.unrecorded.len() <= MAX_FORCED
            && let Some(token) = self.stream.forced()
        {
            self.ready.push_back(self.stream.push(token, &[])?);
            self.unrecorded.push(token);
        }
        Ok(())
    }
}

impl AsMut<Job> for Job {
    fn as_mut(&mut self) -> &mut Job {
        self
    }
}
