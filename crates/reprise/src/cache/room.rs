//! Gives sequences pages of their own, evicting cached ones as needed.

use reprise_backend::{PAGE_TOKENS, PageId};

use super::pages::{NO_PAGE, PageTable};
use super::{Cache, Sequence, Slot};

/// Counts a page's holders: all of them, or those that eviction would leave.
type Count = fn(&PageTable, PageId) -> u32;

impl Cache {
    /// Makes ready for a sequence's next `count` tokens, and frees what its windows have left behind.
    /// A shared page is never written: `copy` duplicates it.
    pub fn reserve(
        &mut self,
        slot: Slot,
        count: usize,
        mut copy: impl FnMut(PageId, PageId),
    ) -> bool {
        let (sequence, table) = (&mut self.sequences[slot], &mut self.table);
        for group in table.geometry.windowed_groups() {
            let passed = &mut sequence.pages[group]
                [..table.geometry.needed(group, sequence.processed).start];
            let held = passed.iter_mut().rev().take_while(|page| **page != NO_PAGE);
            held.for_each(|page| table.release(std::mem::replace(page, NO_PAGE)));
        }
        // Pages from `open` on are written.
        let (open, listed) =
            (sequence.processed / PAGE_TOKENS, (sequence.processed + count).div_ceil(PAGE_TOKENS));
        let wanted = |sequence: &Sequence, table: &PageTable, holders: Count| {
            let written =
                sequence.pages.iter().flat_map(|list| &list[open..]).chain(&sequence.state);
            let own = written.filter(|&&page| holders(table, page) == 1).count();
            sequence.pages.len() * (listed - open) + table.geometry.state_pages - own
        };
        if !self.make_room(slot, wanted) {
            return false;
        }
        let (Sequence { pages, state, .. }, table) = (&mut self.sequences[slot], &mut self.table);
        for page in pages.iter_mut().flat_map(|list| &mut list[open..]).chain(&mut *state) {
            if table.holders(*page) > 1 {
                let own = table.allocate();
                copy(*page, own);
                table.release(std::mem::replace(page, own));
            }
        }
        pages.iter_mut().for_each(|list| list.resize_with(listed, || table.allocate()));
        state.resize_with(table.geometry.state_pages, || table.allocate());
        true
    }

    /// Adds a page to each full group of a sequence of whole pages, to be filled with `count` tokens' state.
    pub fn extend(&mut self, slot: Slot, count: usize) -> bool {
        if !self.make_room(slot, |_, table, _| table.geometry.full_groups) {
            return false;
        }
        let (sequence, table) = (&mut self.sequences[slot], &mut self.table);
        for (group, list) in sequence.pages.iter_mut().enumerate() {
            list.push(if group < table.geometry.full_groups { table.allocate() } else { NO_PAGE });
        }
        sequence.processed += count;
        true
    }

    /// Adds what a snapshot would hold to a sequence that has only its full groups, to be filled.
    pub fn complete(&mut self, slot: Slot) -> bool {
        let places = self[slot].window_pages(self.geometry());
        if !self.make_room(slot, |_, table, _| places.len() + table.geometry.state_pages) {
            return false;
        }
        let (sequence, table) = (&mut self.sequences[slot], &mut self.table);
        places
            .into_iter()
            .for_each(|(group, place)| sequence.pages[group][place] = table.allocate());
        sequence.state.resize_with(table.geometry.state_pages, || table.allocate());
        sequence.absorbed = sequence.processed;
        true
    }

    /// The pages that a sequence has yet to take for its tokens, in chunks of up to `chunk`, with a copy of its
    /// recurrent state for a snapshot.
    pub fn outstanding(&self, slot: Slot, chunk: usize) -> usize {
        let (sequence, geometry) = (&self[slot], self.geometry());
        let held =
            sequence.pages.iter().flatten().chain(&sequence.state).filter(|&&page| page != NO_PAGE);
        (geometry.pages_for(sequence.tokens.len(), chunk) + geometry.state_pages)
            .saturating_sub(held.count())
    }

    /// Pages that no sequence holds.
    pub fn obtainable(&self) -> usize {
        self.table.obtainable()
    }

    /// Evicts nothing if that would be in vain.
    fn make_room(
        &mut self,
        slot: Slot,
        wanted: impl Fn(&Sequence, &PageTable, Count) -> usize,
    ) -> bool {
        let (sequence, table) = (&self.sequences[slot], &mut self.table);
        if wanted(sequence, table, PageTable::users) > table.obtainable() {
            return false;
        }
        // Once no leaf's page is idle, dropping a shared one may still spare a copy or uncover another.
        let open = sequence.pages[0].get(sequence.processed / PAGE_TOKENS);
        while wanted(sequence, table, PageTable::holders) > table.available() {
            if !self
                .index
                .evict(table, |table, page| page.is_some_and(|&page| table.users(page) == 0))
                && !self.index.evict_snapshot(table, u64::MAX)
                && !self.index.evict(table, |_, page| page == open)
            {
                return false;
            }
        }
        true
    }
}
