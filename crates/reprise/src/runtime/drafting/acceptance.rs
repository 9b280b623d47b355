//! One stream's record of how often the drafts that it looks up are accepted.

use arrayvec::ArrayVec;

use super::MAX_DRAFTS;

/// Matches of this many tokens and more are trusted alike.
pub const LONGEST_MATCH: usize = 6;
/// The chance of being accepted from which a draft is worth its row.
pub const WORTHWHILE: f32 = 0.4;
/// What is expected before anything is known, for each [`Draft::match_len`].
const FIRST_RATES: [f32; LONGEST_MATCH] = [0.15, 0.3, 0.45, 0.55, 0.6, 0.75];
/// A rate moves by this share of the way towards each new result.
const LEARNING_RATE: f32 = 0.125;

#[derive(Clone, Copy)]
pub struct Draft {
    pub token: u32,
    /// The earlier tokens that matched, from 1 to [`LONGEST_MATCH`].
    pub match_len: usize,
}

pub struct Acceptance {
    /// The recent share of right drafts, for each length of match.
    rates: [f32; LONGEST_MATCH],
    /// The drafts that the next tokens will show to be right or wrong, last first.
    awaited: ArrayVec<Draft, MAX_DRAFTS>,
}

impl Default for Acceptance {
    fn default() -> Self {
        Self { rates: FIRST_RATES, awaited: ArrayVec::new() }
    }
}

impl Acceptance {
    /// Notes the latest drafts. They need not be run, so it costs no rows to learn that drafts fail.
    pub fn expect(&mut self, drafts: impl DoubleEndedIterator<Item = Draft>) {
        self.awaited = drafts.rev().collect();
    }

    /// Notes the token that really came.
    pub fn observe(&mut self, token: u32) {
        let Some(draft) = self.awaited.pop() else { return };
        let rate = &mut self.rates[draft.match_len - 1];
        *rate += (f32::from(draft.token == token) - *rate) * LEARNING_RATE;
        if draft.token != token {
            self.awaited.clear();
        }
    }

    /// How many of a run of drafts, with these lengths of match, are likely enough to be reached and right.
    pub fn worthwhile(&self, match_lens: impl Iterator<Item = usize>) -> usize {
        let mut chance = 1.0;
        let is_likely = |&match_len: &usize| {
            chance *= self.rates[match_len - 1];
            chance >= WORTHWHILE
        };
        match_lens.take_while(is_likely).count()
    }
}
