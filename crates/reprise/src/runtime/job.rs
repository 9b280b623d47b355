//! A piece of work on one sequence, which may take many steps.

use std::collections::VecDeque;

use reprise_backend::{Draw, Pipeline};

use super::drafting::{Acceptance, DraftRequest, MAX_DRAFTS};
use super::replay::Replay;
use crate::cache::{Cache, Need, Sequence, Slot, common_prefix};
use crate::generation::{DraftCounts, Stream};
use crate::sampling::Scratch;
use crate::{Error, Result, Token};

/// Tokens that a grammar may force between two steps, which bounds the time that others wait.
const MAX_FORCED: usize = 128;

pub struct Job {
    pub slot: Slot,
    /// The lengths of the prefixes that later prompts are expected to share. Each gets a snapshot.
    pub shared_prefixes: Vec<usize>,
    phase: Phase,
    output: Output,
}

enum Phase {
    /// The tokens that it was given are being processed.
    Prefill,
    /// It goes on from tokens that were generated.
    Decode,
    Finished,
    Failed(Error),
}

/// What a job is for.
pub enum Output {
    /// Nothing but the sequence's pages.
    Pages,
    /// The final hidden vector after the last token, which the sequence keeps.
    Hidden,
    /// The scores that [`Cache::start_scores`] asked for, which the sequence keeps.
    Scores,
    /// The logits after the last token.
    NextLogits(Vec<f32>),
    /// The logits after each token, row after row. Those from `position` on are still to come.
    AllLogits { position: usize, rows: Vec<f32> },
    /// New tokens.
    Tokens(Box<Generator>),
    /// The tokens that a stream would choose, along some that it is claimed to have chosen.
    Replay(Box<Replay>),
}

pub struct Generator {
    stream: Stream,
    acceptance: Acceptance,
    negative: Option<NegativePrompt>,
    /// The tokens that the current step has sampled, and those that a grammar then forced.
    sampled: Vec<u32>,
    /// The tokens that the job's owner has not taken yet.
    ready: VecDeque<Token>,
}

/// The second sequence of a guided stream.
#[derive(Clone, Copy)]
struct NegativePrompt {
    slot: Slot,
    scale: f32,
}

impl Job {
    pub fn new(slot: Slot, output: Output) -> Self {
        Self { slot, shared_prefixes: Vec::new(), phase: Phase::Prefill, output }
    }

    /// A job on tokens that were generated elsewhere, and that are likely to be taken back.
    pub fn decode(slot: Slot, output: Output) -> Self {
        Self { phase: Phase::Decode, ..Self::new(slot, output) }
    }

    pub fn generate(slot: Slot, mut stream: Stream, cache: &mut Cache) -> Self {
        let negative = stream.guidance.take().map(|guidance| NegativePrompt {
            slot: cache.open(cache[slot].partition(), &guidance.negative_prompt),
            scale: guidance.scale,
        });
        let phase = if stream.finish.is_some() { Phase::Finished } else { Phase::Prefill };
        let generator = Generator {
            stream,
            acceptance: Acceptance::default(),
            negative,
            sampled: Vec::with_capacity(MAX_DRAFTS + 1),
            ready: VecDeque::with_capacity(MAX_DRAFTS + 1),
        };
        Self { phase, ..Self::new(slot, Output::Tokens(Box::new(generator))) }
    }

    /// A job that checks the `claimed` continuation of the prompt in `slot`.
    pub fn replay(slot: Slot, stream: Stream, claimed: Vec<u32>, cache: &mut Cache) -> Self {
        let phase = if stream.finish.is_some() { Phase::Finished } else { Phase::Prefill };
        let replay = Replay::new(slot, stream, claimed, cache);
        Self { phase, ..Self::new(slot, Output::Replay(Box::new(replay))) }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.phase, Phase::Finished | Phase::Failed(_))
    }

    pub fn output(&self) -> &Output {
        &self.output
    }

    /// Its stream, if it generates tokens.
    pub fn stream(&self) -> Option<&Stream> {
        match &self.output {
            Output::Tokens(generator) => Some(&generator.stream),
            Output::Replay(replay) => Some(&replay.stream),
            _ => None,
        }
    }

    pub fn has_token(&self) -> bool {
        self.generator().is_some_and(|generator| !generator.ready.is_empty())
    }

    pub fn take_token(&mut self) -> Option<Token> {
        match &mut self.output {
            Output::Tokens(generator) => generator.ready.pop_front(),
            Output::Replay(replay) => replay.ready.pop_front(),
            _ => None,
        }
    }

    /// The error that ended it. It is given once.
    pub fn take_failure(&mut self) -> Option<Error> {
        match std::mem::replace(&mut self.phase, Phase::Finished) {
            Phase::Failed(error) => return Some(error),
            other => self.phase = other,
        }
        None
    }

    pub fn fail(&mut self, error: Error) {
        self.phase = Phase::Failed(error);
    }

    /// The logits that it has collected.
    pub fn into_logits(self) -> Vec<f32> {
        match self.output {
            Output::NextLogits(rows) | Output::AllLogits { rows, .. } => rows,
            _ => Vec::new(),
        }
    }

    pub fn need(&self) -> Need {
        match self.output {
            Output::Replay(ref replay) => replay.need(),
            Output::Pages => Need::Pages,
            Output::Scores => Need::Scores,
            Output::AllLogits { position, .. } => Need::HiddenFrom(position),
            Output::Hidden | Output::NextLogits(_) | Output::Tokens(_) => Need::LastHidden,
        }
    }

    /// The sequences that it works on in the next step, each with what it must compute.
    pub(super) fn sequences(&self) -> impl Iterator<Item = (Slot, Need)> + use<> {
        let own = (self.slot, self.need());
        let (first, second) = match &self.output {
            Output::Replay(replay) => (replay.unfinished_guide().unwrap_or(own), None),
            _ => (own, self.negative_slot().map(|slot| (slot, own.1))),
        };
        [first].into_iter().chain(second)
    }

    /// Its state, if it is a replay.
    pub(super) fn as_replay(&mut self) -> Option<&mut Replay> {
        match &mut self.output {
            Output::Replay(replay) => Some(replay),
            _ => None,
        }
    }

    /// Whether its `pending` tokens count as decoding, which goes first in a step and is not published.
    pub(super) fn is_decode(&self, pending: usize) -> bool {
        match (&self.output, &self.phase) {
            // After a preemption, or tokens that a grammar forced, a stream has a prompt's worth to do.
            (Output::Tokens(_), Phase::Decode) => pending == 1,
            // A caller who samples for itself asks for logits after each token.
            (Output::NextLogits(_), Phase::Prefill) => pending == 1,
            (_, phase) => matches!(phase, Phase::Decode),
        }
    }

    fn generator_mut(&mut self) -> Option<&mut Generator> {
        match &mut self.output {
            Output::Tokens(generator) => Some(generator),
            _ => None,
        }
    }

    fn generator(&self) -> Option<&Generator> {
        match &self.output {
            Output::Tokens(generator) => Some(generator),
            _ => None,
        }
    }

    pub(super) fn negative_slot(&self) -> Option<Slot> {
        match &self.output {
            Output::Replay(replay) => replay.guide_slot(),
            _ => Some(self.generator()?.negative?.slot),
        }
    }

    /// Asks for up to `room` drafts, if it is a stream that can use any. A guided one cannot.
    pub(super) fn draft_request<'a>(
        &'a mut self,
        cache: &'a Cache,
        room: usize,
    ) -> Option<DraftRequest<'a>> {
        let slot = self.slot;
        let Generator { stream, acceptance, negative: None, .. } = self.generator_mut()? else {
            return None;
        };
        let most = room.min(stream.remaining - 1);
        Some(DraftRequest { slot, cache, sampler: &stream.sampler, acceptance, most })
    }

    /// The tokens that the current step has given it.
    pub(super) fn sampled(&self) -> &[u32] {
        self.generator().map_or(&[], |generator| &generator.sampled)
    }

    /// How many of its `sequence`'s drafts the current step has confirmed. The last sampled token never counts,
    /// so it is always left to be processed.
    pub(super) fn accepted(&self, sequence: &Sequence) -> usize {
        let sampled = self.sampled();
        common_prefix(sequence.drafts(), &sampled[..sampled.len().saturating_sub(1)])
    }

    /// How a device samples after `position`, if that needs no logits on the host.
    pub(super) fn draw(&self, position: usize) -> Option<Draw> {
        self.generator().filter(|generator| generator.negative.is_none())?.stream.draw(position + 1)
    }

    /// Whether it generates tokens.
    pub(super) fn is_stream(&self) -> bool {
        self.generator().is_some()
    }

    /// Whether it reads logits even if a device samples.
    pub(super) fn reports_logprobs(&self) -> bool {
        self.stream().is_some_and(Stream::reports_logprobs)
    }

    /// Whether it has a use for the logits after `position`. Those after a rejected draft have none.
    pub(super) fn awaits(&self, position: usize, sequence: &Sequence) -> bool {
        let is_next = |Generator { sampled, .. }: &Generator| {
            sequence.drafts().starts_with(sampled)
                && position + 1 == sequence.confirmed_len() + sampled.len()
        };
        let is_open = |stream: &Stream| !self.is_done() && stream.finish.is_none();
        self.stream().is_none_or(is_open) && self.generator().is_none_or(is_next)
    }

    /// Takes the logits after `position`: samples from them, or keeps them. Only a replay uses the `device`, to draw as its
    /// stream would have.
    pub(super) fn consume(
        &mut self,
        logits: &[f32],
        position: usize,
        sequence: &Sequence,
        device: Option<&mut dyn Pipeline>,
        scratch: &mut Scratch,
    ) {
        match &mut self.output {
            Output::Tokens(generator) => {
                match generator.negative {
                    Some(negative) => scratch.guide(logits, negative.scale),
                    None => scratch.load(logits),
                }
                let history = &sequence.tokens()[..=position];
                let token = generator.stream.choose(None, history, scratch);
                let reported = generator.stream.reported(logits, scratch);
                self.push(token, reported, sequence);
            }
            Output::Replay(replay) => {
                let history = &sequence.tokens()[..=position];
                if let Err(error) = replay.consume(logits, history, device, scratch) {
                    self.fail(error);
                }
            }
            Output::NextLogits(rows) => rows.extend_from_slice(logits),
            Output::AllLogits { position: next, rows } => {
                rows.extend_from_slice(logits);
                *next = position + 1;
            }
            Output::Pages | Output::Hidden | Output::Scores => {}
        }
    }

    /// Takes the token that a device has drawn after `position`, if it could draw any. The `logits` are there only if it reports them.
    pub(super) fn take_drawn(
        &mut self,
        token: Option<u32>,
        logits: &[f32],
        position: usize,
        sequence: &Sequence,
        scratch: &mut Scratch,
    ) {
        let Some(Generator { stream, .. }) = self.generator() else { return };
        let history = &sequence.tokens()[..=position];
        let token = stream.note_draw(logits, history, scratch).and(token.ok_or(Error::NoToken));
        self.push(token, stream.reported(logits, scratch), sequence);
    }

    /// Takes the token that was chosen from `logits`, or the reason that there is none.
    fn push(&mut self, token: Result<u32>, logits: &[f32], sequence: &Sequence) {
        let Some(generator) = self.generator_mut() else { return };
        if let Err(error) = token.and_then(|token| generator.push(token, logits, sequence.drafts()))
        {
            self.fail(error);
        }
    }

    /// Ends a step that has been committed to its `sequence`, and enters the next phase if that is due.
    pub(super) fn end_step(&mut self, sequence: &Sequence) {
        let has_sampled = !self.sampled().is_empty();
        let is_finished = match &mut self.output {
            Output::Tokens(generator) => {
                generator.sampled.clear();
                generator.stream.finish.is_some()
            }
            Output::Replay(replay) => replay.stream.finish.is_some(),
            Output::NextLogits(rows) => !rows.is_empty(),
            _ => self.need().is_met(sequence),
        };
        match self.phase {
            Phase::Failed(_) | Phase::Finished => {}
            _ if is_finished => self.phase = Phase::Finished,
            _ if has_sampled => self.phase = Phase::Decode,
            _ => {}
        }
    }
}

impl Generator {
    fn push(&mut self, token: u32, logits: &[f32], drafts: &[u32]) -> Result<()> {
        self.acceptance.observe(token);
        let drafted = if self.sampled.is_empty() { drafts.len() as u8 } else { 0 };
        let pushed = self.stream.push(token, logits)?;
        self.sampled.push(token);
        let is_accepted = drafts.starts_with(&self.sampled);
        self.ready.push_back(pushed.with_drafts(DraftCounts { drafted, is_accepted }));
        // After an accepted draft, the step has the next logits already.
        if is_accepted {
            return Ok(());
        }
        for _ in 0..MAX_FORCED {
            let Some(token) = self.stream.forced() else { break };
            self.ready.push_back(self.stream.push(token, &[])?);
            self.sampled.push(token);
        }
        Ok(())
    }
}
