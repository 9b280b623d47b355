//! The live sequences: their tokens, and the pages that hold what was computed for them.

use std::ops::{Index, IndexMut, Range};

use reprise_backend::{NO_PAGE, PAGE_TOKENS, PageId};

use super::geometry::{Geometry, SnapshotPart};
use super::input::{self, Input, Span};
use super::miss::Noted;
use super::pages::{Holder, PageTable};
use super::partition::Partition;
use super::snapshot::{self, MessageEnds};
use super::tree::Cursor;
use crate::sampling::Score;

/// Names a live sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot(usize);

/// Its tokens are, in order: processed, in flight, waiting to be computed, and drafts.
#[derive(Default)]
pub struct Sequence {
    pub(super) partition: Partition,
    pub(super) tokens: Vec<u32>,
    /// What the prefix tree matches: the tokens, but in a span its tile's key.
    pub(super) keys: Vec<u32>,
    spans: Vec<Span>,
    pub(super) drafts: usize,
    pub(super) processed: usize,
    pub(super) in_flight: usize,
    pub(super) pages: Vec<Vec<PageId>>,
    pub(super) recurrent: Vec<PageId>,
    pub(super) cursor: Cursor,
    pub(super) last_snapshot: usize,
    pub(super) scores: Scores,
    pub(super) computed: u64,
    pub(super) fresh: usize,
    /// As they stood when its first row ran.
    pub(super) misses: Noted,
    /// The final hidden vector after `hidden_len` tokens.
    hidden: Vec<f32>,
    pub(super) hidden_len: Option<usize>,
    /// Found when it had `message_ends_len` tokens, so that a long prompt is searched only once.
    message_ends: MessageEnds,
    message_ends_len: Option<usize>,
}

/// The scores of consecutive tokens, from position `from` on.
#[derive(Default)]
pub(super) struct Scores {
    from: usize,
    pub known: Vec<Score>,
}

impl Scores {
    pub fn restart(&mut self, from: usize) {
        self.from = from;
        self.known.clear();
    }

    /// The first position without a score.
    pub fn end(&self) -> usize {
        self.from + self.known.len()
    }

    pub fn get(&self, position: usize) -> Option<Score> {
        self.known.get(position.checked_sub(self.from)?).copied()
    }
}

impl Sequence {
    /// It shares work only with sequences of the same partition.
    pub fn partition(&self) -> Partition {
        self.partition
    }

    /// All its tokens. Within a step, they end with its drafts.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Where its pictures lie.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The spans that have some of these positions.
    pub fn spans_in(&self, positions: Range<usize>) -> &[Span] {
        input::overlapping(&self.spans, positions)
    }

    /// What the pictures at these positions add to their key on disk.
    pub fn salt(&self, positions: Range<usize>) -> u128 {
        input::salt(&self.spans, positions)
    }

    pub fn input(&self) -> Input {
        Input { tokens: self.tokens.clone(), spans: self.spans.clone() }
    }

    /// Its length without the drafts.
    pub fn confirmed_len(&self) -> usize {
        self.tokens.len() - self.drafts
    }

    pub fn drafts(&self) -> &[u32] {
        &self.tokens[self.confirmed_len()..]
    }

    /// The tokens whose K and V are in its pages. The last sampled token is not among them.
    pub fn processed(&self) -> usize {
        self.processed
    }

    /// The rows after those that the device is working on. Whatever cuts the sequence back forgets them.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// A page list for each group of layers.
    pub fn pages(&self) -> &[Vec<PageId>] {
        &self.pages
    }

    /// The pages of its recurrent state, which has taken in the processed tokens.
    pub fn recurrent(&self) -> &[PageId] {
        &self.recurrent
    }

    pub fn snapshot_page(&self, part: SnapshotPart) -> PageId {
        match part {
            SnapshotPart::Window { group, index } => self.pages[group][index],
            SnapshotPart::Recurrent { index } => self.recurrent[index],
        }
    }

    /// The length at which it last took a snapshot, or resumed from one.
    pub fn last_snapshot(&self) -> usize {
        self.last_snapshot
    }

    /// The scores that it has collected since [`Cache::start_scores`](super::Cache::start_scores).
    pub fn scores(&self) -> &[Score] {
        &self.scores.known
    }

    /// The rows that the model has run for it in all its life.
    pub fn computed(&self) -> u64 {
        self.computed
    }

    /// Its processed tokens that were computed, not reused, since the count was last set.
    pub fn fresh(&self) -> usize {
        self.fresh
    }

    /// The final hidden vector after `len` tokens, if that is the one that it keeps.
    pub fn hidden(&self, len: usize) -> Option<&[f32]> {
        (self.hidden_len == Some(len)).then_some(&self.hidden)
    }

    /// The vector that the next token's logits are made from, if it is known.
    pub fn last_hidden(&self) -> Option<&[f32]> {
        self.hidden(self.confirmed_len())
    }

    pub(super) fn append(&mut self, tokens: &[u32]) {
        self.tokens.extend_from_slice(tokens);
        self.keys.extend_from_slice(tokens);
    }

    /// Fills an empty sequence.
    pub(super) fn fill(&mut self, Input { tokens, spans }: &Input) {
        self.append(tokens);
        self.spans.clone_from(spans);
        spans.iter().for_each(|span| self.keys[span.positions.clone()].fill(span.tile.key));
    }

    /// Drops the tokens after the first `len`, which do not end within a span.
    pub(super) fn cut_tokens(&mut self, len: usize) {
        self.tokens.truncate(len);
        self.keys.truncate(len);
        self.spans.truncate(self.spans_in(0..len).len());
    }

    pub(super) fn keep_hidden(&mut self, len: usize, hidden: &[f32]) {
        self.hidden.clear();
        self.hidden.extend_from_slice(hidden);
        self.hidden_len = Some(len);
    }

    pub(super) fn message_ends(&mut self, delimiters: &[u32]) -> MessageEnds {
        if self.message_ends_len.replace(self.tokens.len()) != Some(self.tokens.len()) {
            self.message_ends = snapshot::message_ends(&self.tokens, delimiters);
        }
        self.message_ends.clone()
    }

    /// Makes an empty sequence a copy of `parent`, apart from the cursor, the scores and the counts.
    pub(super) fn copy_from(&mut self, parent: &Self, table: &mut PageTable) {
        let mut share = |&page: &PageId| table.hold(page, Holder::Sequence);
        let listed = parent.processed.div_ceil(PAGE_TOKENS);
        for (own, theirs) in self.pages.iter_mut().zip(&parent.pages) {
            own.extend(theirs[..listed].iter().map(&mut share));
        }
        self.recurrent.extend(parent.recurrent.iter().map(share));
        self.tokens.extend_from_slice(&parent.tokens);
        self.keys.extend_from_slice(&parent.keys);
        self.spans.clone_from(&parent.spans);
        self.processed = parent.processed;
        self.last_snapshot = parent.last_snapshot;
        self.hidden.clone_from(&parent.hidden);
        self.hidden_len = parent.hidden_len;
    }

    /// Keeps the first `len` tokens.
    pub(super) fn truncate(&mut self, len: usize, table: &mut PageTable) {
        self.fresh = self.fresh.saturating_sub(self.processed.saturating_sub(len));
        self.cut_tokens(len);
        self.scores.known.truncate(len.saturating_sub(self.scores.from));
        self.hidden_len = self.hidden_len.filter(|&hidden_len| hidden_len <= len);
        self.message_ends_len = None;
        self.unprocess(len, table);
    }

    /// Whether it has all that is needed to go on after `len` of its processed tokens.
    pub(super) fn can_resume(&self, len: usize, geometry: &Geometry) -> bool {
        let has_window =
            |group: usize| !self.pages[group][geometry.needed(group, len)].starts_with(&[NO_PAGE]);
        let has_recurrent = !self.recurrent.is_empty() && len == self.processed;
        (geometry.state_pages == 0 || has_recurrent) && geometry.windowed_groups().all(has_window)
    }

    /// Keeps the work on the first `len` tokens at most, and none if it cannot be cut back that far.
    pub(super) fn unprocess(&mut self, len: usize, table: &mut PageTable) {
        let len = len.min(self.processed);
        self.processed = if self.can_resume(len, &table.geometry) { len } else { 0 };
        self.in_flight = 0;
        self.last_snapshot = self.last_snapshot.min(self.processed);
        self.cursor.published = self.cursor.published.min(self.processed / PAGE_TOKENS);
        self.release_spare_pages(table);
    }

    /// Frees the pages that hold no processed token, and none that is in flight.
    pub(super) fn release_spare_pages(&mut self, table: &mut PageTable) {
        let kept = (self.processed + self.in_flight).div_ceil(PAGE_TOKENS);
        for list in &mut self.pages {
            list.drain(kept..).for_each(|page| table.release(page, Holder::Sequence));
        }
        if kept == 0 {
            self.recurrent.drain(..).for_each(|page| table.release(page, Holder::Sequence));
        }
    }
}

/// Frees the pages at the end of a windowed group's `list`, back to those that were freed before.
pub(super) fn release_window(list: &mut [PageId], table: &mut PageTable) {
    for page in list.iter_mut().rev().take_while(|page| **page != NO_PAGE) {
        table.replace(page, NO_PAGE);
    }
}

pub(super) struct SequenceTable {
    sequences: Vec<Sequence>,
    vacant: Vec<Slot>,
    context: usize,
}

impl SequenceTable {
    pub fn new(context: usize) -> Self {
        Self { sequences: Vec::new(), vacant: Vec::new(), context }
    }

    /// An empty sequence, with room to reach the context limit without allocating.
    pub fn open(&mut self, geometry: &Geometry) -> Slot {
        self.vacant.pop().unwrap_or_else(|| {
            let pages = self.context.div_ceil(PAGE_TOKENS);
            self.sequences.push(Sequence {
                tokens: Vec::with_capacity(self.context),
                keys: Vec::with_capacity(self.context),
                pages: geometry.windows.iter().map(|_| Vec::with_capacity(pages)).collect(),
                recurrent: Vec::with_capacity(geometry.state_pages),
                cursor: Cursor::with_capacity(pages),
                ..Sequence::default()
            });
            Slot(self.sequences.len() - 1)
        })
    }

    /// Frees the slot of a sequence that has been emptied.
    pub fn close(&mut self, slot: Slot) {
        self[slot].computed = 0;
        self[slot].fresh = 0;
        self[slot].misses.clear();
        self.vacant.push(slot);
    }

    pub fn pair_mut(&mut self, first: Slot, second: Slot) -> [&mut Sequence; 2] {
        self.sequences.get_disjoint_mut([first.0, second.0]).expect("two different slots")
    }

    /// All slots, vacant ones too.
    pub fn slots(&self) -> impl Iterator<Item = Slot> + use<> {
        (0..self.sequences.len()).map(Slot)
    }
}

impl Index<Slot> for SequenceTable {
    type Output = Sequence;

    fn index(&self, slot: Slot) -> &Sequence {
        &self.sequences[slot.0]
    }
}

impl IndexMut<Slot> for SequenceTable {
    fn index_mut(&mut self, slot: Slot) -> &mut Sequence {
        &mut self.sequences[slot.0]
    }
}
