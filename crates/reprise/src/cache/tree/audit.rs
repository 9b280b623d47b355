//! The tree's invariants, and a count of its work, for the tests.

use std::sync::atomic::Ordering;

use reprise_backend::PageId;

use super::{Cursor, Node, NodeId, PrefixTree};

impl PrefixTree {
    fn live(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter().enumerate().filter(|(_, node)| node.serial > 0)
    }

    pub fn node_count(&self) -> usize {
        self.live().count()
    }

    /// Each page, once for each node or snapshot that holds it.
    pub fn all_pages(&self) -> impl Iterator<Item = PageId> {
        self.live().flat_map(|(_, node)| {
            let in_snapshot = node.snapshot.iter().flat_map(|kept| kept.snapshot.pages());
            node.pages.iter().copied().chain(in_snapshot)
        })
    }

    /// Checks the pins against the cursors, and both orders of eviction against the nodes.
    pub fn assert_sound<'a>(&self, cursors: impl Iterator<Item = &'a Cursor>) {
        let mut pins = vec![0; self.nodes.len()];
        for cursor in cursors.filter(|cursor| !cursor.path.is_empty()) {
            self.ancestry(cursor.tip()).for_each(|node| pins[node] += 1);
        }
        let mut places = vec![usize::MAX; self.nodes.len()];
        self.unpinned.iter().enumerate().for_each(|(place, node)| places[node] = place);
        for (id, node) in self.live() {
            assert_eq!(node.pins, pins[id]);
            assert_eq!(node.pins == 0, places[id] < usize::MAX);
            if let Some(parent) = node.parent {
                assert_eq!(self.nodes[parent].children[&node.tokens[0]], id);
                assert!(places[id] <= places[parent], "a node outlasts its parent");
            }
        }
        let ranks = self.live().filter_map(|(_, node)| Some(node.snapshot.as_ref()?.rank));
        assert_eq!(self.snapshots, ranks.collect());
    }

    pub(super) fn count_visit(&self) {
        self.visits.fetch_add(1, Ordering::Relaxed);
    }

    pub fn visits(&self) -> usize {
        self.visits.load(Ordering::Relaxed)
    }
}
