//! The latest responses, in memory, each for the scope that made it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::chat::Transcript;
use crate::scope::Scope;

const MAX_ENTRIES: usize = 1024;
/// Each response counts all the pictures of its chat, so this has room for several of the largest bodies.
const MAX_BYTES: usize = 256 << 20;

/// The least recently used comes first.
#[derive(Default)]
pub struct Store(Mutex<VecDeque<Entry>>);

pub struct Stored {
    pub json: String,
    /// All turns up to its own, so it outlives the responses before it. Instructions are not among them.
    pub transcript: Transcript,
}

struct Entry {
    scope: Scope,
    id: String,
    bytes: usize,
    stored: Arc<Stored>,
}

impl Store {
    pub fn insert(&self, scope: Scope, id: String, stored: Stored) {
        let bytes = stored.json.capacity() + stored.transcript.bytes();
        if bytes > MAX_BYTES {
            return;
        }
        let mut entries = self.entries();
        entries.push_back(Entry { scope, id, bytes, stored: Arc::new(stored) });
        let mut total: usize = entries.iter().map(|entry| entry.bytes).sum();
        while (total > MAX_BYTES || entries.len() > MAX_ENTRIES)
            && let Some(oldest) = entries.pop_front()
        {
            total -= oldest.bytes;
        }
    }

    pub fn get(&self, scope: Scope, id: &str) -> Option<Arc<Stored>> {
        let mut entries = self.entries();
        let entry = take(&mut entries, scope, id)?;
        let stored = Arc::clone(&entry.stored);
        entries.push_back(entry);
        Some(stored)
    }

    pub fn remove(&self, scope: Scope, id: &str) -> Option<Arc<Stored>> {
        take(&mut self.entries(), scope, id).map(|entry| entry.stored)
    }

    fn entries(&self) -> MutexGuard<'_, VecDeque<Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn take(entries: &mut VecDeque<Entry>, scope: Scope, id: &str) -> Option<Entry> {
    entries.remove(entries.iter().position(|entry| entry.scope == scope && entry.id == id)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chat::{Picture, Role};

    #[test]
    fn pictures_count_against_the_size() {
        let (store, mut transcript) = (Store::default(), Transcript::default());
        transcript.say(Role::User, Picture::from("A".repeat(MAX_BYTES / 8)));
        for id in 0..8 {
            store.insert(
                Scope(1),
                id.to_string(),
                Stored { json: String::new(), transcript: transcript.stored() },
            );
        }
        assert!(store.get(Scope(1), "0").is_none() && store.get(Scope(1), "1").is_some());
    }

    #[test]
    fn the_least_recently_used_make_room() {
        for (bytes, fitting) in [(1, MAX_ENTRIES), (MAX_BYTES / 3, 3)] {
            let (store, scope) = (Store::default(), Scope(1));
            let insert = |id: usize, bytes| {
                let (json, transcript) = (String::with_capacity(bytes), Transcript::default());
                store.insert(scope, id.to_string(), Stored { json, transcript });
            };
            (0..fitting).for_each(|id| insert(id, bytes));
            assert!(store.get(scope, "0").is_some());
            insert(fitting, bytes);
            insert(fitting + 1, MAX_BYTES + 1);
            let lost = (0..fitting + 2).filter(|id| store.get(scope, &id.to_string()).is_none());
            assert!(lost.eq([1, fitting + 1]));
            assert!(store.get(Scope(2), "0").or(store.remove(Scope(2), "0")).is_none());
        }
    }
}
