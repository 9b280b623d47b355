//! The tree's snapshots: adding, finding and thinning them.

use reprise_backend::PAGE_TOKENS;

use super::{Node, NodeId, PrefixIndex, ROOT, common_prefix};
use crate::cache::geometry::Geometry;
use crate::cache::pages::PageTable;
use crate::cache::sequences::Sequence;
use crate::cache::snapshot::{self, INTERVAL, Reason, Snapshot};

/// A node, and a place among its snapshots.
type SnapshotId = (NodeId, usize);

impl PrefixIndex {
    pub(super) fn add_snapshot(
        &mut self,
        id: NodeId,
        sequence: &mut Sequence,
        reason: Reason,
        table: &mut PageTable,
    ) {
        let (len, snapshots) = (sequence.processed, &mut self.nodes[id].snapshots);
        sequence.last_snapshot = len;
        match snapshots.iter_mut().find(|snapshot| snapshot.len == len) {
            Some(known) => (known.reason, known.last_used) = (known.reason.min(reason), self.clock),
            None => snapshots.push(Snapshot::take(sequence, reason, self.clock, table)),
        }
        // Of the earlier routine ones, each interval keeps its last at most.
        let (mut id, mut later) = (id, len);
        while id != ROOT {
            let is_thinned = |snapshot: &mut Snapshot| {
                let is_routine = snapshot.reason == Reason::Routine && snapshot.len < len;
                let is_kept = snapshot::is_routine_kept(snapshot.len, len.max(snapshot.len))
                    && (snapshot.len / INTERVAL < later / INTERVAL || reason == Reason::Landmark);
                later = if is_routine && is_kept { snapshot.len } else { later };
                is_routine && !is_kept
            };
            self.nodes[id]
                .snapshots
                .extract_if(.., is_thinned)
                .for_each(|snapshot| snapshot.release(table));
            id = self.nodes[id].parent;
        }
        while table.has_too_many_snapshots() && self.evict_snapshot(table, self.clock) {}
    }

    /// The longest prefix of `tokens` that a snapshot serves, and where that snapshot is.
    pub fn best_snapshot(
        &self,
        scope: u64,
        tokens: &[u32],
        geometry: &Geometry,
    ) -> Option<(usize, SnapshotId)> {
        let (mut best, mut parent, mut last) = (None, ROOT, None);
        for (start, page) in (0..).step_by(PAGE_TOKENS).zip(tokens.chunks(PAGE_TOKENS)) {
            // A snapshot may lie in a sibling that parts from these tokens after it.
            for id in self.children(parent, scope) {
                let end = start + common_prefix(&self.nodes[id].tokens, page);
                let found = self.snapshots_in(id).filter(|found| found.0 <= end).max();
                best = best.max(found);
            }
            let Some((id, matched)) = self.closest_child(parent, scope, page) else { break };
            (parent, last) = (id, Some((id, start, start + matched)));
            if matched < PAGE_TOKENS {
                break;
            }
        }
        // A window that has not moved since then serves shorter sequences too.
        let (id, start, len) = last?;
        let mut below = vec![(id, start)];
        while let Some((id, start)) = below.pop().filter(|_| best.is_none_or(|best| best.0 < len)) {
            let serves =
                |longer: usize| longer > len && snapshot::reaches_back(geometry, longer, len);
            let found = self.snapshots_in(id).find(|found| serves(found.0));
            best = found.map(|found| (len, found.1)).or(best);
            let next = start + PAGE_TOKENS;
            below.extend(
                self.nodes[id].children.iter().filter(|_| serves(next + 1)).map(|&id| (id, next)),
            );
        }
        best
    }

    fn snapshots_in(&self, id: NodeId) -> impl Iterator<Item = (usize, SnapshotId)> {
        (0..)
            .zip(&self.nodes[id].snapshots)
            .map(move |(index, snapshot)| (snapshot.len, (id, index)))
    }

    pub fn use_snapshot(&mut self, (id, index): SnapshotId) -> &Snapshot {
        let node = &mut self.nodes[id];
        (node.last_used, node.snapshots[index].last_used) = (self.clock, self.clock);
        &node.snapshots[index]
    }

    /// Of those last used before `time`, drops the snapshot that spares the fewest tokens for its age. Says
    /// whether there was one.
    pub fn evict_snapshot(&mut self, table: &mut PageTable, time: u64) -> bool {
        let worth = |&(len, (id, index)): &(usize, SnapshotId)| {
            let ancestors =
                std::iter::successors(Some(id), |&id| (id != ROOT).then(|| self.nodes[id].parent));
            let before =
                |id| self.snapshots_in(id).map(|found| found.0).filter(|&other| other < len).max();
            let spared = len - ancestors.filter_map(before).next().unwrap_or(0);
            ((spared as u64) << 32) / (self.clock + 1 - self.nodes[id].snapshots[index].last_used)
        };
        let all = (0..self.nodes.len()).flat_map(|id| self.snapshots_in(id));
        let old = all.filter(|&(_, (id, index))| self.nodes[id].snapshots[index].last_used < time);
        let Some((_, (mut id, index))) = old.min_by_key(worth) else { return false };
        self.nodes[id].snapshots.swap_remove(index).release(table);
        // Where all layers have windows, a node has no page, and only leads to snapshots.
        let is_bare = |node: &Node| {
            node.pages.is_empty() && node.children.is_empty() && node.snapshots.is_empty()
        };
        while id != ROOT && is_bare(&self.nodes[id]) {
            id = self.remove_leaf(id, table);
        }
        true
    }
}
