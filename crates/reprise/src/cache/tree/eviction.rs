//! Removes nodes, least recently used first.

use super::{Node, NodeId, PrefixTree};
use crate::cache::pages::{Holder, PageTable};

/// The size of the table of removed nodes, in which a later one takes an earlier one's place. It tells an evicted
/// prompt from a new one, for about the last million tokens.
pub const REMEMBERED: usize = 1 << 16;

/// A content key's place in that table, and what stands there for it.
fn record_of(key: u128) -> (usize, u64) {
    (key as usize % REMEMBERED, (key >> 64) as u64)
}

impl PrefixTree {
    /// Whether a prefix with this content key is known to have been dropped.
    pub fn was_evicted(&self, key: u128) -> bool {
        let (place, record) = record_of(key);
        self.evicted[place] == record
    }

    /// Removes all the nodes below one that no cursor has passed.
    pub(super) fn remove_descendants(&mut self, node: NodeId, table: &mut PageTable) {
        let (mut listed, mut visited) = (vec![node], 0);
        while let Some(&parent) = listed.get(visited) {
            listed.extend(self[parent].children.values());
            visited += 1;
        }
        listed[1..].iter().rev().for_each(|&leaf| _ = self.remove_leaf(leaf, table));
    }

    /// Drops the least recently used leaf that no cursor has passed. Says whether there was one.
    pub fn evict_leaf(&mut self, table: &mut PageTable) -> bool {
        self.unpinned.oldest().map(|leaf| self.remove_leaf(leaf, table)).is_some()
    }

    /// Marks a node as just used, and then its unpinned ancestors, which must outlast it.
    pub(super) fn touch(&mut self, node: NodeId) {
        let mut next = Some(node);
        while let Some(node) = next.filter(|&node| self[node].pins == 0) {
            self.unpinned.remove(node);
            self.unpinned.push(node);
            next = self[node].parent;
        }
    }

    /// Removes a node and its ancestors as far as they hold nothing and lead to nothing. That is the root of an
    /// empty partition, or a way to no snapshot in a model whose layers all have windows.
    pub(super) fn prune(&mut self, node: NodeId, table: &mut PageTable) {
        let is_bare = |node: &Node| {
            node.pins == 0
                && node.children.is_empty()
                && node.pages.is_empty()
                && node.snapshot.is_none()
        };
        let mut next = Some(node);
        while let Some(node) = next.filter(|&node| is_bare(&self[node])) {
            next = self.remove_leaf(node, table);
        }
    }

    /// Returns its parent.
    fn remove_leaf(&mut self, id: NodeId, table: &mut PageTable) -> Option<NodeId> {
        self.remove_snapshot(id, table);
        self.unpinned.remove(id);
        self.vacant.push(id);
        let leaf = std::mem::take(&mut self[id]);
        let Some(parent) = leaf.parent else {
            self.roots.remove(&leaf.partition);
            return None;
        };
        if !leaf.partition.is_transient {
            let (place, record) = record_of(leaf.key);
            self.evicted[place] = record;
        }
        let parent = &mut self[parent];
        parent.children.remove(&leaf.tokens[0]);
        if parent.children.is_empty() && !parent.ends_page() {
            parent.pages = leaf.pages;
        } else {
            leaf.pages.into_iter().for_each(|page| table.release(page, Holder::Node));
        }
        leaf.parent
    }
}
