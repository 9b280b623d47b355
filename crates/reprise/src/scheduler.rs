//! Decides whose tokens go into a step. It sees token ids and page ids, never a tensor.

use std::ops::Range;

use reprise_backend::PageId;

use crate::cache::{Cache, Need, Slot};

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
    /// The positions that this step computes.
    pub chunk: Range<usize>,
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
        let (start, count) = (cache[claim.slot].processed, pending(claim).min(*budget));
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

/// Whether an older prompt has yet to compute this one's next token, which it can then reuse.
fn has_twin(claims: &[Claim], index: usize, cache: &Cache) -> bool {
    let own = &cache[claims[index].slot];
    let Some(prefix) = own.tokens.get(..=own.processed) else { return false };
    claims[..index].iter().any(|older| {
        let other = &cache[older.slot];
        let is_running = !older.is_decoding && older.need.pending(other) > 0;
        // A prompt that is scored stays a token behind: its next score comes from its last reused row.
        is_running && other.processed <= own.processed + 1 && other.tokens.starts_with(prefix)
    })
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
