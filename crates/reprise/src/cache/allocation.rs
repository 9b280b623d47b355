//! Gives sequences pages of their own, evicting cached ones as needed.

use reprise_backend::{NO_PAGE, PAGE_TOKENS, PageId};

use super::pages::{Holder, PageTable};
use super::sequence::release_window;
use super::{Cache, Sequence, Slot};

/// A copy that the device must make, in order with the others, before any page is read or written again.
#[derive(Clone, Copy, Debug)]
pub struct PageCopy {
    pub from: PageId,
    pub to: PageId,
}

impl Cache {
    /// Makes a sequence ready to process its next `count` tokens, and says whether the pool had room. A shared
    /// page is never written: the sequence gets a page of its own, and `copies` says how to fill it.
    pub fn reserve(&mut self, slot: Slot, count: usize, copies: &mut Vec<PageCopy>) -> bool {
        let (sequence, table) = (&mut self.sequences[slot], &mut self.table);
        for group in table.geometry.windowed_groups() {
            let passed = table.geometry.needed(group, sequence.processed).start;
            release_window(&mut sequence.pages[group][..passed], table);
        }
        let first_written = sequence.processed / PAGE_TOKENS;
        let listed = (sequence.processed + count).div_ceil(PAGE_TOKENS);
        let written = sequence.pages.len() * (listed - first_written) + table.geometry.state_pages;

        // Evict nothing if that would be in vain.
        if written - self.own_pages(slot, PageTable::sequences) > self.table.obtainable() {
            return false;
        }
        // Eviction helps in two ways: it frees a page, or it leaves a shared page to this sequence alone.
        while written - self.own_pages(slot, PageTable::holders) > self.table.available() {
            if !self.evict() {
                return false;
            }
        }

        let (Sequence { pages, recurrent, .. }, table) =
            (&mut self.sequences[slot], &mut self.table);
        let open_pages = pages.iter_mut().flat_map(|list| &mut list[first_written..]);
        for page in open_pages.chain(&mut *recurrent) {
            if table.holders(*page) > 1 {
                let copy = PageCopy { from: *page, to: table.allocate() };
                table.release(copy.from, Holder::Sequence);
                *page = copy.to;
                copies.push(copy);
            }
        }
        pages.iter_mut().for_each(|list| list.resize_with(listed, || table.allocate()));
        recurrent.resize_with(table.geometry.state_pages, || table.allocate());
        true
    }

    /// The pages that a sequence has yet to take for its tokens, in chunks of up to `chunk`. That includes a
    /// copy of its recurrent state, which it makes after a snapshot.
    pub fn outstanding(&self, slot: Slot, chunk: usize) -> usize {
        let (sequence, geometry) = (&self[slot], self.geometry());
        let held = |list: &Vec<PageId>| list.len() - list.partition_point(|&page| page == NO_PAGE);
        let held = sequence.pages.iter().map(held).sum::<usize>() + sequence.recurrent.len();
        (geometry.pages_for(sequence.tokens.len(), chunk) + geometry.state_pages)
            .saturating_sub(held)
    }

    /// Drops one cached thing, and says whether there was any: the least recently used page that no sequence
    /// is on its way to, or else one that a sequence is on its way to, or else a snapshot.
    pub fn evict(&mut self) -> bool {
        // Where all layers have windows, the tree's nodes hold no pages.
        let has_evicted_leaf = self.geometry().full_groups > 0
            && (self.tree.evict_leaf(&mut self.table) || {
                self.unpin_lookahead();
                self.tree.evict_leaf(&mut self.table)
            });
        has_evicted_leaf || self.tree.evict_snapshot(&mut self.table, u64::MAX)
    }

    /// Evicts until `count` pages are free, unless that would be in vain.
    pub(super) fn make_room(&mut self, count: usize) -> bool {
        while count <= self.table.obtainable() && count > self.table.available() && self.evict() {}
        count <= self.table.available()
    }

    /// Counts the pages that a sequence writes next and that have no other holder, as `holders` counts them.
    fn own_pages(&self, slot: Slot, holders: fn(&PageTable, PageId) -> u32) -> usize {
        let Sequence { pages, recurrent, processed, .. } = &self[slot];
        let written = pages.iter().flat_map(|list| &list[processed / PAGE_TOKENS..]);
        written.chain(recurrent).filter(|&&page| holders(&self.table, page) == 1).count()
    }

    /// Takes every cursor back to the pages that its sequence holds, so that those beyond can be evicted.
    fn unpin_lookahead(&mut self) {
        for slot in self.sequences.slots() {
            let cursor = &mut self.sequences[slot].cursor;
            self.tree.retreat(cursor, cursor.published, &mut self.table);
        }
    }
}
