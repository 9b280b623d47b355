//! The live sequences.

use std::ops::{Index, IndexMut};

use reprise_backend::{PAGE_TOKENS, PageId};

use super::geometry::Geometry;
use super::pages::{NO_PAGE, PageTable};
use crate::sampling::Score;

/// Names a live sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(usize);

pub struct Sequence {
    /// It shares work only with sequences of the same scope.
    pub scope: u64,
    pub tokens: Vec<u32>,
    /// Tokens whose K and V are in `pages`. The last sampled token is recorded, but not among them.
    pub processed: usize,
    /// Positions after those whose steps are under way on the device. They have pages, and count for nothing
    /// else: whatever cuts the sequence back forgets them.
    pub launched: usize,
    /// A page list for each group of layers.
    pub pages: Vec<Vec<PageId>>,
    /// The pages of the recurrent state, which has taken in `absorbed` tokens. Within a step, those are the
    /// processed ones less the guesses.
    pub state: Vec<PageId>,
    pub absorbed: usize,
    /// The length at which a snapshot was last taken or resumed from.
    pub last_snapshot: usize,
    /// Each token's score, as far as known.
    pub scores: Vec<Option<Score>>,
    /// Rows that the model has run for this sequence.
    pub computed: u64,
    /// Those of them since the last rewind whose tokens are still here.
    pub fresh: usize,
    /// The final hidden vector after `hidden_after` tokens.
    hidden: Vec<f32>,
    hidden_after: Option<usize>,
}

impl Sequence {
    /// Processed tokens that did not have to be computed since the last rewind.
    pub fn reused(&self) -> usize {
        self.processed.saturating_sub(self.fresh)
    }

    /// The final hidden vector after `len` tokens, if it was kept.
    pub fn hidden(&self, len: usize) -> Option<&[f32]> {
        (self.hidden_after == Some(len)).then_some(&self.hidden)
    }

    /// What the next token's logits are made from, if it is known.
    pub fn last_hidden(&self) -> Option<&[f32]> {
        self.hidden(self.tokens.len())
    }

    pub fn keep_hidden(&mut self, len: usize, hidden: &[f32]) {
        self.hidden.clear();
        self.hidden.extend_from_slice(hidden);
        self.hidden_after = Some(len);
    }

    pub fn keep_score(&mut self, position: usize, score: Score) {
        if self.scores.len() <= position {
            self.scores.resize(position + 1, None);
        }
        self.scores[position] = Some(score);
    }

    /// The first token from `from` on whose score is not known.
    pub fn first_unscored(&self, from: usize) -> Option<usize> {
        (from..self.tokens.len()).find(|&at| self.scores.get(at).is_none_or(Option::is_none))
    }

    /// The group and place of each page that its windows need.
    pub fn window_pages(&self, geometry: &Geometry) -> Vec<(usize, usize)> {
        let places =
            |group| geometry.needed(group, self.processed).map(move |place| (group, place));
        geometry.windowed_groups().flat_map(places).collect()
    }

    /// Keeps the first `len` tokens.
    pub(super) fn truncate(&mut self, len: usize, table: &mut PageTable) {
        self.fresh = self.fresh.saturating_sub(self.processed.saturating_sub(len));
        self.tokens.truncate(len);
        self.scores.truncate(len);
        self.hidden_after = self.hidden_after.filter(|&after| after <= len);
        self.unprocess(len, table);
    }

    /// Whether it has all that is needed to go on after `len` of its processed tokens.
    pub(super) fn can_resume(&self, len: usize, geometry: &Geometry) -> bool {
        let has_window =
            |group: usize| !self.pages[group][geometry.needed(group, len)].starts_with(&[NO_PAGE]);
        let has_state = !self.state.is_empty() && self.absorbed == len;
        (geometry.state_pages == 0 || has_state) && geometry.windowed_groups().all(has_window)
    }

    /// Keeps the state of the first `len` tokens at most, and none if it cannot be cut back that far.
    pub(super) fn unprocess(&mut self, len: usize, table: &mut PageTable) {
        (self.processed, self.launched) = (self.processed.min(len), 0);
        if self.processed == 0 || !self.can_resume(self.processed, &table.geometry) {
            self.state.drain(..).for_each(|page| table.release(page));
            (self.processed, self.absorbed) = (0, 0);
        }
        self.last_snapshot = self.last_snapshot.min(self.processed);
        let kept = self.processed.div_ceil(PAGE_TOKENS);
        for list in &mut self.pages {
            list.drain(kept..).for_each(|page| table.release(page));
        }
    }
}

pub struct SequenceTable {
    slots: Vec<Sequence>,
    vacant: Vec<Slot>,
    longest: usize,
}

impl SequenceTable {
    pub fn new(longest: usize) -> Self {
        Self { slots: Vec::new(), vacant: Vec::new(), longest }
    }

    /// An empty sequence, with room to reach the context limit in place.
    pub fn open(&mut self, geometry: &Geometry) -> Slot {
        self.vacant.pop().unwrap_or_else(|| {
            let list = |_| Vec::with_capacity(self.longest.div_ceil(PAGE_TOKENS));
            self.slots.push(Sequence {
                scope: 0,
                tokens: Vec::with_capacity(self.longest),
                processed: 0,
                launched: 0,
                pages: geometry.windows.iter().map(list).collect(),
                state: Vec::with_capacity(geometry.state_pages),
                absorbed: 0,
                last_snapshot: 0,
                scores: Vec::new(),
                computed: 0,
                fresh: 0,
                hidden: Vec::new(),
                hidden_after: None,
            });
            Slot(self.slots.len() - 1)
        })
    }

    /// A copy that shares the pages.
    pub fn fork(&mut self, parent: Slot, table: &mut PageTable) -> Slot {
        let slot = self.open(&table.geometry);
        let [parent, child] = self.slots.get_disjoint_mut([parent.0, slot.0]).expect("a new slot");
        child.tokens.extend_from_slice(&parent.tokens);
        (child.scope, child.processed) = (parent.scope, parent.processed);
        let listed = parent.processed.div_ceil(PAGE_TOKENS);
        for (to, from) in child.pages.iter_mut().zip(&parent.pages) {
            to.extend(from[..listed].iter().map(|&page| table.share(page)));
        }
        child.state.extend(parent.state.iter().map(|&page| table.share(page)));
        (child.absorbed, child.last_snapshot) = (parent.absorbed, parent.last_snapshot);
        child.scores.clone_from(&parent.scores);
        child.hidden.clone_from(&parent.hidden);
        child.hidden_after = parent.hidden_after;
        slot
    }

    pub fn close(&mut self, slot: Slot, table: &mut PageTable) {
        self[slot].truncate(0, table);
        (self[slot].computed, self[slot].fresh) = (0, 0);
        self.vacant.push(slot);
    }

    /// The sequences that hold pages.
    pub fn resident(&self) -> impl Iterator<Item = Slot> {
        (0..self.slots.len()).map(Slot).filter(|&slot| !self[slot].pages[0].is_empty())
    }
}

impl Index<Slot> for SequenceTable {
    type Output = Sequence;

    fn index(&self, slot: Slot) -> &Sequence {
        &self.slots[slot.0]
    }
}

impl IndexMut<Slot> for SequenceTable {
    fn index_mut(&mut self, slot: Slot) -> &mut Sequence {
        &mut self.slots[slot.0]
    }
}
