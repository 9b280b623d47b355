//! The vectors of texts that have been pooled, as far as a budget holds them.

use std::sync::Arc;

use lru::LruCache;

/// What an entry takes beside its tokens and values: four allocations, and its place in the table.
const ENTRY_BYTES: u64 = 192;

/// All that decides a pooled vector, and whose it is.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Text {
    pub scope: u64,
    pub tokens: Vec<u32>,
    /// So many at the end belong to the second text of a pair.
    pub second: usize,
    /// The first position that is pooled.
    pub pooled_from: usize,
}

pub type Vector = Arc<[f32]>;

/// The key is the text itself and not a hash of it, so no text can be given another's vector.
pub struct VectorCache {
    entries: LruCache<Arc<Text>, Vector>,
    pub used: u64,
    pub size: u64,
}

impl VectorCache {
    pub fn new(size: u64) -> Self {
        Self { entries: LruCache::unbounded(), used: 0, size }
    }

    pub fn get(&mut self, text: &Arc<Text>) -> Option<Vector> {
        self.entries.get(text).cloned()
    }

    /// Adds a text that it does not have, and evicts the least recently used.
    pub fn insert(&mut self, text: Arc<Text>, vector: Vector) {
        self.used += bytes(&text, &vector);
        self.entries.put(text, vector);
        while self.used > self.size
            && let Some((text, vector)) = self.entries.pop_lru()
        {
            self.used -= bytes(&text, &vector);
        }
    }
}

fn bytes(text: &Text, vector: &Vector) -> u64 {
    ENTRY_BYTES + 4 * (text.tokens.capacity() + vector.len()) as u64
}
