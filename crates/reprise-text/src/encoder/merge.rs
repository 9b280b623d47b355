//! The loop that BPE and SentencePiece share: join the best adjacent pair until none is left.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::budget::Budget;

/// A stretch of a word, and its token if the vocabulary has one.
#[derive(Clone, Copy)]
pub(super) struct Symbol {
    pub id: Option<u32>,
    pub start: usize,
    pub end: usize,
}

/// What two adjacent symbols may become. The lowest rank goes first, and then the leftmost.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Merge {
    pub rank: u32,
    pub id: u32,
}

/// Buffers that one text's words share.
pub(super) struct Merger<'a> {
    budget: &'a Budget,
    nodes: Vec<Node>,
    /// Rank and left node. An entry is stale if that node's `merge` no longer has that rank.
    queue: BinaryHeap<Reverse<(u32, usize)>>,
}

struct Node {
    symbol: Symbol,
    previous: Option<usize>,
    next: usize,
    /// How this symbol joins the next.
    merge: Option<Merge>,
}

impl<'a> Merger<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        Self { budget, nodes: Vec::new(), queue: BinaryHeap::new() }
    }

    /// Adds a symbol to the end of the word.
    pub fn push(&mut self, symbol: Symbol) {
        let at = self.nodes.len();
        self.nodes.push(Node { symbol, previous: at.checked_sub(1), next: at + 1, merge: None });
    }

    /// Merges the word in O(n log n), passes each final symbol to `emit`, and starts a new word.
    /// Once encoding is cancelled the merging stops short, and the caller must discard the result.
    pub fn finish(
        &mut self,
        rule: impl Fn(Symbol, Symbol) -> Option<Merge>,
        mut emit: impl FnMut(Symbol),
    ) {
        for left in 0..self.nodes.len() {
            self.offer(left, &rule);
        }
        while !self.budget.is_cancelled()
            && let Some(Reverse((rank, left))) = self.queue.pop()
        {
            let Some(merge) = self.nodes[left].merge.filter(|m| m.rank == rank) else { continue };
            let right = self.nodes[left].next;
            let Node { symbol: Symbol { end, .. }, next, .. } = self.nodes[right];
            self.nodes[right].merge = None;
            if let Some(after) = self.nodes.get_mut(next) {
                after.previous = Some(left);
            }
            let node = &mut self.nodes[left];
            (node.symbol.id, node.symbol.end, node.next) = (Some(merge.id), end, next);
            if let Some(previous) = node.previous {
                self.offer(previous, &rule);
            }
            self.offer(left, &rule);
        }
        let mut at = 0;
        while let Some(node) = self.nodes.get(at) {
            emit(node.symbol);
            at = node.next;
        }
        self.nodes.clear();
    }

    fn offer(&mut self, left: usize, rule: impl Fn(Symbol, Symbol) -> Option<Merge>) {
        let node = &self.nodes[left];
        let merge = self.nodes.get(node.next).and_then(|right| rule(node.symbol, right.symbol));
        self.nodes[left].merge = merge;
        self.queue.extend(merge.map(|merge| Reverse((merge.rank, left))));
    }
}

/// One symbol for each character of `word`.
pub(super) fn characters(
    word: &str,
    id: impl Fn(&str) -> Option<u32>,
) -> impl Iterator<Item = Symbol> {
    word.char_indices().map(move |(start, letter)| {
        let end = start + letter.len_utf8();
        Symbol { id: id(&word[start..end]), start, end }
    })
}
