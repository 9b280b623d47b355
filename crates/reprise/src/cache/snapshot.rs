//! The state that cannot be cut back, windows and recurrent layers', kept at chosen lengths.

use arrayvec::ArrayVec;
use reprise_backend::PageId;

use super::geometry::Geometry;
use super::pages::{Holder, PageTable};
use super::sequences::Sequence;

/// Tokens between routine snapshots near a sequence's end. The simulation's sequences are short.
pub const INTERVAL: usize = if cfg!(test) { 24 } else { 256 };
/// A snapshot that would spare fewer tokens than this is not worth a step of its own.
pub const LEAST_GAIN: usize = if cfg!(test) { 5 } else { 16 };
/// A template's tokens this close together are one boundary between messages.
const CLUSTER: usize = 3;

/// Why a snapshot is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// A prompt, an answer or a message ends here, or two sequences part.
    Landmark,
    /// Time has passed. Such snapshots are thinned as the sequence grows.
    Routine,
}

/// References to pages. The sequence that goes on copies those that it writes.
pub struct Snapshot {
    pub len: usize,
    pub reason: Reason,
    pub last_used: u64,
    /// What each windowed group needs.
    windows: Vec<Vec<PageId>>,
    state: Vec<PageId>,
}

impl Snapshot {
    pub fn take(sequence: &Sequence, reason: Reason, now: u64, table: &mut PageTable) -> Self {
        let (len, geometry) = (sequence.processed, &table.geometry);
        let needed = |group: usize| sequence.pages[group][geometry.needed(group, len)].to_vec();
        let windows = geometry.windowed_groups().map(needed).collect();
        let snapshot = Self { len, reason, last_used: now, windows, state: sequence.state.clone() };
        snapshot.pages().for_each(|page| _ = table.hold(page, Holder::Snapshot));
        snapshot
    }

    pub fn pages(&self) -> impl Iterator<Item = PageId> {
        self.windows.iter().flatten().chain(&self.state).copied()
    }

    /// Completes a sequence that has the pages of the full groups, up to a length that this snapshot serves.
    pub fn restore(&self, sequence: &mut Sequence, table: &mut PageTable) {
        for (group, kept) in table.geometry.windowed_groups().zip(&self.windows) {
            let needed = table.geometry.needed(group, sequence.processed);
            for (place, &page) in sequence.pages[group][needed].iter_mut().zip(kept) {
                *place = table.share(page);
            }
        }
        sequence.state.extend(self.state.iter().map(|&page| table.share(page)));
        (sequence.absorbed, sequence.last_snapshot) = (sequence.processed, sequence.processed);
    }

    pub fn release(self, table: &mut PageTable) {
        self.pages().for_each(|page| table.let_go(page, Holder::Snapshot));
    }
}

/// Whether a snapshot after `longer` tokens also holds all that is needed after `len`.
pub fn reaches_back(geometry: &Geometry, longer: usize, len: usize) -> bool {
    let start = |group, len| geometry.needed(group, len).start;
    geometry.state_pages == 0
        && geometry.windowed_groups().all(|group| start(group, longer) == start(group, len))
}

/// Whether a sequence of `len` tokens keeps a routine snapshot in the interval that `position` lies in. They
/// are twice as far apart at twice the distance from the end.
pub fn is_routine_kept(position: usize, len: usize) -> bool {
    let interval = position / INTERVAL;
    interval > 0 && len - interval * INTERVAL <= (4 * INTERVAL) << interval.trailing_zeros()
}

/// Where messages end, as the `frame` of tokens that a template puts around them shows: the first two, which
/// hold instructions and tools, and then the last three from the end. The generation prompt, which a template
/// may write in another way on the next turn, follows the last.
pub fn boundaries(tokens: &[u32], frame: &[u32]) -> ArrayVec<usize, 5> {
    let is_framing = |token: &u32| frame.contains(token);
    let is_boundary =
        |&at: &usize| is_framing(&tokens[at]) && !tokens[at - CLUSTER..at].iter().any(is_framing);
    let mut all = (LEAST_GAIN..tokens.len()).filter(is_boundary);
    [all.next(), all.next()].into_iter().flatten().chain(all.rev().take(3)).collect()
}
