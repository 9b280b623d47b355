//! A radix tree from tokens to pages and snapshots, with one page's tokens on each edge.

mod snapshots;

use arrayvec::ArrayVec;
use reprise_backend::{PAGE_TOKENS, PageId};

use super::pages::{Holder, PageTable};
use super::sequences::Sequence;
use super::snapshot::{Reason, Snapshot};
use crate::sampling::Score;

type NodeId = usize;

const ROOT: NodeId = 0;

/// Only a node with a full page has children. A vacant one has no tokens.
#[derive(Default)]
pub struct Node {
    scope: u64,
    tokens: ArrayVec<u32, PAGE_TOKENS>,
    /// One for each group of layers that see all positions.
    pub pages: Vec<PageId>,
    /// Those whose last token is one of this node's.
    snapshots: Vec<Snapshot>,
    /// The tokens' scores, as far as known.
    pub scores: Vec<Option<Score>>,
    /// Final hidden vectors, each after so many of the tokens.
    hidden: Vec<(usize, Box<[f32]>)>,
    parent: NodeId,
    children: Vec<NodeId>,
    last_used: u64,
}

impl Node {
    pub fn hidden(&self, after: usize) -> Option<&[f32]> {
        self.hidden.iter().find(|kept| kept.0 == after).map(|kept| &*kept.1)
    }
}

pub struct PrefixIndex {
    nodes: Vec<Node>,
    vacant: Vec<NodeId>,
    clock: u64,
}

impl PrefixIndex {
    pub fn new() -> Self {
        Self { nodes: vec![Node::default()], vacant: Vec::new(), clock: 0 }
    }

    /// The nodes along the longest match with `tokens`, each with the number of its tokens that match.
    pub fn path(&self, scope: u64, tokens: &[u32]) -> impl Iterator<Item = (&Node, usize)> {
        let mut parent = Some(ROOT);
        tokens.chunks(PAGE_TOKENS).map_while(move |page| {
            let (id, matched) = self.closest_child(parent?, scope, page)?;
            parent = (matched == PAGE_TOKENS).then_some(id);
            Some((&self.nodes[id], matched))
        })
    }

    fn children(&self, parent: NodeId, scope: u64) -> impl Iterator<Item = NodeId> {
        self.nodes[parent].children.iter().copied().filter(move |&id| self.nodes[id].scope == scope)
    }

    /// Among equal matches the first, so that a lookup finds what an insertion left.
    fn closest_child(&self, parent: NodeId, scope: u64, page: &[u32]) -> Option<(NodeId, usize)> {
        let matched = |id: NodeId| (id, common_prefix(&self.nodes[id].tokens, page));
        let matches = self.children(parent, scope).map(matched);
        matches.filter(|found| found.1 > 0).min_by_key(|found| PAGE_TOKENS - found.1)
    }

    /// Records a sequence's processed tokens. Where a full page is already here, the sequence swaps its
    /// own for it: their bytes are equal. With a reason, a snapshot is taken too.
    pub fn insert(
        &mut self,
        sequence: &mut Sequence,
        reason: Option<Reason>,
        table: &mut PageTable,
    ) {
        self.clock += 1;
        let mut parent = ROOT;
        for start in (0..sequence.processed).step_by(PAGE_TOKENS) {
            let end = sequence.processed.min(start + PAGE_TOKENS);
            let tokens = &sequence.tokens[start..end];
            let id = match self.closest_child(parent, sequence.scope, tokens) {
                Some((id, matched)) if matched == tokens.len().min(self.nodes[id].tokens.len()) => {
                    id
                }
                _ => self.add_child(parent, sequence.scope),
            };
            let node = &mut self.nodes[id];
            let own = sequence.pages[..table.geometry.full_groups]
                .iter_mut()
                .map(|list| &mut list[start / PAGE_TOKENS]);
            if node.tokens.len() < tokens.len() {
                node.tokens = tokens.iter().copied().collect();
                node.pages.drain(..).for_each(|page| table.let_go(page, Holder::Node));
                node.pages.extend(own.map(|page| table.hold(*page, Holder::Node)));
            } else if tokens.len() == PAGE_TOKENS {
                own.zip(&node.pages).for_each(|(own, &page)| table.replace(own, page));
            }
            for (at, score) in sequence.scores.iter().take(end).skip(start).enumerate() {
                if score.is_some() {
                    node.scores.resize(PAGE_TOKENS, None);
                    node.scores[at] = *score;
                }
            }
            for after in 1..=end - start {
                if let (Some(hidden), None) = (sequence.hidden(start + after), node.hidden(after)) {
                    node.hidden.push((after, hidden.into()));
                }
            }
            node.last_used = self.clock;
            parent = id;
        }
        if let Some(reason) = reason {
            self.add_snapshot(parent, sequence, reason, table);
        }
    }

    fn add_child(&mut self, parent: NodeId, scope: u64) -> NodeId {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.nodes.push(Node::default());
            // Eviction happens in steady steps, which must not allocate.
            self.vacant.reserve(self.nodes.len());
            self.nodes.len() - 1
        });
        (self.nodes[id].parent, self.nodes[id].scope) = (parent, scope);
        self.nodes[parent].children.push(id);
        id
    }

    /// Drops the least recently used leaf of those whose first page is `wanted`. Says whether there was one.
    pub fn evict(
        &mut self,
        table: &mut PageTable,
        wanted: impl Fn(&PageTable, Option<&PageId>) -> bool,
    ) -> bool {
        let is_candidate = |node: &Node| {
            let is_leaf = node.children.is_empty() && !node.tokens.is_empty();
            is_leaf && wanted(table, node.pages.first())
        };
        let leaves = self.nodes.iter().enumerate().filter(|(_, node)| is_candidate(node));
        let Some((id, _)) = leaves.min_by_key(|(_, node)| node.last_used) else { return false };
        self.remove_leaf(id, table);
        true
    }

    /// Returns its parent.
    fn remove_leaf(&mut self, id: NodeId, table: &mut PageTable) -> NodeId {
        let node = std::mem::take(&mut self.nodes[id]);
        node.pages.iter().for_each(|&page| table.let_go(page, Holder::Node));
        node.snapshots.into_iter().for_each(|snapshot| snapshot.release(table));
        self.nodes[node.parent].children.retain(|&child| child != id);
        self.vacant.push(id);
        node.parent
    }

    #[cfg(test)]
    pub fn pages(&self) -> impl Iterator<Item = PageId> {
        let in_snapshots =
            self.nodes.iter().flat_map(|node| &node.snapshots).flat_map(Snapshot::pages);
        self.nodes.iter().flat_map(|node| &node.pages).copied().chain(in_snapshots)
    }
}

/// The length of the longest common prefix.
pub fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
