//! The prefix tree: a radix tree from tokens to what was computed for them, with a root for each partition.
//!
//! A node's tokens never cross the edge of a page. A node also ends where two sequences diverge, and where a
//! hidden vector or a snapshot was kept. No operation here looks at more of the tree than its own tokens lead to.
//! Where a sequence has a picture, the tokens here are its tile's key.

#[cfg(test)]
mod audit;
mod cursor;
mod eviction;
mod insertion;
mod lru;
mod phrases;
mod snapshots;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::iter::successors;
use std::ops::{Index, IndexMut};

use arrayvec::ArrayVec;
use reprise_backend::{Adapter, PAGE_TOKENS, PageId};
use xxhash_rust::xxh3::xxh3_128;

pub use self::cursor::Cursor;
use self::lru::Lru;
pub use self::phrases::{Continuation, phrase_hints};
use self::snapshots::{KeptSnapshot, SnapshotRank};
use super::Partition;
use crate::sampling::Score;

type NodeId = usize;

#[derive(Default)]
pub struct Node {
    /// Tells this node from others that had the same id. A vacant node has 0.
    serial: u64,
    partition: Partition,
    parent: Option<NodeId>,
    /// By their first token.
    children: BTreeMap<u32, NodeId>,
    tokens: ArrayVec<u32, PAGE_TOKENS>,
    /// The length of the prefix that ends with this node.
    end: usize,
    /// The content key of that prefix, if it is made of whole pages.
    key: u128,
    /// A page for each group of layers that see all positions. A node that ends within a page has them only
    /// while it is a leaf, since the pages of any child hold its tokens too.
    pages: Vec<PageId>,
    /// Empty, or an entry for each token.
    scores: Vec<Option<Score>>,
    /// The final hidden vector after its last token.
    hidden: Option<Box<[f32]>>,
    /// The snapshot after its last token.
    snapshot: Option<Box<KeptSnapshot>>,
    /// The cursors that have passed it. They keep it from eviction.
    pins: u32,
}

impl Node {
    fn start(&self) -> usize {
        self.end - self.tokens.len()
    }

    fn ends_page(&self) -> bool {
        self.end.is_multiple_of(PAGE_TOKENS)
    }
}

/// The place in the tree after `len` tokens. It lies at the end of its node, or within it.
#[derive(Clone, Copy)]
pub struct Match {
    node: NodeId,
    pub len: usize,
}

/// A [`Match`] that can be kept while the tree changes. It does not keep its place from eviction.
#[derive(Clone, Copy)]
pub struct Bookmark {
    place: Match,
    serial: u64,
}

pub struct PrefixTree {
    nodes: Vec<Node>,
    vacant: Vec<NodeId>,
    roots: HashMap<Partition, NodeId>,
    /// The nodes without pins, in the order of eviction. Each stands before its parent, so the first is a leaf.
    unpinned: Lru,
    snapshots: BTreeSet<SnapshotRank>,
    /// For drafts: see `phrases`.
    hints: Vec<u32>,
    /// The keys of nodes that were removed: see `eviction`.
    evicted: Vec<u64>,
    fingerprints: HashMap<Option<Adapter>, u128>,
    /// Counts insertions, which gives snapshots their age.
    clock: u64,
    last_serial: u64,
    #[cfg(test)]
    visits: std::sync::atomic::AtomicUsize,
}

impl PrefixTree {
    pub fn new(fingerprints: HashMap<Option<Adapter>, u128>, hints: usize) -> Self {
        Self {
            nodes: Vec::new(),
            vacant: Vec::new(),
            roots: HashMap::new(),
            unpinned: Lru::default(),
            snapshots: BTreeSet::new(),
            hints: vec![0; hints],
            evicted: vec![0; eviction::REMEMBERED],
            fingerprints,
            clock: 0,
            last_serial: 0,
            #[cfg(test)]
            visits: 0.into(),
        }
    }

    /// The longest match with `tokens`, which are the cursor's own or a prefix of them.
    pub fn find(&self, cursor: &Cursor, tokens: &[u32]) -> Match {
        let start = cursor.node_before(tokens.len());
        self.descend(start, tokens).last().expect("the start is a match")
    }

    /// The longest match that `tokens` would have in their scope with another adapter.
    pub fn longest_with_other_adapter(&self, own: Partition, tokens: &[u32]) -> usize {
        let others = self.fingerprints.keys().filter(|&&adapter| adapter != own.adapter);
        let roots = others.filter_map(|&adapter| self.roots.get(&Partition { adapter, ..own }));
        let matches = roots.filter_map(|&root| self.descend(root, tokens).last());
        matches.map(|found| found.len).max().unwrap_or(0)
    }

    /// Whether any cached tokens follow a match.
    pub fn goes_on(&self, place: Match) -> bool {
        place.len < self[place.node].end || !self[place.node].children.is_empty()
    }

    /// The full groups' pages at `index` of a sequence whose match reaches into that page.
    pub fn pages(&self, cursor: &Cursor, tokens: &[u32], index: usize) -> &[PageId] {
        let end = tokens.len().min((index + 1) * PAGE_TOKENS);
        self.pages_at(self.find(cursor, &tokens[..end]))
    }

    /// The full groups' pages that hold the last token of a match.
    pub fn pages_at(&self, place: Match) -> &[PageId] {
        let mut node = &self[place.node];
        while !node.ends_page()
            && let Some(&child) = node.children.values().next()
        {
            node = &self[child];
        }
        &node.pages
    }

    /// The final hidden vector after a match, if it was kept.
    pub fn hidden(&self, place: Match) -> Option<&[f32]> {
        let node = &self[place.node];
        node.hidden.as_deref().filter(|_| node.end == place.len)
    }

    /// The scores of `tokens` from position `from` on, up to the first that is not known.
    pub fn scores<'a>(
        &'a self,
        cursor: &Cursor,
        tokens: &'a [u32],
        from: usize,
    ) -> impl Iterator<Item = Score> + use<'a> {
        let scores_in = move |place: Match| {
            let node = &self[place.node];
            let score = |position| node.scores.get(position - node.start()).copied().flatten();
            (from.max(node.start())..place.len).map(score)
        };
        self.descend(cursor.node_before(from), tokens).flat_map(scores_in).map_while(|score| score)
    }

    /// The content key of the first `pages` pages that a cursor has passed.
    pub fn key_after(&self, cursor: &Cursor, pages: usize) -> u128 {
        assert!(pages <= cursor.pages());
        self[cursor.node_before(pages * PAGE_TOKENS)].key
    }

    pub fn bookmark(&self, place: Match) -> Bookmark {
        Bookmark { place, serial: self[place.node].serial }
    }

    /// A bookmark's place, unless it has been evicted.
    pub fn follow_bookmark(&self, Bookmark { place, serial }: Bookmark) -> Option<Match> {
        (self[place.node].serial == serial).then_some(place)
    }

    /// The matches with `tokens` from the end of node `start` on, one for each node.
    fn descend(&self, start: NodeId, tokens: &[u32]) -> impl Iterator<Item = Match> {
        successors(Some(Match { node: start, len: self[start].end }), |last| {
            let parent = &self[last.node];
            let next = tokens.get(last.len).filter(|_| last.len == parent.end)?;
            let &node = parent.children.get(next)?;
            let matched = common_prefix(&self[node].tokens, &tokens[last.len..]);
            Some(Match { node, len: last.len + matched })
        })
    }

    /// A node, its parent, and so on up to the root.
    fn ancestry(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        successors(Some(node), |&node| self[node].parent)
    }
}

impl Index<NodeId> for PrefixTree {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        #[cfg(test)]
        self.count_visit();
        &self.nodes[node]
    }
}

impl IndexMut<NodeId> for PrefixTree {
    fn index_mut(&mut self, node: NodeId) -> &mut Node {
        #[cfg(test)]
        self.count_visit();
        &mut self.nodes[node]
    }
}

/// The content key of up to a page of `tokens` that follow the prefix whose key is `previous`. The disk cache
/// names its files by it, so it is part of that format.
pub fn page_key(previous: u128, tokens: &[u32]) -> u128 {
    let mut bytes = ArrayVec::<u8, { size_of::<u128>() + PAGE_TOKENS * size_of::<u32>() }>::new();
    bytes.extend(previous.to_le_bytes());
    bytes.extend(tokens.iter().flat_map(|token| token.to_le_bytes()));
    xxh3_128(&bytes)
}

/// The length of the longest common prefix.
pub fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
