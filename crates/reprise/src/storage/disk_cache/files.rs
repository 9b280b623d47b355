//! The disk cache's files: a store, and the index that keeps it within its budget. The index is never locked while the store
//! is called, so a slow store holds up only the caller.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use reprise_store::{Outage, Store, in_parallel};

use super::index::{Index, Listed};

/// So many files enter the index at a time, since the engine's thread needs it too.
const LEARNT_AT_A_TIME: usize = 1024;

pub struct Files {
    pub store: Box<dyn Store>,
    pub budget: u64,
    was_full: AtomicBool,
    deleting: Outage,
    index: Mutex<Index>,
}

fn file_name(name: u128) -> String {
    format!("{name:032x}.page")
}

fn parse_name(file_name: &str) -> Option<u128> {
    let hash = file_name.strip_suffix(".page").filter(|hash| hash.len() == 32)?;
    u128::from_str_radix(hash, 16).ok()
}

impl Files {
    /// It knows of no file until [`Self::scan`].
    pub fn new(store: Box<dyn Store>, budget: u64) -> Self {
        let (was_full, deleting, index) = Default::default();
        Self { store, budget, was_full, deleting, index }
    }

    pub fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Brings the index in line with all that the store has.
    pub fn scan(&self) -> io::Result<()> {
        let known = self.index().listing();
        let mut unseen: HashSet<_> = known.into_iter().map(|file| file.name).collect();
        let mut found = Vec::new();
        for entry in self.store.list("")? {
            // A known file is entered again if its time says when it was last used.
            let name = parse_name(&entry.name)
                .filter(|name| !unseen.remove(name) || self.store.keeps_times());
            found.extend(name.map(|name| Listed {
                name,
                bytes: entry.bytes,
                used: entry.modified,
                parent: None,
            }));
        }
        self.learn(found);
        unseen.into_iter().for_each(|name| self.index().forget(name));
        Ok(())
    }

    /// Enters files that other processes have written or used.
    pub fn learn(&self, files: Vec<Listed>) {
        // After the clock was set back, or from a machine whose clock is fast, old files must not outrank new ones.
        let now = SystemTime::now();
        let ahead = files.iter().filter_map(|file| file.used.duration_since(now).ok()).max();
        for files in files.chunks(LEARNT_AT_A_TIME) {
            let mut index = self.index();
            for &file in files {
                let used = file.used.checked_sub(ahead.unwrap_or_default());
                index.learn(Listed { used: used.unwrap_or(SystemTime::UNIX_EPOCH), ..file });
            }
        }
    }

    pub fn read(&self, name: u128, limit: u64) -> io::Result<Vec<u8>> {
        self.store.read(&file_name(name), limit)
    }

    /// Deals with a file that could not be read, and says whether the index has let go of it. A file is deleted
    /// only if its contents are bad. Any other failure, such as a lack of descriptors, may pass.
    pub fn read_failed(&self, name: u128, cause: &io::Error) -> bool {
        // Another process may have evicted it just now, which is no fault.
        if cause.kind() != ErrorKind::NotFound {
            tracing::warn!(
                "{} in {}: {cause}, so the state is computed again",
                file_name(name),
                self.store
            );
        }
        match cause.kind() {
            ErrorKind::InvalidData | ErrorKind::UnexpectedEof => self.delete(name),
            ErrorKind::NotFound | ErrorKind::Unsupported => {}
            _ => return false,
        }
        let mut index = self.index();
        index.forget(name);
        index.mark_untold([name]);
        true
    }

    /// Writes a file that is expected, and then keeps to the budget. If the folder is gone it is made again, and if the disk
    /// is full, older files give way.
    pub fn write(&self, name: u128, contents: impl Fn() -> Vec<u8>) -> io::Result<()> {
        let mut is_remade = false;
        let expected = || self.index().expected(name);
        while let Some(used) = expected() {
            let contents = contents();
            let bytes = contents.len() as u64;
            match self.store.write(&file_name(name), contents) {
                Ok(()) => {
                    // Even if this process is killed, the next one then evicts the file before those it follows.
                    self.store_time(name, used);
                    if !self.index().set_written(name, bytes) {
                        self.delete(name);
                    }
                    self.trim();
                }
                Err(_) if !is_remade && self.store.remake() => {
                    self.index().forget_written();
                    is_remade = true;
                }
                Err(cause) => {
                    if !(self.notes_full(&cause) && self.delete_oldest(name)) {
                        self.index().forget(name);
                        return Err(cause);
                    }
                }
            }
        }
        Ok(())
    }

    /// Says whether a write failed because the disk is full.
    pub fn notes_full(&self, cause: &io::Error) -> bool {
        let is_full = matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        self.was_full.fetch_or(is_full, Ordering::Relaxed);
        is_full
    }

    /// If the disk has been full, deletes a tenth of the files. Notes and stored responses need room too, and cannot make any.
    pub fn leave_room(&self) {
        if self.was_full.swap(false, Ordering::Relaxed) {
            let bytes = self.index().bytes();
            self.trim_to(bytes - bytes / 10);
        }
    }

    /// Evicts until a file has been deleted, and says whether that came before the turn of file `wanted`.
    fn delete_oldest(&self, wanted: u128) -> bool {
        let mut evicted = std::iter::from_fn(|| self.index().evict());
        let oldest = evicted.find(|file| file.was_written || file.name == wanted);
        oldest.filter(|file| file.was_written).map(|file| self.delete(file.name)).is_some()
    }

    /// Deletes the least recently used files that are beyond the budget.
    pub fn trim(&self) {
        self.trim_to(self.budget);
    }

    fn trim_to(&self, bytes: u64) {
        let excess = || Some(self.index()).filter(|index| index.bytes() > bytes)?.evict();
        let mut written = std::iter::from_fn(excess).filter(|file| file.was_written).peekable();
        while written.peek().is_some() {
            let some = Vec::from_iter(written.by_ref().take(self.store.parallelism()));
            in_parallel(&some, |file| self.delete(file.name));
        }
    }

    /// A file that cannot be deleted is found again by the next scan.
    fn delete(&self, name: u128) {
        if let Some(cause) = self.deleting.begun_by(&self.store.delete(&file_name(name))) {
            tracing::warn!(
                "files in {} cannot be deleted ({cause}), so the disk cache outgrows its size",
                self.store
            );
        }
    }

    /// Stores the times of use as the files' modification times, for the next process.
    pub fn flush_times(&self) {
        let times = self.index().flush();
        times.into_iter().for_each(|(name, used)| self.store_time(name, used));
    }

    fn store_time(&self, name: u128, used: SystemTime) {
        let stored = self.store.set_modified(&file_name(name), used);
        if stored.is_err_and(|cause| cause.kind() == ErrorKind::NotFound) {
            self.index().forget(name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::index::Claim;
    use super::super::test_store::TestStore;
    use super::*;
    use crate::storage::record;

    const FILE_BYTES: u64 = 100;

    /// Claims a chain of files from its end, as a save does, and returns the missing ones in order.
    fn claim(files: &Files, chain: &[u128]) -> Vec<u128> {
        let mut missing = Vec::new();
        for (place, &name) in chain.iter().enumerate().rev() {
            let parent = chain[..place].last().copied();
            match files.index().claim(name, parent, SystemTime::now()) {
                Claim::Missing => missing.insert(0, name),
                Claim::Present => {}
                Claim::Whole => break,
            }
        }
        missing
    }

    /// Saves a chain, and returns the files that are then there.
    fn save(files: &Files, chain: &[u128]) -> Vec<u128> {
        for name in claim(files, chain) {
            let _ = files.write(name, || vec![0; FILE_BYTES as usize]);
        }
        (0..20).filter(|&name| files.read(name, FILE_BYTES).is_ok()).collect()
    }

    #[test]
    fn on_a_full_disk_the_oldest_ends_give_way_and_a_chain_keeps_its_start() {
        let store = TestStore::default();
        store.state().room = Some(4);
        let files = Files::new(Box::new(store), u64::MAX);
        assert_eq!(save(&files, &[1, 2, 3]), [1, 2, 3]);
        assert_eq!(save(&files, &[4, 5]), [1, 2, 4, 5]);
        assert_eq!(save(&files, &[1, 2, 6]), [1, 2, 4, 6]);
        assert_eq!(save(&files, &[10, 11, 12, 13, 14, 15]), [10, 11, 12, 13]);
        assert_eq!(files.index().bytes(), 4 * FILE_BYTES);
    }

    #[test]
    fn a_write_that_fails_deletes_nothing_to_make_room() {
        let store = TestStore::default();
        let files = Files::new(Box::new(store.clone()), 3 * FILE_BYTES);
        save(&files, &[1, 2, 3]);
        for (name, cause) in
            claim(&files, &[4, 5]).into_iter().zip([ErrorKind::Other, ErrorKind::NotFound])
        {
            store.state().failure = Some(cause);
            assert!(files.write(name, Vec::new).is_err());
        }
        store.state().failure = None;
        assert_eq!(save(&files, &[]), [1, 2, 3]);
        assert_eq!(files.index().bytes(), 3 * FILE_BYTES);
    }

    #[test]
    fn only_a_file_with_bad_contents_is_deleted_and_it_is_written_again() {
        let files = Files::new(Box::new(TestStore::default()), u64::MAX);
        save(&files, &[1, 2, 3]);
        assert!(!files.read_failed(2, &ErrorKind::PermissionDenied.into()));
        assert!(save(&files, &[]) == [1, 2, 3] && claim(&files, &[1, 2, 3]).is_empty());
        assert!(files.read_failed(2, &record::damaged()));
        assert_eq!(save(&files, &[]), [1, 3]);
        assert_eq!(claim(&files, &[1, 2, 3]), [2]);
    }
}
