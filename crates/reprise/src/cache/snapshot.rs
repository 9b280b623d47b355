//! Windows and recurrent layers cannot be cut back, so their pages are kept at chosen lengths.

use arrayvec::ArrayVec;
use reprise_backend::PageId;

use super::geometry::SnapshotPart;
use super::pages::{Holder, PageTable};
use super::sequence::Sequence;

/// Tokens between periodic snapshots near a sequence's end. The simulation's sequences are short.
pub const INTERVAL: usize = if cfg!(test) { 24 } else { 256 };
/// A snapshot that would spare fewer tokens than this is not worth a step of its own.
pub const LEAST_GAIN: usize = if cfg!(test) { 5 } else { 16 };
/// Delimiters that stand this close together are one boundary between messages.
const CLUSTER: usize = 3;
const SEARCHED_BLOCK: usize = 256;

pub type MessageEnds = ArrayVec<usize, 5>;

/// Why a snapshot is taken. The stronger reason comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// A prompt, an answer or a message ends here, or two sequences diverge.
    Boundary,
    /// An interval has passed. Such snapshots are thinned out as the sequence grows.
    Periodic,
}

/// References to pages, so taking one copies nothing. The sequence that goes on copies what it writes.
pub struct Snapshot {
    windows: Vec<Window>,
    recurrent: Vec<PageId>,
}

/// The end of a windowed group's page list, from index `first` on.
struct Window {
    group: usize,
    first: usize,
    pages: Vec<PageId>,
}

impl Snapshot {
    pub(super) fn take(sequence: &Sequence, table: &mut PageTable) -> Self {
        let window = |group: usize| {
            let needed = table.geometry.needed(group, sequence.processed);
            Window { group, first: needed.start, pages: sequence.pages[group][needed].to_vec() }
        };
        let windows = table.geometry.windowed_groups().map(window).collect();
        let snapshot = Self { windows, recurrent: sequence.recurrent.clone() };
        snapshot.pages().for_each(|page| _ = table.hold(page, Holder::Snapshot));
        snapshot
    }

    /// A part of the snapshot at its own length, or at a shorter one that it reaches back to.
    pub fn page(&self, part: SnapshotPart) -> PageId {
        match part {
            SnapshotPart::Window { group, index } => {
                let window = &self.windows[group - self.windows[0].group];
                window.pages[index - window.first]
            }
            SnapshotPart::Recurrent { index } => self.recurrent[index],
        }
    }

    pub(super) fn pages(&self) -> impl Iterator<Item = PageId> {
        self.windows.iter().flat_map(|window| &window.pages).chain(&self.recurrent).copied()
    }

    /// Completes a sequence that has the pages of the full groups, up to a length that this snapshot serves.
    pub(super) fn restore(&self, sequence: &mut Sequence, table: &mut PageTable) {
        let mut share = |&page: &PageId| table.hold(page, Holder::Sequence);
        for Window { group, first, pages } in &self.windows {
            for (own, page) in sequence.pages[*group][*first..].iter_mut().zip(pages) {
                *own = share(page);
            }
        }
        sequence.recurrent.extend(self.recurrent.iter().map(share));
        sequence.last_snapshot = sequence.processed;
    }

    pub(super) fn release(self, table: &mut PageTable) {
        self.pages().for_each(|page| table.release(page, Holder::Snapshot));
    }
}

/// Whether a sequence of `len` tokens keeps a periodic snapshot in the interval that `position` lies in. The
/// snapshots that stay are twice as far apart at twice the distance from the end.
pub fn keeps_periodic(position: usize, len: usize) -> bool {
    let interval = position / INTERVAL;
    interval > 0 && len - interval * INTERVAL <= (4 * INTERVAL) << interval.trailing_zeros()
}

/// The ends of the messages that are worth a snapshot. The first two hold instructions and tools. The last
/// three follow, last first: an edit changes them, and a template may rewrite the generation prompt on the
/// next turn.
pub fn message_ends(tokens: &[u32], delimiters: &[u32]) -> MessageEnds {
    let is_delimiter = |token: &u32| delimiters.contains(token);
    let is_end = |&at: &usize| {
        is_delimiter(&tokens[at]) && !tokens[at - CLUSTER..at].iter().any(is_delimiter)
    };
    // Nearly all of a long prompt has no delimiter, which vector instructions find out a block at a time.
    let blocks = tokens.chunks(SEARCHED_BLOCK).enumerate();
    let candidates = blocks
        .filter(|(_, block)| delimiters.iter().any(|delimiter| block.contains(delimiter)))
        .flat_map(|(index, block)| index * SEARCHED_BLOCK..index * SEARCHED_BLOCK + block.len());
    let mut all = candidates.filter(|&at| at >= LEAST_GAIN).filter(is_end);
    [all.next(), all.next()].into_iter().flatten().chain(all.rev().take(3)).collect()
}
