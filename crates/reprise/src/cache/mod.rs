//! What has been computed, and for whom. This module sees token ids, tiles' keys and page ids, never a tensor.
//!
//! Others may read a [`Sequence`], but only the methods of [`Cache`] change one:
//!
//! | file | transitions |
//! | --- | --- |
//! | this one | open, fork, append, rewind, publish, preempt and close; a step's propose, launch and commit |
//! | `reuse` | take over what the prefix tree holds |
//! | `miss` | note why the rest has to be computed |
//! | `allocation` | reserve pages, evicting cached ones |
//! | `transfer` | fill pages from a file, and find those to write to one |

mod allocation;
#[cfg(test)]
mod audit;
mod geometry;
mod input;
mod miss;
mod pages;
mod partition;
mod reuse;
mod sequence;
pub mod snapshot;
mod transfer;
mod tree;

use std::collections::HashMap;
use std::ops::Index;

use reprise_backend::{Adapter, PAGE_TOKENS};

pub use self::allocation::PageCopy;
pub use self::geometry::{Geometry, SnapshotPart};
pub use self::input::{Input, Span, by_tile, cut_tile};
pub use self::miss::{Miss, MissCause, Misses};
use self::pages::PageTable;
pub use self::partition::Partition;
pub use self::reuse::Need;
use self::sequence::SequenceTable;
pub use self::sequence::{Sequence, Slot};
use self::snapshot::Reason;
pub use self::transfer::ResumePoint;
use self::tree::PrefixTree;
pub use self::tree::{Bookmark, Continuation, common_prefix, page_key, phrase_hints};
use crate::sampling::Score;

/// What is fixed for the life of a [`Cache`].
pub struct CacheConfig {
    /// Pages in the pool.
    pub pages: usize,
    pub geometry: Geometry,
    /// The most tokens in a sequence.
    pub context: usize,
    /// For the base model and each adapter, what identifies all that decides the pages' contents but their tokens.
    pub fingerprints: HashMap<Option<Adapter>, u128>,
    /// The special tokens that the chat template puts between messages.
    pub delimiters: Vec<u32>,
    /// Whether to index the cached text for [`Cache::continuation`].
    pub indexes_phrases: bool,
}

/// What came of a sequence's rows in a step.
pub struct Computed<'a> {
    /// The rows that were launched.
    pub launched: usize,
    /// So many of them stay. The others were rejected drafts.
    pub kept: usize,
    /// The final hidden vector of the last row that stays, if the step made it.
    pub hidden: Option<&'a [f32]>,
}

pub struct Cache {
    table: PageTable,
    sequences: SequenceTable,
    tree: PrefixTree,
    delimiters: Vec<u32>,
    /// Plants an off-by-one in [`Cache::reuse`], to show that the simulation catches it.
    #[cfg(test)]
    pub overreaches: bool,
}

impl Cache {
    pub fn new(config: CacheConfig) -> Self {
        let hints = if config.indexes_phrases { phrase_hints(config.pages) } else { 0 };
        Self {
            table: PageTable::new(config.pages, config.geometry),
            sequences: SequenceTable::new(config.context),
            tree: PrefixTree::new(config.fingerprints, hints),
            delimiters: config.delimiters,
            #[cfg(test)]
            overreaches: false,
        }
    }

    pub fn geometry(&self) -> &Geometry {
        &self.table.geometry
    }

    /// The pages in the pool.
    pub fn capacity(&self) -> usize {
        self.table.capacity()
    }

    /// The pages that live or cached sequences use.
    pub fn used(&self) -> usize {
        self.table.used()
    }

    /// The pages that are free, or that eviction can free.
    pub fn obtainable(&self) -> usize {
        self.table.obtainable()
    }

    /// The sequences that hold pages.
    pub fn resident(&self) -> impl Iterator<Item = Slot> {
        self.sequences.slots().filter(|&slot| !self[slot].pages[0].is_empty())
    }

    /// Starts a sequence, which shares work only with others of the same `partition`.
    pub fn open(&mut self, partition: Partition, tokens: &[u32]) -> Slot {
        let slot = self.sequences.open(&self.table.geometry);
        let sequence = &mut self.sequences[slot];
        sequence.partition = partition;
        sequence.append(tokens);
        self.tree.attach(&mut sequence.cursor, partition);
        slot
    }

    /// The same with pictures.
    pub fn open_input(&mut self, partition: Partition, input: &Input) -> Slot {
        let slot = self.open(partition, &[]);
        self.sequences[slot].fill(input);
        slot
    }

    /// Gives a sequence other tokens and pictures. Its work stays cached.
    pub fn replace(&mut self, slot: Slot, input: &Input) {
        self.rewind(slot, 0);
        self.sequences[slot].fill(input);
    }

    /// Starts a copy of a sequence. The two share their pages until they write to them.
    pub fn fork(&mut self, parent: Slot) -> Slot {
        self.publish(parent);
        let slot = self.open(self[parent].partition, &[]);
        let [parent, child] = self.sequences.pair_mut(parent, slot);
        child.copy_from(parent, &mut self.table);
        self.tree.follow(&mut child.cursor, &parent.cursor);
        slot
    }

    /// Ends a sequence. Its work stays cached.
    pub fn close(&mut self, slot: Slot) {
        self.publish(slot);
        self.truncate(slot, 0);
        self.tree.detach(&mut self.sequences[slot].cursor, &mut self.table);
        self.sequences.close(slot);
    }

    /// Gives a sequence another adapter. It keeps its tokens, and its work stays cached for the one that it had.
    pub fn set_adapter(&mut self, slot: Slot, adapter: Option<Adapter>) {
        if self[slot].partition.adapter == adapter {
            return;
        }
        let input = self[slot].input();
        self.rewind(slot, 0);
        let sequence = &mut self.sequences[slot];
        self.tree.detach(&mut sequence.cursor, &mut self.table);
        sequence.partition.adapter = adapter;
        self.tree.attach(&mut sequence.cursor, sequence.partition);
        sequence.fill(&input);
    }

    /// Records tokens, and computes nothing.
    pub fn append(&mut self, slot: Slot, tokens: &[u32]) {
        self.sequences[slot].append(tokens);
    }

    /// Keeps a sequence's first `len` tokens. The work on the rest stays cached.
    pub fn rewind(&mut self, slot: Slot, len: usize) {
        if len < self[slot].tokens.len() {
            self.publish(slot);
            self.truncate(slot, len);
        }
    }

    /// Keeps a sequence's first `len` tokens, and forgets the work on the rest.
    pub fn truncate(&mut self, slot: Slot, len: usize) {
        let sequence = &mut self.sequences[slot];
        sequence.truncate(len, &mut self.table);
        self.tree.retreat(&mut sequence.cursor, len / PAGE_TOKENS, &mut self.table);
    }

    /// Sets how many of a sequence's processed tokens count as computed rather than reused.
    pub fn set_fresh(&mut self, slot: Slot, fresh: usize) {
        self.sequences[slot].fresh = fresh;
    }

    /// Offers a sequence's processed tokens to all others, with a snapshot if the model needs one.
    pub fn publish(&mut self, slot: Slot) {
        self.publish_with(slot, Some(Reason::Boundary));
    }

    /// The same, but a snapshot is taken only if there is a reason for one.
    pub fn publish_with(&mut self, slot: Slot, reason: Option<Reason>) {
        let (sequence, geometry) = (&mut self.sequences[slot], &self.table.geometry);
        let can_take_snapshot = geometry.needs_snapshots()
            && sequence.processed > 0
            && sequence.can_resume(sequence.processed, geometry);
        self.tree.insert(sequence, reason.filter(|_| can_take_snapshot), &mut self.table);
    }

    /// Takes a sequence's pages away. When it runs again, it gets back those that are still cached.
    pub fn preempt(&mut self, slot: Slot) {
        self.publish(slot);
        self.drop_pages(slot);
    }

    /// The same for pages that cannot be trusted, because their step failed. They are not cached.
    pub fn drop_pages(&mut self, slot: Slot) {
        let sequence = &mut self.sequences[slot];
        sequence.unprocess(0, &mut self.table);
        self.tree.retreat(&mut sequence.cursor, 0, &mut self.table);
    }

    /// What followed a sequence's last tokens anywhere in its partition's cached text.
    pub fn continuation(&self, slot: Slot) -> Option<Continuation> {
        self.tree.continuation(self[slot].partition, &self[slot].keys)
    }

    /// Appends drafts, which stay only as far as [`Cache::accept`] confirms them within the step.
    pub fn propose(&mut self, slot: Slot, drafts: &[u32]) {
        self.append(slot, drafts);
        self.sequences[slot].drafts = drafts.len();
    }

    /// Keeps a sequence's first `count` drafts as ordinary tokens, and drops the others.
    pub fn accept(&mut self, slot: Slot, count: usize) {
        let sequence = &mut self.sequences[slot];
        sequence.cut_tokens(sequence.confirmed_len() + count);
        sequence.drafts = 0;
    }

    /// Notes that a sequence's next `rows`, whose pages are reserved, have gone to the device.
    pub fn launch(&mut self, slot: Slot, rows: usize) {
        let sequence = &mut self.sequences[slot];
        sequence.in_flight += rows;
        sequence.computed += rows as u64;
    }

    /// Counts the rows of a finished step as processed.
    pub fn commit(&mut self, slot: Slot, Computed { launched, kept, hidden }: Computed<'_>) {
        let sequence = &mut self.sequences[slot];
        sequence.in_flight -= launched;
        sequence.processed += kept;
        sequence.fresh += kept;
        if let Some(hidden) = hidden {
            sequence.keep_hidden(sequence.processed, hidden);
        }
        sequence.release_spare_pages(&mut self.table);
    }

    /// Forgets a sequence's rows that are in flight, and frees the pages that only they had.
    pub fn roll_back(&mut self, slot: Slot) {
        let sequence = &mut self.sequences[slot];
        sequence.in_flight = 0;
        sequence.release_spare_pages(&mut self.table);
    }

    /// Starts to collect the scores of a sequence's tokens, from position `from` on, which is not 0.
    pub fn start_scores(&mut self, slot: Slot, from: usize) {
        self.sequences[slot].scores.restart(from);
    }

    /// Records the score of the first token that has none.
    pub fn push_score(&mut self, slot: Slot, score: Score) {
        self.sequences[slot].scores.known.push(score);
    }

    /// The lengths at which a sequence's messages end, as [`snapshot::message_ends`] chooses them.
    pub fn message_ends(&mut self, slot: Slot) -> snapshot::MessageEnds {
        self.sequences[slot].message_ends(&self.delimiters)
    }
}

impl Index<Slot> for Cache {
    type Output = Sequence;

    fn index(&self, slot: Slot) -> &Sequence {
        &self.sequences[slot]
    }
}
