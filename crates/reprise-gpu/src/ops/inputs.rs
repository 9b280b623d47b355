//! The tables that the host writes for a step. Equal ones are written once, however many layers read them.

use std::collections::HashMap;

use reprise_backend::{Batch, Rows};
use xxhash_rust::xxh3::xxh3_128;

use crate::kernels::Record;
use crate::kernels::shared::IN_INPUTS;

pub struct Inputs {
    /// The first is left for the step's serial number.
    pub words: Vec<u32>,
    /// Each table's address, by its hash.
    known: HashMap<u128, usize>,
    /// A batch's revision, and the address of its page ids, which are too many to hash in each layer.
    pages: Option<(u64, usize)>,
}

impl Inputs {
    pub fn new() -> Self {
        Self { words: vec![0], known: HashMap::new(), pages: None }
    }

    pub fn clear(&mut self) {
        self.words.truncate(1);
        self.known.clear();
        self.pages = None;
    }

    /// Returns the first one's address, as all of these do.
    pub fn append(&mut self, words: impl IntoIterator<Item = u32>) -> usize {
        let start = self.words.len();
        self.words.extend(words);
        IN_INPUTS + start
    }

    pub fn numbers(&mut self, numbers: impl IntoIterator<Item = usize>) -> usize {
        self.table(numbers.into_iter().map(|number| number as u32))
    }

    pub fn records(&mut self, records: impl IntoIterator<Item = impl Record>) -> usize {
        self.table(records.into_iter().flat_map(Record::words))
    }

    /// The batch rows that `rows` stands for, unless that is all of them.
    pub fn list(&mut self, batch: &Batch, rows: Rows) -> Option<usize> {
        let list = (0..batch.count(rows)).map(|index| batch.row(rows, index));
        (batch.count(rows) < batch.count(Rows::All)).then(|| self.numbers(list))
    }

    pub fn pages(&mut self, batch: &Batch) -> usize {
        let known = self.pages.filter(|&(revision, _)| revision == batch.revision());
        let at = known.map_or_else(|| self.append(batch.page_ids().iter().copied()), |it| it.1);
        self.pages = Some((batch.revision(), at));
        at
    }

    fn table(&mut self, words: impl Iterator<Item = u32>) -> usize {
        let (start, at) = (self.words.len(), self.append(words));
        let hash = xxh3_128(bytemuck::cast_slice(&self.words[start..]));
        let first = *self.known.entry(hash).or_insert(at);
        if first != at {
            self.words.truncate(start);
        }
        first
    }
}
