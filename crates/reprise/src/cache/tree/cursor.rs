//! A sequence's place in the tree, from which each lookup goes on instead of starting at the root.

use reprise_backend::PAGE_TOKENS;

use super::{Match, Node, NodeId, PrefixTree};
use crate::cache::Partition;
use crate::cache::pages::PageTable;

/// The whole pages of a sequence that the tree is known to have. Every node on the way is pinned.
#[derive(Default)]
pub struct Cursor {
    /// The root, and then the node in which each page ends.
    pub(super) path: Vec<NodeId>,
    /// For so many of those pages, the sequence holds the very pages that the tree does. The rest of the path
    /// is lookahead: tokens that are cached, but that the sequence has not taken.
    pub published: usize,
}

impl Cursor {
    pub fn with_capacity(pages: usize) -> Self {
        Self { path: Vec::with_capacity(pages + 1), published: 0 }
    }

    /// The pages that it has passed.
    pub fn pages(&self) -> usize {
        self.path.len().saturating_sub(1)
    }

    /// The pages that two cursors have both passed, or `None` if they are in different partitions.
    pub fn shared_pages(&self, other: &Self) -> Option<usize> {
        // Two paths never meet again once they have parted, so a binary search finds the place.
        let (mut shared, mut end) = (0, self.path.len().min(other.path.len()));
        while shared < end {
            let middle = shared.midpoint(end);
            if self.path[middle] == other.path[middle] {
                shared = middle + 1;
            } else {
                end = middle;
            }
        }
        shared.checked_sub(1)
    }

    /// The last node of the path that ends at or before `len` tokens.
    pub(super) fn node_before(&self, len: usize) -> NodeId {
        self.path[self.pages().min(len / PAGE_TOKENS)]
    }

    pub(super) fn tip(&self) -> NodeId {
        self.path[self.pages()]
    }
}

impl PrefixTree {
    /// Sets a new cursor at the root of its partition.
    pub fn attach(&mut self, cursor: &mut Cursor, partition: Partition) {
        let root = self.roots.get(&partition).copied().unwrap_or_else(|| {
            let key = self.fingerprints[&partition.adapter] ^ u128::from(partition.scope) << 64;
            let root = self.add_node(Node { partition, key, ..Node::default() });
            self.roots.insert(partition, root);
            root
        });
        self.pin(root);
        cursor.path.push(root);
    }

    /// Takes a cursor that is back at its root out of the tree.
    pub fn detach(&mut self, cursor: &mut Cursor, table: &mut PageTable) {
        let root = cursor.path.pop().expect("the cursor is attached");
        self.unpin(root);
        if self[root].partition.is_transient && self[root].pins == 0 {
            self.remove_descendants(root, table);
        }
        self.prune(root, table);
    }

    /// Moves a cursor along the longest match with its sequence's `tokens`, and returns that match.
    pub fn seek(&mut self, cursor: &mut Cursor, tokens: &[u32]) -> Match {
        let found = self.find(cursor, tokens);
        self.advance(cursor, found);
        found
    }

    /// Moves a fork's new cursor to where its parent's is.
    pub fn follow(&mut self, cursor: &mut Cursor, parent: &Cursor) {
        self.advance(cursor, Match { node: parent.tip(), len: parent.pages() * PAGE_TOKENS });
        cursor.published = parent.published;
    }

    /// Moves a cursor on to the last whole page of a match, unless it is there or further already.
    pub(super) fn advance(&mut self, cursor: &mut Cursor, to: Match) {
        let (old_tip, pages) = (cursor.tip(), to.len / PAGE_TOKENS);
        if pages <= cursor.pages() {
            return;
        }
        cursor.path.resize(pages + 1, old_tip);
        let mut node = to.node;
        while node != old_tip {
            let Node { end, parent, .. } = self[node];
            if end <= pages * PAGE_TOKENS {
                self.pin(node);
                if end.is_multiple_of(PAGE_TOKENS) {
                    cursor.path[end / PAGE_TOKENS] = node;
                }
            }
            node = parent.expect("the match lies below the cursor");
        }
    }

    /// Moves a cursor back to its first `pages` pages. What it leaves counts as just used.
    pub fn retreat(&mut self, cursor: &mut Cursor, pages: usize, table: &mut PageTable) {
        if pages >= cursor.pages() {
            return;
        }
        let old_tip = cursor.tip();
        cursor.path.truncate(pages + 1);
        let mut node = old_tip;
        // Going upwards puts each node before its parent in the order of eviction.
        while node != cursor.tip() {
            self.unpin(node);
            node = self[node].parent.expect("the new tip lies above the old one");
        }
        self.prune(old_tip, table);
    }

    fn pin(&mut self, node: NodeId) {
        self[node].pins += 1;
        if self[node].pins == 1 {
            self.unpinned.remove(node);
        }
    }

    fn unpin(&mut self, node: NodeId) {
        self[node].pins -= 1;
        if self[node].pins == 0 {
            self.unpinned.push(node);
        }
    }
}
