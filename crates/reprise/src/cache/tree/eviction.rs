//! Removes nodes, least recently used first.

use super::{Node, NodeId, PrefixTree};
use crate::cache::pages::{Holder, PageTable};

impl PrefixTree {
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
