//! The inputs of one step: chunks of any sequences, laid end to end.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use reprise_formats::{Axes, BothWays};

use crate::{Adapter, NO_PAGE, PAGE_TOKENS, PageId};

/// So many tokens before a chunk can be part of an n-gram.
const EARLIER_TOKENS: usize = 7;

/// Which of a batch's rows a buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// One for each token.
    All,
    /// Those whose final hidden vector is wanted.
    Outputs,
    /// Those that may be taken back: drafts, and the rows of a pipelined step.
    Tentative,
}

/// Some tokens of one sequence.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chunk<'a> {
    /// The tokens.
    pub tokens: &'a [u32],
    /// The first one's position.
    pub start: usize,
    /// The tokens before it, of which a batch keeps the last few.
    pub earlier: &'a [u32],
    /// So many at the end are output rows.
    pub outputs: usize,
    /// So many at the end leave the recurrent state as it was.
    pub tentative: usize,
    /// So many at the end belong to the second text of a pair.
    pub second: usize,
    /// So many positions after it are in its pages already, for rows that [see ahead](Batch::see_until).
    pub ahead: usize,
    /// The sequence's page list for each group. It may start with [`NO_PAGE`]s, which lie before the window.
    pub pages: &'a [Vec<PageId>],
    /// The pages of its recurrent state, whose contents count for nothing at position 0.
    pub state: &'a [PageId],
    /// The adapter that its sequence runs with.
    pub adapter: Option<Adapter>,
}

/// Where a chunk lies in a batch.
#[derive(Clone, Debug)]
pub struct Placed {
    /// Its rows before the tentative ones.
    pub settled: Range<usize>,
    /// The others.
    pub tentative: Range<usize>,
    /// Its rows of a pair's second text.
    pub second: Range<usize>,
    /// Its entries in [`Batch::lists`], one for each group.
    pub lists: Range<usize>,
    /// The pages of its recurrent state in [`Batch::page_ids`].
    pub state: Range<usize>,
    /// Its adapter.
    pub adapter: Option<Adapter>,
    /// The tokens before it, the latest first.
    earlier: [Option<u32>; EARLIER_TOKENS],
}

/// Where a sequence's page list for one group lies in [`Batch::page_ids`]. The pages before a window are left
/// out, so that a step's cost does not grow with them.
#[derive(Clone, Debug)]
pub struct PageList {
    /// The index in the sequence of the first page that is listed.
    pub first: usize,
    /// The place of the pages from there on.
    pub ids: Range<usize>,
}

/// What a vision encoder makes of one tile, as `[level][token][value]`. The first level takes the place of the tokens'
/// embeddings, and each further one is added after a layer, as in DeepStack.
pub type Embeddings = Arc<[Vec<f32>]>;

/// Rows of a batch that stand for a part of a picture.
#[derive(Clone, Debug)]
pub struct PictureRows {
    /// The rows.
    pub rows: Range<usize>,
    /// Those of their tile.
    pub embeddings: Embeddings,
    /// The tile's token in the first row.
    pub first: usize,
}

/// One flat batch. It is sized once and refilled in place.
#[derive(Debug)]
pub struct Batch {
    /// The most tokens that a sequence may have, which chooses Phi-3's RoPE factors.
    pub context_limit: usize,
    /// How RoPE's frequencies are shared out among a row's coordinates.
    pub axes: Axes,
    /// The layers in which a row may [see ahead](Self::see_until).
    pub both_ways: BothWays,
    tokens: Vec<u32>,
    positions: Vec<u32>,
    coordinates: Vec<[u32; 3]>,
    /// For each row, the position after the last that it sees in a layer that attends both ways.
    horizons: Vec<u32>,
    pictures: Vec<PictureRows>,
    /// Each row's index into `chunks`.
    owners: Vec<u32>,
    chunks: Vec<Placed>,
    lists: Vec<PageList>,
    pages: Vec<PageId>,
    outputs: Vec<u32>,
    tentative: Vec<u32>,
    revision: u64,
}

impl Batch {
    /// Room for `tokens` rows, and for so many page `lists` with so many `pages` in all.
    pub fn with_capacity(tokens: usize, lists: usize, pages: usize) -> Self {
        let rows = || Vec::with_capacity(tokens);
        Self {
            context_limit: 0,
            axes: Axes::default(),
            both_ways: BothWays::default(),
            tokens: rows(),
            positions: rows(),
            coordinates: Vec::with_capacity(tokens),
            horizons: rows(),
            pictures: Vec::new(),
            owners: rows(),
            chunks: Vec::with_capacity(tokens),
            lists: Vec::with_capacity(lists),
            pages: Vec::with_capacity(pages),
            outputs: rows(),
            tentative: rows(),
            revision: 0,
        }
    }

    /// A batch of one chunk.
    pub fn of(chunk: Chunk<'_>) -> Self {
        let mut batch = Self::with_capacity(0, 0, 0);
        batch.push(chunk);
        batch
    }

    /// Empties the batch.
    pub fn clear(&mut self) {
        let Self { tokens, positions, owners, pages, outputs, tentative, .. } = self;
        [tokens, positions, owners, pages, outputs, tentative].into_iter().for_each(Vec::clear);
        self.coordinates.clear();
        self.horizons.clear();
        self.pictures.clear();
        self.chunks.clear();
        self.lists.clear();
        self.revision = 0;
    }

    /// Adds a chunk.
    pub fn push(&mut self, chunk: Chunk<'_>) {
        let Chunk {
            tokens,
            start,
            earlier,
            outputs,
            tentative,
            second,
            ahead,
            pages,
            state,
            adapter,
        } = chunk;
        let (first, end) = (self.tokens.len(), self.tokens.len() + tokens.len());
        self.tokens.extend_from_slice(tokens);
        self.positions.extend(start as u32..(start + tokens.len()) as u32);
        self.coordinates.extend(self.positions[first..].iter().map(|&position| [position; 3]));
        self.horizons.extend(self.positions[first..].iter().map(|position| position + 1));
        self.owners.resize(end, self.chunks.len() as u32);
        self.outputs.extend((end - outputs) as u32..end as u32);
        self.tentative.extend((end - tentative) as u32..end as u32);
        let lists = self.lists.len()..self.lists.len() + pages.len();
        for list in pages {
            // A row that only reads may lie past the last page.
            let list =
                &list[..list.len().min((start + tokens.len() + ahead).div_ceil(PAGE_TOKENS))];
            let (first, place) = (list.partition_point(|&page| page == NO_PAGE), self.pages.len());
            self.pages.extend_from_slice(&list[first..]);
            self.lists.push(PageList { first, ids: place..self.pages.len() });
        }
        self.pages.extend_from_slice(state);
        let state = self.pages.len() - state.len()..self.pages.len();
        let (settled, tentative) = (first..end - tentative, end - tentative..end);
        let second = end - second..end;
        let earlier = std::array::from_fn(|back| earlier.iter().nth_back(back).copied());
        self.chunks.push(Placed { settled, tentative, second, lists, state, adapter, earlier });
        static REVISIONS: AtomicU64 = AtomicU64::new(1);
        self.revision = REVISIONS.fetch_add(1, Ordering::Relaxed);
    }

    /// Gives a row the time, row and column by which RoPE turns it. Until then, all three are its position.
    pub fn place(&mut self, row: usize, coordinates: [usize; 3]) {
        self.coordinates[row] = coordinates.map(|it| it as u32);
    }

    /// Lets these rows see all positions before `end`, in the layers that attend [both ways](Self::both_ways).
    pub fn see_until(&mut self, rows: Range<usize>, end: usize) {
        self.horizons[rows].fill(end as u32);
    }

    /// Makes some rows a picture's. Tables that tokens are looked up in give them the row of token 0, which pads.
    pub fn add_picture(&mut self, picture: PictureRows) {
        self.tokens[picture.rows.clone()].fill(0);
        self.pictures.push(picture);
    }

    /// The rows that stand for pictures.
    pub fn pictures(&self) -> &[PictureRows] {
        &self.pictures
    }

    /// Equal revisions have equal contents, so a device needs them once.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The pages of all those lists and of the recurrent states, end to end.
    pub fn page_ids(&self) -> &[PageId] {
        &self.pages
    }

    /// Each row's token.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// The token that lies up to 7 positions `back` from a row, if its sequence reaches that far.
    pub fn earlier_token(&self, row: usize, back: usize) -> Option<u32> {
        let chunk = &self.chunks[self.chunk(row)];
        match back.checked_sub(row - chunk.settled.start + 1) {
            Some(before_chunk) => chunk.earlier[before_chunk],
            None => Some(self.tokens[row - back]),
        }
    }

    /// How many `rows` there are.
    pub fn count(&self, rows: Rows) -> usize {
        match rows {
            Rows::All => self.tokens.len(),
            Rows::Outputs => self.outputs.len(),
            Rows::Tentative => self.tentative.len(),
        }
    }

    /// The batch row that is number `index` of `rows`.
    pub fn row(&self, rows: Rows, index: usize) -> usize {
        match rows {
            Rows::All => index,
            Rows::Outputs => self.outputs[index] as usize,
            Rows::Tentative => self.tentative[index] as usize,
        }
    }

    /// A row's position in its sequence.
    pub fn position(&self, row: usize) -> usize {
        self.positions[row] as usize
    }

    /// What a row multiplies RoPE's frequency `index` by, of so many in all.
    pub fn coordinate(&self, row: usize, index: usize, count: usize) -> usize {
        self.coordinates[row][self.axes.of(index, count)] as usize
    }

    /// The position after the last that a row sees, in a layer with or without a window.
    pub fn horizon(&self, row: usize, has_window: bool) -> usize {
        match (self.both_ways, has_window) {
            (BothWays::Always, _) | (BothWays::InWindows, true) => self.horizons[row] as usize,
            _ => self.position(row) + 1,
        }
    }

    /// Whether a row belongs to the second text of a pair.
    pub fn is_second(&self, row: usize) -> bool {
        self.chunks[self.chunk(row)].second.contains(&row)
    }

    /// The adapter of a row's sequence.
    pub fn adapter(&self, row: usize) -> Option<Adapter> {
        self.chunks[self.chunk(row)].adapter
    }

    /// The chunks, in order.
    pub fn chunks(&self) -> &[Placed] {
        &self.chunks
    }

    /// The chunk that a row belongs to.
    pub fn chunk(&self, row: usize) -> usize {
        self.owners[row] as usize
    }

    /// The page list of a row's sequence.
    pub fn list(&self, row: usize, group: usize) -> &PageList {
        &self.lists[self.chunks[self.chunk(row)].lists.start + group]
    }

    /// The pages of a chunk's recurrent state.
    pub fn state(&self, chunk: &Placed) -> &[PageId] {
        &self.pages[chunk.state.clone()]
    }

    /// Where a row's K and V are written: a page, and a place in it.
    pub fn slot(&self, row: usize, group: usize) -> (PageId, usize) {
        let position = self.position(row);
        let PageList { first, ids } = self.list(row, group);
        (self.pages[ids.start + position / PAGE_TOKENS - first], position % PAGE_TOKENS)
    }
}
