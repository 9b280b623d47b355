//! Decides whose tokens go into a step. It sees token ids and page ids, never a tensor.

use std::ops::Range;

use reprise_backend::PageId;

use crate::cache::snapshot::{self, INTERVAL, LEAST_GAIN, Reason};
use crate::cache::{Cache, Need, Slot, common_prefix};

/// Prompt tokens in a step while a stream is running, so that the stream keeps moving.
const PREFILL_BESIDE_STREAMS: usize = 72;

/// A sequence that needs work. Claims are listed oldest first, with those of one job together.
#[derive(Clone, Debug)]
pub struct Claim {
    pub slot: Slot,
    pub need: Need,
    /// The job's place in the order of arrival.
    pub job: usize,
    /// All that is pending was generated: the last sampled token, and guesses.
    pub is_decoding: bool,
    /// So many of the sequence's last tokens are guesses.
    pub guesses: usize,
    /// The next length at which a snapshot is due. No chunk passes it.
    pub stop: Option<(usize, Reason)>,
    /// The positions that this step computes.
    pub chunk: Range<usize>,
}

impl Claim {
    pub fn new(slot: Slot, need: Need, job: usize) -> Self {
        Self { slot, need, job, is_decoding: false, guesses: 0, stop: None, chunk: 0..0 }
    }

    /// Why the sequence is worth a snapshot after its chunk, if it is.
    pub fn reason(&self, cache: &Cache) -> Option<Reason> {
        let sequence = &cache[self.slot];
        match self.stop {
            _ if self.is_decoding => (sequence.processed / INTERVAL
                > sequence.last_snapshot / INTERVAL)
                .then_some(Reason::Routine),
            _ if sequence.processed + 1 >= sequence.tokens.len() => Some(Reason::Landmark),
            stop => stop.filter(|stop| stop.0 == sequence.processed).map(|stop| stop.1),
        }
    }
}

/// Finds each prompt's next stop. It comes with the one where it parts from what is cached.
pub fn place_stops(claims: &mut [Claim], cache: &Cache, frame: &[u32]) {
    for index in 0..claims.len() {
        let (claim, sequence) = (&claims[index], &cache[claims[index].slot]);
        if claim.is_decoding {
            continue;
        }
        let (from, len) = (
            (sequence.processed + 1).max(sequence.last_snapshot + LEAST_GAIN),
            sequence.tokens.len(),
        );
        let younger = claims[index + 1..].iter().filter(|younger| !younger.is_decoding);
        let partings = younger.map(|younger| usable_prefix(claim, younger, cache));
        let landmarks = snapshot::boundaries(&sequence.tokens, frame).into_iter().chain(partings);
        let routine = (from.next_multiple_of(INTERVAL)..len).step_by(INTERVAL);
        let routine = routine.filter(|&at| snapshot::is_routine_kept(at, len)).take(1);
        let stops = landmarks
            .map(|at| (at, Reason::Landmark))
            .chain(routine.map(|at| (at, Reason::Routine)));
        claims[index].stop =
            stops.chain(claim.stop).filter(|stop| stop.0 >= from && stop.0 + 1 < len).min();
    }
}

/// Gives each claim its chunk, of `budget` tokens in all, and reserves their pages.
/// [`Cache::reuse`] has been called for each. `copy` duplicates a page.
pub fn schedule(
    claims: &mut [Claim],
    cache: &mut Cache,
    budget: usize,
    mut copy: impl FnMut(PageId, PageId),
) {
    share_out(claims, cache, budget);
    hold_back(claims, cache, budget);
    for index in 0..claims.len() {
        let Claim { slot, ref chunk, .. } = claims[index];
        let count = chunk.len();
        while count > 0 && !cache.reserve(slot, count, &mut copy) {
            if let Some(victim) = victim(claims, index, cache) {
                cache.preempt(victim);
                claims
                    .iter_mut()
                    .filter(|claim| claim.slot == victim)
                    .for_each(|claim| claim.chunk = 0..0);
            } else if index > 0 && claims[..index].iter().any(|older| !older.chunk.is_empty()) {
                // Older jobs hold the pages. Nothing younger may overtake this one.
                return claims[index..].iter_mut().for_each(|claim| claim.chunk = 0..0);
            } else if !make_way(slot, cache) {
                unreachable!("the pool holds one whole context");
            }
        }
    }
}

/// Streams go first. Prompts follow in order of arrival, but short ones may take half of their share.
fn share_out(claims: &mut [Claim], cache: &Cache, budget: usize) {
    let pending = |claim: &Claim| claim.need.pending(&cache[claim.slot]);
    let grant = |claim: &mut Claim, budget: &mut usize| {
        let start = cache[claim.slot].processed;
        let count =
            pending(claim).min(*budget).min(claim.stop.map_or(usize::MAX, |stop| stop.0 - start));
        claim.chunk = start..start + count;
        *budget -= count;
    };
    let has_prompts = claims.iter().any(|claim| !claim.is_decoding && pending(claim) > 0);
    let for_streams = if has_prompts { budget.div_ceil(2) } else { budget };
    let mut left = for_streams;
    claims.iter_mut().filter(|claim| claim.is_decoding).for_each(|claim| grant(claim, &mut left));

    let mut for_prompts = budget - (for_streams - left);
    let is_stream = |claim: &Claim| claim.is_decoding || pending(claim) == 0;
    if claims.iter().any(is_stream) {
        for_prompts = for_prompts.min(PREFILL_BESIDE_STREAMS);
    }
    let mut left = for_prompts / 2;
    for is_short_pass in [true, false] {
        for index in 0..claims.len() {
            let claim = &claims[index];
            let may_go = left > 0 && (!is_short_pass || pending(claim) <= left);
            if may_go
                && !claim.is_decoding
                && claim.chunk.is_empty()
                && !has_twin(claims, index, cache)
            {
                grant(&mut claims[index], &mut left);
            }
        }
        left += for_prompts.div_ceil(2);
    }
}

/// A prompt that cannot be finished beside older work would be preempted, so it waits, and so do younger ones.
fn hold_back(claims: &mut [Claim], cache: &Cache, budget: usize) {
    let mut wanted = 0;
    for (index, claim) in claims.iter_mut().filter(|claim| !claim.chunk.is_empty()).enumerate() {
        if !claim.is_decoding {
            wanted += cache.outstanding(claim.slot, budget);
            if index > 0 && wanted > cache.obtainable() {
                claim.chunk = 0..0;
            }
        }
    }
}

/// Whether an older prompt has yet to compute this one's next tokens, which it can then reuse.
fn has_twin(claims: &[Claim], index: usize, cache: &Cache) -> bool {
    let least = if cache.geometry().needs_snapshots() { LEAST_GAIN } else { 1 };
    claims[..index].iter().any(|older| {
        let other = &cache[older.slot];
        !older.is_decoding && older.need.pending(other) > 0 && {
            let usable = usable_prefix(older, &claims[index], cache);
            other.processed < usable && usable >= cache[claims[index].slot].processed + least
        }
    })
}

/// The tokens of an older prompt's work that a younger one can take.
fn usable_prefix(older: &Claim, younger: &Claim, cache: &Cache) -> usize {
    let [theirs, own] = [older, younger].map(|claim| &cache[claim.slot].tokens);
    let is_shared = cache[older.slot].scope == cache[younger.slot].scope;
    let common = if is_shared { common_prefix(theirs, own) } else { 0 };
    // The last common row runs again if its output is needed and is not the older one's last.
    let is_rerun = match younger.need {
        Need::State => false,
        Need::Logits => common == own.len() && common < theirs.len(),
        Need::Scores(_) => common < own.len(),
    };
    common.saturating_sub(usize::from(is_rerun))
}

/// The sequence that loses its pages to claim `index`: an idle one, or else the youngest job's.
fn victim(claims: &[Claim], index: usize, cache: &Cache) -> Option<Slot> {
    let place =
        |slot: Slot| claims.iter().position(|claim| claim.slot == slot).unwrap_or(usize::MAX);
    cache.resident().filter(|&slot| place(slot) > index).max_by_key(|&slot| place(slot))
}

/// Nothing older runs in this step, so whatever else holds a page gives it up, and the step makes progress.
fn make_way(slot: Slot, cache: &mut Cache) -> bool {
    let other = cache.resident().find(|&other| other != slot);
    other.map(|other| cache.preempt(other)).is_some() || cache.evict_any()
}
