//! Adds a sequence's work to the tree.

use reprise_backend::PAGE_TOKENS;

use super::{Match, Node, NodeId, PrefixTree, common_prefix, page_key};
use crate::cache::pages::{Holder, PageTable};
use crate::cache::sequence::Sequence;
use crate::cache::snapshot::Reason;

impl PrefixTree {
    /// Records the processed tokens that a sequence has not published yet. With a reason, it takes a snapshot
    /// after them too.
    pub fn insert(
        &mut self,
        sequence: &mut Sequence,
        reason: Option<Reason>,
        table: &mut PageTable,
    ) {
        self.clock += 1;
        let mut node = sequence.cursor.path[sequence.cursor.published];
        self.keep_outputs(node, sequence);
        while self[node].end < sequence.processed {
            node = self.step_down(node, sequence, table);
            self.keep_outputs(node, sequence);
            if self[node].ends_page() {
                // If the tree had this page already, the bytes are equal, and the sequence's copy can go.
                let index = self[node].end / PAGE_TOKENS - 1;
                for (list, &page) in sequence.pages.iter_mut().zip(&self[node].pages) {
                    table.replace(&mut list[index], page);
                }
            }
        }
        self.advance(&mut sequence.cursor, Match { node, len: sequence.processed });
        sequence.cursor.published = sequence.processed / PAGE_TOKENS;
        self.touch(node);
        if let Some(reason) = reason {
            self.add_snapshot(node, sequence, reason, table);
        }
        self.prune(node, table);
    }

    /// Finds or makes the child of `parent` that holds a sequence's next processed tokens, and no others.
    fn step_down(&mut self, parent: NodeId, sequence: &Sequence, table: &mut PageTable) -> NodeId {
        let start = self[parent].end;
        let page_end = (start + 1).next_multiple_of(PAGE_TOKENS);
        let hidden_len = sequence.hidden_len.filter(|&len| len > start).unwrap_or(usize::MAX);
        let end = sequence.processed.min(page_end).min(hidden_len);
        let Some(&child) = self[parent].children.get(&sequence.keys[start]) else {
            return self.add_leaf(parent, sequence, end, table);
        };
        let matched = common_prefix(&self[child].tokens, &sequence.keys[start..end]);
        if matched < self[child].tokens.len() { self.split(child, matched) } else { child }
    }

    /// Adds a child with a sequence's tokens and pages up to `end`.
    fn add_leaf(
        &mut self,
        parent: NodeId,
        sequence: &Sequence,
        end: usize,
        table: &mut PageTable,
    ) -> NodeId {
        let start = self[parent].end;
        let index = start / PAGE_TOKENS;
        let full_lists = &sequence.pages[..table.geometry.full_groups];
        let pages = full_lists.iter().map(|list| table.hold(list[index], Holder::Node)).collect();
        if !self[parent].ends_page() {
            self[parent].pages.drain(..).for_each(|page| table.release(page, Holder::Node));
        }
        let page_start = self.ancestry(parent).find(|&node| self[node].ends_page());
        let in_page = index * PAGE_TOKENS..end;
        let previous_key =
            self[page_start.expect("the root ends a page")].key ^ sequence.salt(in_page.clone());
        let leaf = self.add_node(Node {
            partition: sequence.partition,
            parent: Some(parent),
            tokens: sequence.keys[start..end].iter().copied().collect(),
            end,
            key: page_key(previous_key, &sequence.tokens[in_page]),
            pages,
            ..Node::default()
        });
        self[parent].children.insert(sequence.keys[start], leaf);
        self.index_phrases(leaf);
        leaf
    }

    /// Moves a node's first `count` tokens to a new parent, which it returns. The node keeps its id and its
    /// end, so cursors and bookmarks stay valid.
    fn split(&mut self, lower: NodeId, count: usize) -> NodeId {
        let node = &mut self[lower];
        let parent = node.parent.expect("a root has no tokens");
        let first_token = node.tokens[0];
        let upper = Node {
            partition: node.partition,
            parent: Some(parent),
            children: [(node.tokens[count], lower)].into(),
            end: node.start() + count,
            tokens: node.tokens.drain(..count).collect(),
            scores: node.scores.drain(..count.min(node.scores.len())).collect(),
            pins: node.pins,
            ..Node::default()
        };
        let upper = self.add_node(upper);
        self[lower].parent = Some(upper);
        self[parent].children.insert(first_token, upper);
        upper
    }

    /// Copies the hidden vector and the scores that a sequence has for a node's tokens.
    fn keep_outputs(&mut self, node: NodeId, sequence: &Sequence) {
        let node = &mut self[node];
        if node.hidden.is_none() {
            node.hidden = sequence.hidden(node.end).map(Into::into);
        }
        for (offset, position) in (node.start()..node.end).enumerate() {
            if let Some(score) = sequence.scores.get(position) {
                node.scores.resize(node.tokens.len(), None);
                node.scores[offset] = Some(score);
            }
        }
    }

    pub(super) fn add_node(&mut self, node: Node) -> NodeId {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.nodes.push(Node::default());
            self.unpinned.grow();
            // Eviction happens in steady steps, which must not allocate.
            self.vacant.reserve(self.nodes.len());
            self.nodes.len() - 1
        });
        if node.pins == 0 {
            self.unpinned.push(id);
        }
        self.last_serial += 1;
        self[id] = Node { serial: self.last_serial, ..node };
        id
    }
}
