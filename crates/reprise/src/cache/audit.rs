//! The cache's invariants, which the tests check after every step.

use reprise_backend::{NO_PAGE, PAGE_TOKENS};

use super::{Cache, Sequence};

impl Cache {
    /// Checks that every page is free or counted once for each of its holders, and that the tree is sound.
    pub fn assert_conserved(&self) {
        let mut held: Vec<_> = self.tree.all_pages().collect();
        for slot in self.sequences.slots() {
            let sequence = &self[slot];
            for list in &sequence.pages {
                let listed = (sequence.processed + sequence.in_flight).div_ceil(PAGE_TOKENS);
                assert_eq!(list.len(), listed);
                held.extend(list.iter().filter(|&&page| page != NO_PAGE));
            }
            held.extend(&sequence.recurrent);
            for index in 0..sequence.cursor.published {
                let cached = self.tree.pages(&sequence.cursor, &sequence.keys, index);
                assert!(cached.iter().zip(&sequence.pages).all(|(&page, own)| own[index] == page));
            }
        }
        let mut holders = vec![0; self.table.capacity()];
        held.iter().for_each(|&page| holders[page as usize] += 1);
        assert!((0..).zip(&holders).all(|(page, &count)| self.table.holders(page) == count));
        assert_eq!(holders.iter().filter(|&&count| count > 0).count(), self.table.used());
        self.tree.assert_sound(self.sequences.slots().map(|slot| &self[slot].cursor));
    }

    /// The `cached` length of a sequence, with an off-by-one if the test has asked for that.
    pub(super) fn overreach(&self, cached: usize, sequence: &Sequence) -> usize {
        let has_room = !cached.is_multiple_of(PAGE_TOKENS) && cached < sequence.tokens.len();
        cached + usize::from(self.overreaches && has_room)
    }

    /// How often a node of the tree has been looked at: a measure of work that needs no clock.
    pub fn node_visits(&self) -> usize {
        self.tree.visits()
    }

    pub fn nodes(&self) -> usize {
        self.tree.node_count()
    }
}
