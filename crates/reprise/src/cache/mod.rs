//! What has been computed, and for whom. This module sees token ids and page ids, never a tensor.

mod pages;
mod prefix;
mod sequences;

use std::ops::{Index, IndexMut};

use reprise_backend::{PAGE_TOKENS, PageId};

use self::pages::PageTable;
use self::prefix::PrefixIndex;
pub use self::prefix::common_prefix;
use self::sequences::SequenceTable;
pub use self::sequences::{Sequence, Slot};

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
    pub fn new(pages: usize, groups: usize, longest: usize) -> Self {
        Self {
            table: PageTable::new(pages),
            sequences: SequenceTable::new(groups, longest),
            index: PrefixIndex::new(),
            #[cfg(test)]
            overreaches: false,
        }
    }

    /// Pages in use, and in all.
    pub fn pages(&self) -> (usize, usize) {
        (self.table.used(), self.table.capacity())
    }

    /// The pages that a sequence of `len` tokens holds.
    pub fn pages_for(&self, len: usize) -> usize {
        self.sequences.groups * len.div_ceil(PAGE_TOKENS)
    }

    pub fn open(&mut self, tokens: &[u32]) -> Slot {
        let slot = self.sequences.open();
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
        self.index.insert(&mut self.sequences[slot], &mut self.table);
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
    pub fn reuse(&mut self, slot: Slot, need: Need) {
        let sequence = &mut self.sequences[slot];
        let (mut cached, mut hidden, mut scores) = (0, None, Vec::new());
        for (node, matched) in self.index.path(&sequence.tokens) {
            if matches!(need, Need::Scores(_)) {
                scores.extend((cached..).zip(node.scores.iter().take(matched).copied()));
            }
            cached += matched;
            hidden = node.hidden(matched);
        }
        if let Some(hidden) = hidden.filter(|_| cached == sequence.tokens.len()) {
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
        } else if reusable > sequence.processed {
            sequence.unprocess(0, &mut self.table);
            // The whole sequence picks the path, so that the last page is the one that matched best.
            let path = self.index.path(&sequence.tokens).take(reusable.div_ceil(PAGE_TOKENS));
            for (node, _) in path {
                for (list, &page) in sequence.pages.iter_mut().zip(&node.pages) {
                    list.push(self.table.share(page));
                }
            }
            sequence.processed = reusable;
        }
    }

    /// Gives a sequence pages of its own for its next `count` tokens, evicting cached ones as needed.
    /// A shared page is never written: `copy` duplicates it. Says whether there was room.
    pub fn reserve(
        &mut self,
        slot: Slot,
        count: usize,
        mut copy: impl FnMut(PageId, PageId),
    ) -> bool {
        let sequence = &mut self.sequences[slot];
        let listed = (sequence.processed + count).div_ceil(PAGE_TOKENS);
        let open =
            Some(sequence.processed / PAGE_TOKENS).filter(|&at| at < sequence.pages[0].len());
        let shared =
            |table: &PageTable, list: &[PageId]| open.filter(|&at| table.holders(list[at]) > 1);
        let wanted = |table: &PageTable| -> usize {
            let new =
                |list: &Vec<_>| listed - list.len() + usize::from(shared(table, list).is_some());
            sequence.pages.iter().map(new).sum()
        };
        while wanted(&self.table) > self.table.available() {
            // Once no leaf's page is idle, dropping a shared one may still spare a copy or uncover another.
            let is_idle = |table: &PageTable, page| table.holders(page) == 1;
            let is_open =
                |_: &PageTable, page| open.is_some_and(|at| sequence.pages[0][at] == page);
            if !self.index.evict(&mut self.table, is_idle)
                && !self.index.evict(&mut self.table, is_open)
            {
                return false;
            }
        }
        for list in &mut sequence.pages {
            if let Some(at) = shared(&self.table, list) {
                let own = self.table.allocate();
                copy(list[at], own);
                self.table.release(std::mem::replace(&mut list[at], own));
            }
            list.resize_with(listed, || self.table.allocate());
        }
        true
    }

    /// Drops one cached page, held by a sequence or not. Says whether there was one.
    pub fn evict_any(&mut self) -> bool {
        self.index.evict(&mut self.table, |_, _| true)
    }

    /// Keeps the state of a sequence's first `len` tokens at most, and no page beyond it.
    pub fn unprocess(&mut self, slot: Slot, len: usize) {
        self.sequences[slot].unprocess(len, &mut self.table);
    }

    /// Checks that every page is free or counted once for each of its holders.
    #[cfg(test)]
    pub fn assert_conserved(&self) {
        let mut holders = vec![0; self.table.capacity()];
        let mut held: Vec<_> = self.index.pages().collect();
        for slot in self.resident() {
            for list in &self[slot].pages {
                assert_eq!(list.len(), self[slot].processed.div_ceil(PAGE_TOKENS));
                held.extend(list);
            }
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
