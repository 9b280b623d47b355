//! Why a prompt's tokens have to be computed. Only its own scope is looked at, so no client learns of another's.

use std::ops::Deref;

use arrayvec::ArrayVec;
use reprise_backend::PAGE_TOKENS;

use super::{Cache, Need, Sequence, Slot, page_key};

/// Consecutive tokens of a prompt that were computed for one reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Miss {
    /// That reason.
    pub cause: MissCause,
    /// The position of the first of them.
    pub start: usize,
    /// How many they are.
    pub tokens: usize,
}

/// Why tokens were not reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MissCause {
    /// Nothing that is cached goes on from the tokens before them.
    New,
    /// A cached prompt goes on with other tokens.
    Differs,
    /// They were cached once.
    Evicted,
    /// They are cached, but windows and recurrent layers can only resume from a snapshot.
    Snapshot,
    /// They are cached for another adapter, or for none.
    Adapter,
    /// They are cached, but the logits after them were not kept.
    Logits,
    /// The request asked for no cache.
    Disabled,
}

/// A prompt's misses in order, end to end. Only an engine reports them, so they do not count when events are compared.
#[derive(Clone, Debug, Default)]
pub struct Misses(Vec<Miss>);

impl PartialEq for Misses {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Deref for Misses {
    type Target = [Miss];

    fn deref(&self) -> &[Miss] {
        &self.0
    }
}

/// There is one at most for each stage of [`Cache::explain`].
pub type Noted = ArrayVec<Miss, 5>;

impl Cache {
    /// Notes why a sequence has to compute the tokens that [`Cache::reuse`] has left it.
    pub fn explain(&mut self, slot: Slot, need: Need) {
        let found = self.seek(slot);
        let sequence = &self[slot];
        let (partition, len) = (sequence.partition, sequence.tokens.len());
        let unusable = match self.geometry().needs_snapshots() && need != Need::Scores {
            true => MissCause::Snapshot,
            false => MissCause::Logits,
        };
        let evicted = self.evicted_len(sequence, found.len / PAGE_TOKENS);
        let adapted = self.tree.longest_with_other_adapter(partition, &sequence.keys);
        let differs = self.tree.goes_on(found) && evicted.max(adapted) <= found.len;
        let ends = [
            (MissCause::Disabled, if partition.is_transient { len } else { 0 }),
            (unusable, found.len),
            (MissCause::Evicted, evicted),
            (MissCause::Adapter, adapted),
            (if differs { MissCause::Differs } else { MissCause::New }, len),
        ];
        let (mut misses, mut start) = (Noted::new(), sequence.processed);
        for (cause, end) in ends {
            if end > start {
                misses.push(Miss { cause, start, tokens: end - start });
                start = end;
            }
        }
        self.sequences[slot].misses = misses;
    }

    /// The misses of a prompt that has been processed. They add up to the tokens that it did not reuse.
    pub fn misses(&self, slot: Slot) -> Misses {
        let sequence = &self[slot];
        let mut unexplained = sequence.tokens.len().min(sequence.computed as usize);
        let mut misses = sequence.misses.to_vec();
        // Another prompt may have computed some of them meanwhile.
        misses.retain_mut(|miss| {
            miss.tokens = miss.tokens.min(unexplained);
            unexplained -= miss.tokens;
            miss.tokens > 0
        });
        // Or it was preempted, and lost what it had reused.
        if let Some(first) = misses.first().filter(|_| unexplained > 0) {
            let start = first.start.saturating_sub(unexplained);
            misses.insert(0, Miss { cause: MissCause::Evicted, start, tokens: unexplained });
        }
        Misses(misses)
    }

    /// The longest prefix that the tree remembers having dropped, beyond so many cached `pages`.
    fn evicted_len(&self, sequence: &Sequence, pages: usize) -> usize {
        let len = sequence.tokens.len();
        let key_of = |previous: u128, start: usize, end: usize| {
            page_key(previous ^ sequence.salt(start..end), &sequence.tokens[start..end])
        };
        let mut key = self.tree.key_after(&sequence.cursor, pages);
        let (mut start, mut key_at_start, mut longest) = (pages * PAGE_TOKENS, key, 0);
        // The record has gaps, so the search goes on to the end.
        for end in (start + PAGE_TOKENS..=len).step_by(PAGE_TOKENS) {
            key = key_of(key, end - PAGE_TOKENS, end);
            if self.tree.was_evicted(key) {
                (start, key_at_start, longest) = (end, key, end);
            }
        }
        let mut within_page = start + 1..=len.min(start + PAGE_TOKENS - 1);
        within_page
            .rfind(|&end| self.tree.was_evicted(key_of(key_at_start, start, end)))
            .unwrap_or(longest)
    }
}
