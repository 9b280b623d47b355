//! Guesses at a stream's next tokens. They decide what a step computes, never what is sampled.

use arrayvec::ArrayVec;

use super::runner::Runner;
use crate::cache::snapshot::Reason;
use crate::cache::{Slot, common_prefix};
use crate::sampling::Scratch;
use crate::{Result, Sampler};

pub const MAX_GUESSES: usize = reprise_backend::GUESS_ROWS;
/// Matches of this many tokens and more are trusted alike.
const LONGEST_MATCH: usize = 6;
/// How far back a match is looked for.
const SEARCHED: usize = 1 << 15;
/// The chance of being used from which a guess is worth its row.
const WORTHWHILE: f32 = 0.4;
/// A draft model that keeps missing is asked again after this many steps.
const DRAFT_RETRY: usize = 24;

pub type Guesses = ArrayVec<u32, MAX_GUESSES>;

/// One stream's record of how well guesses do.
pub struct Guesser {
    /// The recent share of right guesses, by the length of the match behind them. A draft's are at 0.
    hit_rates: [f32; LONGEST_MATCH + 1],
    /// The latest guesses, last first, with their kinds. They are judged even if the step left them out,
    /// so learning that guesses fail costs nothing.
    open: ArrayVec<(u32, usize), MAX_GUESSES>,
    /// The stream's sequence in the draft model's cache.
    pub draft_slot: Option<Slot>,
    steps_undrafted: usize,
}

impl Default for Guesser {
    fn default() -> Self {
        let hit_rates = [0.7, 0.15, 0.3, 0.45, 0.55, 0.6, 0.75];
        Self { hit_rates, open: ArrayVec::new(), draft_slot: None, steps_undrafted: 0 }
    }
}

impl Guesser {
    /// Notes the token that really came.
    pub fn observe(&mut self, token: u32) {
        if let Some((guess, kind)) = self.open.pop() {
            self.hit_rates[kind] += (f32::from(guess == token) - self.hit_rates[kind]) / 8.0;
            if guess != token {
                self.open.clear();
            }
        }
    }

    /// Up to `most` tokens that followed the latest, longest earlier occurrence of the end of `tokens`.
    pub fn guess_from_context(&mut self, tokens: &[u32], most: usize) -> Guesses {
        self.open.clear();
        let Some((next, matched)) = continuation(tokens) else { return Guesses::new() };
        let kinds = (matched..).map(|matched| matched.min(LONGEST_MATCH));
        // A continuation that reaches the end is a loop, and goes round again.
        self.open.extend(tokens[next..].iter().copied().cycle().zip(kinds).take(MAX_GUESSES));
        let count = self.worthwhile(self.open.iter().map(|guess| guess.1)).min(most);
        let guesses = self.open[..count].iter().map(|guess| guess.0).collect();
        self.open.reverse();
        guesses
    }

    /// Up to `most` tokens that the draft model samples with the stream's own random numbers.
    /// A draft that is behind catches up by one step, and guesses nothing.
    pub fn guess_from_draft(
        &mut self,
        draft: &mut Runner,
        (scope, tokens): (u64, &[u32]),
        most: usize,
        (sampler, vocab_size): (&Sampler, usize),
        scratch: &mut Scratch,
    ) -> Result<Guesses> {
        self.open.clear();
        self.steps_undrafted += 1;
        let least = usize::from(self.steps_undrafted > DRAFT_RETRY);
        let room = draft.limits.context.saturating_sub(tokens.len());
        let count = self.worthwhile([0; MAX_GUESSES].into_iter()).max(least).min(most).min(room);
        let mut guesses = Guesses::new();
        if count == 0 {
            return Ok(guesses);
        }
        let slot = *self.draft_slot.get_or_insert_with(|| draft.cache.open(scope, &[]));
        let kept = common_prefix(&draft.cache[slot].tokens, tokens);
        // One model may pad its vocabulary further than the other.
        let shared_vocab = vocab_size.min(draft.model.info().vocab_size);
        if tokens[kept..].iter().any(|&token| token as usize >= shared_vocab) {
            return Ok(guesses);
        }
        draft.cache.discard(slot, kept);
        draft.cache[slot].tokens.extend_from_slice(&tokens[kept..]);

        let mut sampler = sampler.clone();
        while guesses.len() < count {
            let Some(logits) = draft.try_logits(slot)? else { break };
            scratch.load_padded(&logits[..shared_vocab], vocab_size);
            let Ok(token) = sampler.sample_loaded(None, &draft.cache[slot].tokens, scratch) else {
                break;
            };
            if token as usize >= shared_vocab {
                break;
            }
            if guesses.is_empty() && draft.cache.geometry().needs_snapshots() {
                // After a wrong guess, the draft resumes from here.
                draft.cache.publish_for(slot, Some(Reason::Routine));
            }
            draft.cache[slot].tokens.push(token);
            guesses.push(token);
            self.steps_undrafted = 0;
        }
        self.open.extend(guesses.iter().rev().map(|&guess| (guess, 0)));
        Ok(guesses)
    }

    /// How many of a run of guesses are likely enough to be reached and right.
    fn worthwhile(&self, kinds: impl Iterator<Item = usize>) -> usize {
        let mut chance = 1.0;
        let is_likely = |&kind: &usize| {
            chance *= self.hit_rates[kind];
            chance >= WORTHWHILE
        };
        kinds.take_while(is_likely).count()
    }
}

/// Where the best earlier match with the end of `tokens` goes on, and its length.
fn continuation(tokens: &[u32]) -> Option<(usize, usize)> {
    let mut best = None;
    for next in (tokens.len().saturating_sub(SEARCHED).max(1)..tokens.len()).rev() {
        if tokens[next - 1] == tokens[tokens.len() - 1] {
            let pairs = tokens[..next].iter().rev().zip(tokens.iter().rev());
            let matched = pairs.take(2 * LONGEST_MATCH).take_while(|(a, b)| a == b).count();
            if best.is_none_or(|(_, longest)| matched > longest) {
                best = Some((next, matched));
            }
        }
    }
    best
}
