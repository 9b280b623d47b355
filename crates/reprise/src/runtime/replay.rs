//! A stream whose tokens are claimed in advance. They are all in its sequence, so they run as a prompt does, and each row is
//! sampled to see whether it gives the next.

use std::collections::VecDeque;

use reprise_backend::Pipeline;

use crate::cache::{Cache, Need, Slot};
use crate::generation::Stream;
use crate::sampling::Scratch;
use crate::{Finish, Result, Token};

pub struct Replay {
    pub stream: Stream,
    /// What the model has chosen. It stops after the first token that is not the claimed one.
    pub ready: VecDeque<Token>,
    claimed: Vec<u32>,
    /// The position of the prompt's last token, whose logits give the first.
    first: usize,
    chosen: usize,
    guide: Option<Guide>,
}

/// The negative prompt, with the claimed tokens after it. It runs first, and its hidden vectors wait here.
struct Guide {
    slot: Slot,
    scale: f32,
    first: usize,
    hidden: Vec<Box<[f32]>>,
}

impl Replay {
    /// Appends the `claimed` tokens to the prompt in `slot`, but for the last, which leads to nothing.
    pub fn new(slot: Slot, mut stream: Stream, mut claimed: Vec<u32>, cache: &mut Cache) -> Self {
        claimed.truncate(stream.remaining);
        let (first, inputs) =
            (cache[slot].tokens().len() - 1, &claimed[..claimed.len().saturating_sub(1)]);
        cache.append(slot, inputs);
        let guide = stream.guidance.take().map(|guidance| Guide {
            slot: cache
                .open(cache[slot].partition(), &[&guidance.negative_prompt, inputs].concat()),
            scale: guidance.scale,
            first: guidance.negative_prompt.len() - 1,
            hidden: Vec::new(),
        });
        Self { stream, ready: VecDeque::new(), claimed, first, chosen: 0, guide }
    }

    pub fn guide_slot(&self) -> Option<Slot> {
        self.guide.as_ref().map(|guide| guide.slot)
    }

    /// What its own sequence must compute.
    pub fn need(&self) -> Need {
        Need::HiddenFrom(self.first + self.chosen)
    }

    /// The negative prompt's sequence and what it must compute, until that is done.
    pub fn unfinished_guide(&self) -> Option<(Slot, Need)> {
        let guide = self.guide.as_ref().filter(|it| it.hidden.len() < self.claimed.len())?;
        Some((guide.slot, Need::HiddenFrom(guide.first + guide.hidden.len())))
    }

    /// Takes the next hidden vector of the negative prompt's sequence.
    pub fn keep_guide(&mut self, hidden: &[f32]) {
        self.guide.iter_mut().for_each(|guide| guide.hidden.push(hidden.into()));
    }

    /// The one that guides the logits after `position`.
    pub fn guide_for(&self, position: usize) -> Option<&[f32]> {
        Some(&self.guide.as_ref()?.hidden[position - self.first])
    }

    /// Samples from the `logits` that follow `history`.
    pub fn consume(
        &mut self,
        logits: &[f32],
        history: &[u32],
        device: Option<&mut dyn Pipeline>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        match &self.guide {
            Some(guide) => scratch.guide(logits, guide.scale),
            None => scratch.load(logits),
        }
        let token =
            self.stream.choose(device.filter(|_| self.guide.is_none()), history, scratch)?;
        self.ready.push_back(self.stream.push(token, logits)?);
        if token != self.claimed[self.chosen] {
            self.stream.finish = Some(Finish::Length);
        }
        self.chosen += 1;
        Ok(())
    }
}
