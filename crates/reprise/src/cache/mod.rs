//! What has been computed, and for whom. This module sees token ids and page ids, never a tensor.

mod geometry;
mod pages;
mod prefix;
mod room;
mod sequences;
pub mod snapshot;

use std::ops::{Index, IndexMut};

use reprise_backend::PAGE_TOKENS;

pub use self::geometry::Geometry;
use self::pages::{NO_PAGE, PageTable};
use self::prefix::PrefixIndex;
pub use self::prefix::common_prefix;
use self::sequences::SequenceTable;
pub use self::sequences::{Sequence, Slot};
use self::snapshot::Reason;

/// What a sequence is processed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// K and V of all its tokens.
    State,
    /// The logits after its last token.
    Logits,
    /// Its state, and the scores of its tokens from this position on, which is not 0.
    Scores(usize),
}

impl Need {
    /// The first position that must still run through the model for its output.
    pub fn first_output(self, sequence: &Sequence) -> Option<usize> {
        match self {
            Need::State => None,
            Need::Logits => sequence.last_hidden().is_none().then(|| sequence.tokens.len() - 1),
            Need::Scores(from) => sequence.first_unscored(from).map(|position| position - 1),
        }
    }

    /// Tokens that must still be processed, after [`Cache::reuse`].
    pub fn pending(self, sequence: &Sequence) -> usize {
        match (self, sequence.last_hidden()) {
            (Need::Logits, Some(_)) => 0,
            _ => sequence.tokens.len() - sequence.processed,
        }
    }
}

pub struct Cache {
    table: PageTable,
    sequences: SequenceTable,
    index: PrefixIndex,
    /// Plants an off-by-one in [`Cache::reuse`], to show that the simulation catches it.
    #[cfg(test)]
    pub overreaches: bool,
}

impl Cache {
    /// A pool of `pages`, for sequences of up to `longest` tokens.
    pub fn new(pages: usize, geometry: Geometry, longest: usize) -> Self {
        Self {
            table: PageTable::new(pages, geometry),
            sequences: SequenceTable::new(longest),
            index: PrefixIndex::new(),
            #[cfg(test)]
            overreaches: false,
        }
    }

    /// Pages in use, and in all.
    pub fn pages(&self) -> (usize, usize) {
        (self.table.used(), self.table.capacity())
    }

    pub fn geometry(&self) -> &Geometry {
        &self.table.geometry
    }

    pub fn open(&mut self, scope: u64, tokens: &[u32]) -> Slot {
        let slot = self.sequences.open(&self.table.geometry);
        self[slot].scope = scope;
        self[slot].tokens.extend_from_slice(tokens);
        slot
    }

    pub fn fork(&mut self, slot: Slot) -> Slot {
        self.publish(slot);
        self.sequences.fork(slot, &mut self.table)
    }

    /// Ends a sequence. Its work stays cached.
    pub fn close(&mut self, slot: Slot) {
        self.publish(slot);
        self.sequences.close(slot, &mut self.table);
    }

    /// Offers a sequence's processed tokens to all others.
    pub fn publish(&mut self, slot: Slot) {
        self.publish_for(slot, Some(Reason::Landmark));
    }

    /// The same. A model that needs snapshots gets one only for a reason.
    pub fn publish_for(&mut self, slot: Slot, reason: Option<Reason>) {
        let (sequence, geometry) = (&mut self.sequences[slot], &self.table.geometry);
        let can_take = geometry.needs_snapshots()
            && sequence.processed > 0
            && sequence.can_resume(sequence.processed, geometry);
        self.index.insert(sequence, reason.filter(|_| can_take), &mut self.table);
    }

    /// Keeps a sequence's first `len` tokens. The work on the rest stays cached.
    pub fn rewind(&mut self, slot: Slot, len: usize) {
        if len < self[slot].tokens.len() {
            self.publish(slot);
            self.discard(slot, len);
        }
    }

    /// Keeps a sequence's first `len` tokens, and forgets the rest.
    pub fn discard(&mut self, slot: Slot, len: usize) {
        self.sequences[slot].truncate(len, &mut self.table);
    }

    /// Takes a sequence's pages away. It gets back those that are still cached when it runs again.
    pub fn preempt(&mut self, slot: Slot) {
        self.publish(slot);
        self.unprocess(slot, 0);
    }

    pub fn resident(&self) -> impl Iterator<Item = Slot> {
        self.sequences.resident()
    }

    /// Moves a sequence's processed length to the longest prefix that is computed and that serves `need`.
    /// Returns how long that would be with a snapshot at every length.
    pub fn reuse(&mut self, slot: Slot, need: Need) -> usize {
        let (sequence, geometry) = (&mut self.sequences[slot], &self.table.geometry);
        let (mut cached, mut hidden, mut scores) = (0, None, Vec::new());
        for (node, matched) in self.index.path(sequence.scope, &sequence.tokens) {
            if matches!(need, Need::Scores(_)) {
                scores.extend((cached..).zip(node.scores.iter().take(matched).copied()));
            }
            cached += matched;
            hidden = node.hidden(matched);
        }
        // Logits without the state to go on from would only put the work off.
        let has_state = || {
            let snapshot = || self.index.best_snapshot(sequence.scope, &sequence.tokens, geometry);
            !geometry.needs_snapshots() || snapshot().is_some_and(|found| found.0 == cached)
        };
        if let Some(hidden) = hidden.filter(|_| cached == sequence.tokens.len() && has_state()) {
            sequence.keep_hidden(cached, hidden);
        }
        for (position, score) in scores.into_iter().filter_map(|(at, score)| Some((at, score?))) {
            sequence.keep_score(position, score);
        }

        #[cfg(test)]
        if self.overreaches && cached % PAGE_TOKENS > 0 && cached < sequence.tokens.len() {
            cached += 1;
        }
        let known = cached.max(sequence.processed);
        let reusable = need.first_output(sequence).map_or(known, |output| known.min(output));
        if reusable < sequence.processed {
            self.publish(slot);
            self.unprocess(slot, reusable);
        }
        let Sequence { scope, ref tokens, processed, .. } = self[slot];
        if reusable > processed && !self.geometry().needs_snapshots() {
            self.take_pages(slot, reusable);
        } else if reusable > processed
            && let Some((len, snapshot)) =
                self.index.best_snapshot(scope, &tokens[..reusable], self.geometry())
            && len > processed
        {
            self.take_pages(slot, len);
            self.index.use_snapshot(snapshot).restore(&mut self.sequences[slot], &mut self.table);
        }
        reusable
    }

    /// Replaces a sequence's state with the cached pages of its first `len` tokens. Where snapshots are
    /// needed, it cannot run until it is completed.
    pub fn take_pages(&mut self, slot: Slot, len: usize) {
        let sequence = &mut self.sequences[slot];
        sequence.unprocess(0, &mut self.table);
        // The whole sequence picks the path, so that the last page is the one that matched best.
        for (node, _) in
            self.index.path(sequence.scope, &sequence.tokens).take(len.div_ceil(PAGE_TOKENS))
        {
            let mut pages = node.pages.iter().map(|&page| self.table.share(page));
            sequence.pages.iter_mut().for_each(|list| list.push(pages.next().unwrap_or(NO_PAGE)));
        }
        sequence.processed = len;
    }

    /// Drops one cached page, held by a sequence or not. Says whether there was one.
    pub fn evict_any(&mut self) -> bool {
        self.index.evict(&mut self.table, |_, _| true)
    }

    /// Keeps the state of a sequence's first `len` tokens at most, and no page beyond it.
    pub fn unprocess(&mut self, slot: Slot, len: usize) {
        self.sequences[slot].unprocess(len, &mut self.table);
    }

    /// Forgets a sequence's launched positions, and frees the pages that only they had.
    pub fn roll_back(&mut self, slot: Slot) {
        self.unprocess(slot, usize::MAX);
    }

    /// Checks that every page is free or counted once for each of its holders.
    #[cfg(test)]
    pub fn assert_conserved(&self) {
        let mut holders = vec![0; self.table.capacity()];
        let mut held: Vec<_> = self.index.pages().collect();
        for slot in self.resident() {
            for list in &self[slot].pages {
                assert_eq!(
                    list.len(),
                    (self[slot].processed + self[slot].launched).div_ceil(PAGE_TOKENS)
                );
                held.extend(list.iter().filter(|&&page| page != NO_PAGE));
            }
            held.extend(&self[slot].state);
        }
        held.iter().for_each(|&page| holders[page as usize] += 1);
        assert!((0..).zip(&holders).all(|(page, &count)| self.table.holders(page) == count));
        assert_eq!(holders.iter().filter(|&&count| count > 0).count(), self.table.used());
    }
}

impl Index<Slot> for Cache {
    type Output = Sequence;

    fn index(&self, slot: Slot) -> &Sequence {
        &self.sequences[slot]
    }
}

impl IndexMut<Slot> for Cache {
    fn index_mut(&mut self, slot: Slot) -> &mut Sequence {
        &mut self.sequences[slot]
    }
}
