//! The tables that the host writes for a step. Each is written once, however many layers read it.

use reprise_backend::{Batch, Rows};

/// Stands for no address, as in the shaders.
pub const NONE: usize = u32::MAX as usize;

#[derive(Clone, Copy, PartialEq)]
enum Table {
    Pages,
    Lists,
    Batch,
    List(Rows),
    Chunks,
    Tiles(Rows, usize),
}

#[derive(Default)]
pub struct Inputs {
    pub words: Vec<u32>,
    /// With the batch's revision, and the table's start and length.
    written: Vec<((u64, Table), (usize, usize))>,
}

impl Inputs {
    pub fn clear(&mut self) {
        self.words.clear();
        self.written.clear();
    }

    /// Returns the first one's address.
    pub fn append(&mut self, words: impl IntoIterator<Item = u32>) -> usize {
        let start = self.words.len();
        self.words.extend(words);
        start
    }

    /// A `Row` of shaders/common.wgsl for each token.
    pub fn batch(&mut self, batch: &Batch) -> usize {
        let lists = self.lists(batch);
        let row = |row: usize| {
            let (chunk, token) = (batch.chunk(row), batch.tokens()[row] as usize);
            [token, batch.position(row), lists + batch.chunks()[chunk].lists.start, chunk]
        };
        self.table(batch, Table::Batch, (0..batch.tokens().len()).flat_map(row)).0
    }

    /// The batch rows that `rows` stands for.
    pub fn list(&mut self, batch: &Batch, rows: Rows) -> usize {
        if batch.count(rows) == batch.count(Rows::All) {
            return NONE;
        }
        let list = (0..batch.count(rows)).map(|index| batch.row(rows, index));
        self.table(batch, Table::List(rows), list).0
    }

    /// For each chunk: its first row, the ends of its settled rows and of all, and its state's page list.
    pub fn chunks(&mut self, batch: &Batch) -> usize {
        let pages = self.pages(batch);
        let chunks = batch.chunks().iter().flat_map(|chunk| {
            [chunk.settled.start, chunk.settled.end, chunk.tentative.end, pages + chunk.state.start]
        });
        self.table(batch, Table::Chunks, chunks).0
    }

    /// Cuts each chunk's queries, of which a row has `sharing`, into fours: the first of each, and their
    /// number. Returns the number of tiles too.
    pub fn tiles(&mut self, batch: &Batch, rows: Rows, sharing: usize) -> (usize, usize) {
        let chunk = |query: usize| batch.chunk(batch.row(rows, query / sharing));
        let (mut first, end) = (0, batch.count(rows) * sharing);
        let tiles = std::iter::from_fn(|| {
            let count =
                (first..end).take(4).take_while(|&query| chunk(query) == chunk(first)).count();
            first += count;
            (count > 0).then_some([first - count, count])
        });
        let (start, len) = self.table(batch, Table::Tiles(rows, sharing), tiles.flatten());
        (start, len / 2)
    }

    /// For each page list, the address that its page 0 would have. That may wrap round, as the shaders' sums do.
    fn lists(&mut self, batch: &Batch) -> usize {
        let pages = self.pages(batch);
        let origins =
            batch.lists().iter().map(|list| (pages + list.ids.start).wrapping_sub(list.first));
        self.table(batch, Table::Lists, origins).0
    }

    fn pages(&mut self, batch: &Batch) -> usize {
        self.table(batch, Table::Pages, batch.page_ids().iter().map(|&page| page as usize)).0
    }

    fn table(
        &mut self,
        batch: &Batch,
        table: Table,
        words: impl Iterator<Item = usize>,
    ) -> (usize, usize) {
        let key = (batch.revision(), table);
        self.written.iter().find(|known| known.0 == key).map(|known| known.1).unwrap_or_else(|| {
            let start = self.append(words.map(|word| word as u32));
            self.written.push((key, (start, self.words.len() - start)));
            (start, self.words.len() - start)
        })
    }
}
