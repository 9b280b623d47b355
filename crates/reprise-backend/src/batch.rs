//! The inputs of one step: chunks of any sequences, laid end to end.

use crate::{PAGE_TOKENS, PageId};

/// Which of a batch's rows a buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// One for each token.
    All,
    /// Those whose final hidden vector is wanted.
    Outputs,
}

/// One flat batch. It is sized once and refilled in place.
#[derive(Debug)]
pub struct Batch {
    tokens: Vec<u32>,
    positions: Vec<u32>,
    /// Each row's index into `page_lists`.
    chunks: Vec<u32>,
    /// Each chunk's start in `pages`, and the length of its list in each group.
    page_lists: Vec<(usize, usize)>,
    pages: Vec<PageId>,
    outputs: Vec<u32>,
}

impl Batch {
    /// Room for `tokens` rows, whose page lists have `pages` entries in all.
    pub fn with_capacity(tokens: usize, pages: usize) -> Self {
        Self {
            tokens: Vec::with_capacity(tokens),
            positions: Vec::with_capacity(tokens),
            chunks: Vec::with_capacity(tokens),
            page_lists: Vec::with_capacity(tokens),
            pages: Vec::with_capacity(pages),
            outputs: Vec::with_capacity(tokens),
        }
    }

    /// Empties the batch.
    pub fn clear(&mut self) {
        self.tokens.clear();
        self.positions.clear();
        self.chunks.clear();
        self.page_lists.clear();
        self.pages.clear();
        self.outputs.clear();
    }

    /// Adds a sequence's `tokens` from position `start`, of which the last `outputs` are output rows.
    /// `pages` has the sequence's page list for each group.
    pub fn push(&mut self, tokens: &[u32], start: usize, outputs: usize, pages: &[Vec<PageId>]) {
        let end = start + tokens.len();
        self.tokens.extend_from_slice(tokens);
        self.positions.extend(start as u32..end as u32);
        self.chunks.resize(self.tokens.len(), self.page_lists.len() as u32);
        self.outputs.extend((self.tokens.len() - outputs) as u32..self.tokens.len() as u32);
        let listed = end.div_ceil(PAGE_TOKENS);
        self.page_lists.push((self.pages.len(), listed));
        for group in pages {
            self.pages.extend_from_slice(&group[..listed]);
        }
    }

    /// Each row's token.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// How many `rows` there are.
    pub fn count(&self, rows: Rows) -> usize {
        match rows {
            Rows::All => self.tokens.len(),
            Rows::Outputs => self.outputs.len(),
        }
    }

    /// The batch row that is number `index` of `rows`.
    pub fn row(&self, rows: Rows, index: usize) -> usize {
        match rows {
            Rows::All => index,
            Rows::Outputs => self.outputs[index] as usize,
        }
    }

    /// A row's position in its sequence.
    pub fn position(&self, row: usize) -> usize {
        self.positions[row] as usize
    }

    /// The chunk that a row belongs to.
    pub fn chunk(&self, row: usize) -> usize {
        self.chunks[row] as usize
    }

    /// The page list of a row's sequence.
    pub fn pages(&self, row: usize, group: usize) -> &[PageId] {
        let (start, listed) = self.page_lists[self.chunk(row)];
        &self.pages[start + group * listed..][..listed]
    }

    /// Where a row's K and V are written: a page, and a place in it.
    pub fn slot(&self, row: usize, group: usize) -> (PageId, usize) {
        let position = self.position(row);
        (self.pages(row, group)[position / PAGE_TOKENS], position % PAGE_TOKENS)
    }
}
