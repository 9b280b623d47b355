//! Compact storage for one string per token.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

/// Byte strings by token id, in one allocation.
#[derive(Default)]
pub(crate) struct ByteTable {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl ByteTable {
    /// Adds the next id's string, which `write` appends to the buffer.
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.ends.push(self.bytes.len());
    }

    /// Empty for an id out of range.
    pub fn get(&self, id: u32) -> &[u8] {
        let id = id as usize;
        let Some(&end) = self.ends.get(id) else { return &[] };
        &self.bytes[id.checked_sub(1).map_or(0, |previous| self.ends[previous])..end]
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }
}

/// Finds a token by its spelling in the vocabulary.
pub(crate) struct Spellings {
    table: ByteTable,
    ids: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl Spellings {
    /// Indexes spellings given in id order. An empty one cannot be found; of equals, the first is.
    pub fn new<'a>(spellings: impl ExactSizeIterator<Item = &'a str>) -> Self {
        let mut ids = HashTable::with_capacity(spellings.len());
        let (mut table, hasher) = (ByteTable::default(), DefaultHashBuilder::default());
        for (id, spelling) in (0..).zip(spellings.map(str::as_bytes)) {
            table.push_with(|bytes| bytes.extend_from_slice(spelling));
            if !spelling.is_empty() {
                let hash = |&id: &u32| hasher.hash_one(table.get(id));
                ids.entry(hash(&id), |&other| table.get(other) == spelling, hash).or_insert(id);
            }
        }
        Self { table, ids, hasher }
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.table.len() as u32).filter_map(|id| str::from_utf8(self.table.get(id)).ok())
    }

    pub fn id(&self, spelling: &str) -> Option<u32> {
        let bytes = spelling.as_bytes();
        self.ids.find(self.hasher.hash_one(bytes), |&id| self.table.get(id) == bytes).copied()
    }
}
