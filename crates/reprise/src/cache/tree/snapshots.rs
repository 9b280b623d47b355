//! The tree's snapshots: adding, finding, thinning and evicting them.

use std::iter::successors;
use std::ops::Range;

use super::{Match, NodeId, PrefixTree};
use crate::cache::geometry::Geometry;
use crate::cache::pages::PageTable;
use crate::cache::sequence::Sequence;
use crate::cache::snapshot::{INTERVAL, Reason, Snapshot, keeps_periodic};

/// The search for a later snapshot whose windows reach back looks at so many nodes at most, and at so many
/// children of each.
const SEARCHED_NODES: usize = 1024;
const SEARCHED_CHILDREN: usize = 16;

pub struct KeptSnapshot {
    pub(super) snapshot: Snapshot,
    reason: Reason,
    pub(super) rank: SnapshotRank,
}

/// Sorts snapshots into classes of about equal worth, and each class by age. So the one that spares the fewest
/// tokens for its age is, within a factor of two, the first of some class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SnapshotRank {
    /// The binary logarithm of the tokens since the snapshot before it, when that was last measured.
    class: u32,
    last_used: u64,
    node: NodeId,
}

impl PrefixTree {
    /// The longest prefix of a match that a snapshot serves, if that has more than `least` tokens. The result
    /// names the snapshot's node, which may lie beyond it.
    pub fn best_snapshot(&self, found: Match, least: usize, geometry: &Geometry) -> Option<Match> {
        if found.len <= least {
            return None;
        }
        if let Some(node) = self.snapshot_reaching_back(found, geometry) {
            return Some(Match { node, len: found.len });
        }
        let earlier = self.ancestry(found.node).skip(1).take_while(|&node| self[node].end > least);
        let mut with_snapshot = earlier.filter(|&node| self[node].snapshot.is_some());
        with_snapshot.next().map(|node| Match { node, len: self[node].end })
    }

    /// A snapshot right at a match, or a later one whose windows have not moved on since.
    fn snapshot_reaching_back(&self, found: Match, geometry: &Geometry) -> Option<NodeId> {
        let (mut next, mut unvisited) = (found.node, Vec::new());
        for _ in 0..SEARCHED_NODES {
            let node = &self[next];
            if node.snapshot.is_some() && geometry.reaches_back(node.end, found.len) {
                return Some(next);
            }
            if geometry.reaches_back(node.end + 1, found.len) {
                unvisited.extend(node.children.values().take(SEARCHED_CHILDREN));
            }
            next = unvisited.pop()?;
        }
        None
    }

    pub fn snapshot_at(&self, place: Match) -> Option<&Snapshot> {
        self[place.node].snapshot.as_ref().map(|kept| &kept.snapshot)
    }

    /// A snapshot that [`PrefixTree::best_snapshot`] found, which now counts as just used.
    pub fn use_snapshot(&mut self, place: Match) -> &Snapshot {
        let now = self.clock;
        self.change_rank(place.node, |rank| rank.last_used = now);
        self.touch(place.node);
        self.snapshot_at(place).expect("the node has a snapshot")
    }

    /// Keeps a snapshot of a sequence whose processed tokens end with `node`.
    pub(super) fn add_snapshot(
        &mut self,
        node: NodeId,
        sequence: &mut Sequence,
        reason: Reason,
        table: &mut PageTable,
    ) {
        let now = self.clock;
        if let Some(kept) = &mut self[node].snapshot {
            kept.reason = kept.reason.min(reason);
            self.change_rank(node, |rank| rank.last_used = now);
        } else {
            let rank = SnapshotRank { class: self.measure_class(node), last_used: now, node };
            let snapshot = Snapshot::take(sequence, table);
            self[node].snapshot = Some(Box::new(KeptSnapshot { snapshot, reason, rank }));
            self.snapshots.insert(rank);
        }
        self.thin(sequence, reason, table);
        sequence.last_snapshot = sequence.processed;
        while table.has_too_many_snapshots() && self.evict_snapshot(table, now) {}
    }

    /// Drops the periodic snapshots that a sequence has outgrown since it took or resumed from its last one.
    /// An interval that still keeps one keeps its latest.
    fn thin(&mut self, sequence: &Sequence, newest: Reason, table: &mut PageTable) {
        let (before, len) = (sequence.last_snapshot, sequence.processed);
        for start in (0..len).step_by(INTERVAL) {
            let is_kept = keeps_periodic(start, len);
            let is_new = start + INTERVAL > before;
            if !is_new && is_kept == keeps_periodic(start, before) {
                continue;
            }
            let interval = start..len.min(start + INTERVAL);
            let mut periodic = self.periodic_snapshots(sequence, interval);
            let is_superseded = newest == Reason::Periodic && start + INTERVAL > len;
            if is_kept && !is_superseded {
                periodic.pop();
            }
            periodic.into_iter().for_each(|node| self.remove_snapshot(node, table));
        }
    }

    fn periodic_snapshots(&self, sequence: &Sequence, lengths: Range<usize>) -> Vec<NodeId> {
        let is_wanted = |&node: &NodeId| {
            let is_periodic = |kept: &KeptSnapshot| kept.reason == Reason::Periodic;
            lengths.contains(&self[node].end)
                && self[node].snapshot.as_deref().is_some_and(is_periodic)
        };
        let start = sequence.cursor.node_before(lengths.start);
        let nodes = self.descend(start, &sequence.keys[..lengths.end]).map(|place| place.node);
        nodes.filter(is_wanted).collect()
    }

    /// Of the snapshots last used before `time`, drops the one that spares the fewest tokens for its age. Says
    /// whether there was one.
    pub fn evict_snapshot(&mut self, table: &mut PageTable, time: u64) -> bool {
        while let Some(SnapshotRank { class, node, .. }) = self.least_worthy(time) {
            // It is worth more than it was if the snapshot before it has gone since.
            let measured = self.measure_class(node);
            if measured > class {
                self.change_rank(node, |rank| rank.class = measured);
            } else {
                self.remove_snapshot(node, table);
                self.prune(node, table);
                return true;
            }
        }
        false
    }

    fn least_worthy(&self, time: u64) -> Option<SnapshotRank> {
        let oldest_of_each_class = successors(self.snapshots.first(), |last| {
            self.snapshots
                .range(SnapshotRank { class: last.class + 1, ..Default::default() }..)
                .next()
        });
        let worth =
            |rank: &&SnapshotRank| (1 << (rank.class + 32)) / (self.clock + 1 - rank.last_used);
        oldest_of_each_class.filter(|rank| rank.last_used < time).min_by_key(worth).copied()
    }

    fn measure_class(&self, node: NodeId) -> u32 {
        let earlier = self.ancestry(node).skip(1).find(|&node| self[node].snapshot.is_some());
        (self[node].end - earlier.map_or(0, |earlier| self[earlier].end)).ilog2()
    }

    fn change_rank(&mut self, node: NodeId, change: impl FnOnce(&mut SnapshotRank)) {
        let rank = &mut self.nodes[node].snapshot.as_mut().expect("the node has a snapshot").rank;
        self.snapshots.remove(rank);
        change(rank);
        self.snapshots.insert(*rank);
    }

    pub(super) fn remove_snapshot(&mut self, node: NodeId, table: &mut PageTable) {
        if let Some(kept) = self[node].snapshot.take() {
            self.snapshots.remove(&kept.rank);
            kept.snapshot.release(table);
        }
    }
}
