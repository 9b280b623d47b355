//! The latest responses, in memory, each for the scope that made it.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::store::Stored;
use crate::scope::Scope;

const MAX_ENTRIES: usize = 1024;
/// This has room for several of the largest bodies.
pub const MAX_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Memory(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    /// The least recently used comes first.
    all: VecDeque<Entry>,
    /// How often each picture's data is held, by its address. The responses of a chain share it, so it counts once.
    holders: HashMap<usize, usize>,
    bytes: usize,
}

struct Entry {
    scope: Scope,
    id: String,
    bytes: usize,
    stored: Arc<Stored>,
}

impl Memory {
    pub fn insert(&self, scope: Scope, id: String, stored: Arc<Stored>) {
        let bytes = stored.json.capacity() + stored.transcript.bytes();
        if bytes + stored.transcript.files().map(|file| file.len()).sum::<usize>() > MAX_BYTES {
            return;
        }
        let mut entries = self.entries();
        entries.push(Entry { scope, id, bytes, stored });
        while entries.bytes > MAX_BYTES || entries.all.len() > MAX_ENTRIES {
            entries.remove(0);
        }
    }

    pub fn get(&self, scope: Scope, id: &str) -> Option<Arc<Stored>> {
        let mut entries = self.entries();
        let index = entries.find(scope, id)?;
        let entry = entries.all.remove(index)?;
        let stored = Arc::clone(&entry.stored);
        entries.all.push_back(entry);
        Some(stored)
    }

    pub fn remove(&self, scope: Scope, id: &str) -> Option<Arc<Stored>> {
        let mut entries = self.entries();
        let index = entries.find(scope, id)?;
        entries.remove(index)
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entries {
    fn find(&self, scope: Scope, id: &str) -> Option<usize> {
        self.all.iter().position(|entry| entry.scope == scope && entry.id == id)
    }

    fn push(&mut self, entry: Entry) {
        self.bytes += entry.bytes;
        for file in entry.stored.transcript.files() {
            let holders = self.holders.entry(Arc::as_ptr(file).addr()).or_default();
            if *holders == 0 {
                self.bytes += file.len();
            }
            *holders += 1;
        }
        self.all.push_back(entry);
    }

    fn remove(&mut self, index: usize) -> Option<Arc<Stored>> {
        let Entry { bytes, stored, .. } = self.all.remove(index)?;
        self.bytes -= bytes;
        for file in stored.transcript.files() {
            let address = Arc::as_ptr(file).addr();
            match self.holders.remove(&address) {
                Some(holders @ 2..) => _ = self.holders.insert(address, holders - 1),
                _ => self.bytes -= file.len(),
            }
        }
        Some(stored)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chat::{Picture, Role, Transcript};

    #[test]
    fn each_picture_counts_once_until_its_last_response_has_gone() {
        let store = Memory::default();
        // Each turn brings an eighth of the size.
        let chain = |name: &str, turns| {
            let mut transcript = Transcript::default();
            for turn in 0..turns {
                transcript.say(Role::User, Picture::from("A".repeat(MAX_BYTES / 8)));
                let stored = Stored { json: String::new(), transcript: transcript.stored() };
                store.insert(Scope(1), format!("{name}{turn}"), stored.into());
            }
        };
        let has = |id| store.get(Scope(1), id).is_some();
        chain("a", 2);
        chain("b", 5);
        assert!(["a0", "a1", "b0", "b1", "b2", "b3", "b4"].into_iter().all(has));
        chain("c", 1);
        assert_eq!(["a0", "a1", "b0", "c0"].map(has), [false, false, true, true]);
        for id in ["b0", "b1", "b2", "b3", "b4", "c0"] {
            store.remove(Scope(1), id).unwrap();
        }
        assert_eq!(store.entries().bytes, 0);
    }

    #[test]
    fn the_least_recently_used_make_room() {
        for (bytes, fitting) in [(1, MAX_ENTRIES), (MAX_BYTES / 3, 3)] {
            let (store, scope) = (Memory::default(), Scope(1));
            let insert = |id: usize, bytes| {
                let (json, transcript) = (String::with_capacity(bytes), Transcript::default());
                store.insert(scope, id.to_string(), Stored { json, transcript }.into());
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
