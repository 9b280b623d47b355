//! An index of the tree's text, which finds what followed a few tokens anywhere in a partition.
//!
//! It is a table of hints: the hash of a phrase leads to the node that was last seen to go on from it. Nothing is
//! removed from it, and a hint counts only as far as that node's partition and tokens bear it out.

use arrayvec::ArrayVec;
use reprise_backend::PAGE_TOKENS;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{NodeId, PrefixTree};
use crate::cache::Partition;
use crate::vision::FIRST_KEY;

/// The lengths of the phrases, longest first. A short one is found sooner, and a long one is seldom ambiguous.
const LENGTHS: [usize; 2] = [12, 4];
/// Hints for each page of the pool, whose phrases fill half of them.
const HINTS_PER_PAGE: usize = 2 * LENGTHS.len() * PAGE_TOKENS;
/// A larger pool's older phrases give way to newer ones. Its table takes 16 MiB.
const MOST_INDEXED_PAGES: usize = 1 << 16;

/// A node's page up to the node's end, after a phrase's length of what precedes it.
type Window = ArrayVec<u32, { LENGTHS[0] + PAGE_TOKENS }>;

/// The size of the table for a pool of so many pages.
pub fn phrase_hints(pages: usize) -> usize {
    pages.min(MOST_INDEXED_PAGES) * HINTS_PER_PAGE
}

/// What followed the end of some text.
pub struct Continuation {
    /// How many tokens at the text's end were the same, up to the longest phrase.
    pub match_len: usize,
    pub tokens: ArrayVec<u32, PAGE_TOKENS>,
}

impl PrefixTree {
    /// Adds the phrases that a new leaf goes on from.
    pub(super) fn index_phrases(&mut self, leaf: NodeId) {
        let (partition, window) = (self[leaf].partition, self.window(leaf));
        for end in window.len() - self[leaf].tokens.len()..window.len() {
            for len in LENGTHS.into_iter().filter(|&len| len <= end) {
                if let Some(slot) = self.slot(partition, &window[end - len..end]) {
                    self.hints[slot] = leaf as u32;
                }
            }
        }
    }

    /// What followed the end of `text` elsewhere in `partition`, if that is known.
    pub fn continuation(&self, partition: Partition, text: &[u32]) -> Option<Continuation> {
        LENGTHS.into_iter().find_map(|len| {
            let phrase = &text[text.len().checked_sub(len)?..];
            let node = self.hints[self.slot(partition, phrase)?] as NodeId;
            let window =
                (self.nodes.get(node)?.partition == partition).then(|| self.window(node))?;
            let matched = |end: usize| {
                let pairs = window[..end].iter().rev().zip(text.iter().rev());
                pairs.take(LENGTHS[0]).take_while(|(a, b)| a == b).count()
            };
            let (match_len, next) = (0..window.len()).map(|end| (matched(end), end)).max()?;
            let first_child = |&node: &NodeId| self[node].children.values().next().copied();
            let later = std::iter::successors(first_child(&node), first_child);
            let tokens = window[next..].iter().chain(later.flat_map(|node| &self[node].tokens));
            (match_len >= len).then(|| Continuation {
                match_len,
                tokens: tokens
                    .take(PAGE_TOKENS)
                    .copied()
                    .take_while(|&it| it < FIRST_KEY)
                    .collect(),
            })
        })
    }

    /// `None` if nothing is indexed.
    fn slot(&self, partition: Partition, phrase: &[u32]) -> Option<usize> {
        let hash = || xxh3_64_with_seed(bytemuck::cast_slice(phrase), partition.seed()) as usize;
        (!self.hints.is_empty()).then(|| hash() % self.hints.len())
    }

    /// It covers the whole page, since a split may have moved a hint's tokens to a parent.
    fn window(&self, node: NodeId) -> Window {
        let len = LENGTHS[0] + (self[node].end + PAGE_TOKENS - 1) % PAGE_TOKENS + 1;
        let backwards = self.ancestry(node).flat_map(|node| self[node].tokens.iter().rev());
        let mut window = Window::from_iter(backwards.take(len).copied());
        window.reverse();
        window
    }
}
