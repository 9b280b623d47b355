//! The disk cache's folder, and the thread that writes and deletes its files.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant, SystemTime};

use super::index::{Evicted, Index};
use crate::storage::record::{self, Head, PARTIAL_PREFIX};

/// A partial file of this age was left by a process that died.
const ABANDONED: Duration = Duration::from_secs(60);
/// How often the files' times of use are stored. Storing them for each use would cost a long chat a system call
/// for every page in every turn.
const FLUSH_INTERVAL: Duration = Duration::from_secs(60);

/// A file for the writer's thread.
pub struct NewFile {
    pub name: u128,
    pub head: Head,
    pub sections: Vec<Vec<u8>>,
}

impl NewFile {
    pub fn bytes(&self) -> u64 {
        self.sections.iter().map(|section| section.len() as u64).sum()
    }
}

pub struct Folder {
    path: PathBuf,
    pub budget: u64,
    index: Mutex<Index>,
    /// The bytes that have been sent to the writer, and that it has not dealt with.
    pub queued_bytes: AtomicU64,
}

impl Folder {
    /// The process's one view of a folder. Engines share it, or each would fill the whole budget.
    pub fn shared(path: &Path, budget: u64) -> io::Result<Arc<Self>> {
        static OPEN: Mutex<Vec<Weak<Folder>>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|folder| folder.strong_count() > 0);
        let is_same = |folder: &Arc<Self>| folder.path == path && folder.budget == budget;
        if let Some(folder) = open.iter().filter_map(Weak::upgrade).find(is_same) {
            return Ok(folder);
        }
        let folder = Arc::new(Self::open(path, budget)?);
        open.push(Arc::downgrade(&folder));
        Ok(folder)
    }

    fn open(path: &Path, budget: u64) -> io::Result<Self> {
        create(path)?;
        let (mut found, now) = (Vec::new(), SystemTime::now());
        for entry in fs::read_dir(path)?.flatten() {
            let (name, Ok(metadata)) = (entry.file_name(), entry.metadata()) else { continue };
            let (name, used) = (name.to_string_lossy(), metadata.modified()?);
            let hash = name.strip_suffix(".page").filter(|hash| hash.len() == 32);
            if let Some(name) = hash.and_then(|hash| u128::from_str_radix(hash, 16).ok()) {
                found.push((name, metadata.len(), used));
            } else if name.starts_with(PARTIAL_PREFIX)
                && used.elapsed().is_ok_and(|age| age > ABANDONED)
            {
                let _ = fs::remove_file(entry.path());
            }
        }
        // After the clock was set back, old files must not outrank new ones.
        let ahead = found.iter().filter_map(|(_, _, used)| used.duration_since(now).ok()).max();
        let mut index = Index::default();
        for (name, bytes, used) in found {
            let used = used.checked_sub(ahead.unwrap_or_default());
            index.add_found(name, bytes, used.unwrap_or(SystemTime::UNIX_EPOCH));
        }
        let folder =
            Self { path: path.into(), budget, index: index.into(), queued_bytes: 0.into() };
        folder.trim();
        Ok(folder)
    }

    pub fn file_path(&self, name: u128) -> PathBuf {
        self.path.join(format!("{name:032x}.page"))
    }

    pub fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Deals with a file that could not be read, and says whether the index has let go of it. A file is deleted
    /// only if its contents are bad. Any other failure, such as a lack of descriptors, may pass.
    pub fn read_failed(&self, name: u128, cause: &io::Error) -> bool {
        let path = self.file_path(name);
        tracing::warn!("{}: {cause}, so the state is computed again", path.display());
        match cause.kind() {
            ErrorKind::InvalidData | ErrorKind::UnexpectedEof => _ = fs::remove_file(path),
            ErrorKind::NotFound | ErrorKind::Unsupported => {}
            _ => return false,
        }
        self.index().forget(name);
        true
    }

    /// The writer's thread. It writes the `files` until their sender is gone.
    pub fn write_all(&self, files: &Receiver<NewFile>) {
        let (mut last_flush, mut was_failing) = (Instant::now(), false);
        loop {
            match files.recv_timeout(FLUSH_INTERVAL) {
                Ok(file) => {
                    // Nothing is flushed to the device: a file that a power cut spoils fails its checksum.
                    let sections = || file.sections.iter().map(Ok);
                    let written = self.write(file.name, |path| {
                        record::write(path, &file.head, sections(), false)
                    });
                    self.queued_bytes.fetch_sub(file.bytes(), Ordering::Relaxed);
                    if let (Err(cause), false) = (&written, was_failing) {
                        tracing::warn!(
                            "the disk cache in {} cannot be written ({cause}); until it can, new \
                             prefixes will not outlive this process",
                            self.path.display()
                        );
                    }
                    was_failing = written.is_err();
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.flush(),
            }
            if last_flush.elapsed() >= FLUSH_INTERVAL {
                self.flush();
                last_flush = Instant::now();
            }
        }
    }

    /// Makes an expected file with `attempt`, and then keeps to the budget. If the folder is gone it is made
    /// again, and if the disk is full, older files give way.
    fn write(&self, name: u128, attempt: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
        let (path, mut is_remade) = (self.file_path(name), false);
        let expected = || self.index().expected(name);
        while let Some(used) = expected() {
            match attempt(&path).and_then(|()| path.metadata()) {
                Ok(metadata) => {
                    // Even if this process is killed, the next one then evicts the file before those it follows.
                    self.store_time(name, used);
                    if !self.index().set_written(name, metadata.len()) {
                        let _ = fs::remove_file(&path);
                    }
                    self.trim();
                }
                Err(_) if !is_remade && self.path.try_exists().is_ok_and(|exists| !exists) => {
                    self.index().forget_written();
                    is_remade = true;
                    // If this fails, so does the next attempt.
                    let _ = create(&self.path);
                }
                Err(cause) => {
                    let is_full =
                        matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
                    if !(is_full && self.delete_oldest(name)) {
                        self.index().forget(name);
                        return Err(cause);
                    }
                }
            }
        }
        Ok(())
    }

    /// Evicts until a file has been deleted, and says whether that came before the turn of file `wanted`.
    fn delete_oldest(&self, wanted: u128) -> bool {
        let mut evicted = std::iter::from_fn(|| self.evict());
        evicted
            .find(|file| file.was_written || file.name == wanted)
            .is_some_and(|file| file.was_written)
    }

    fn trim(&self) {
        while self.index().bytes() > self.budget && self.evict().is_some() {}
    }

    fn evict(&self) -> Option<Evicted> {
        let evicted = self.index().evict()?;
        if evicted.was_written {
            let _ = fs::remove_file(self.file_path(evicted.name));
        }
        Some(evicted)
    }

    /// Stores the times of use as the files' modification times, for the next process.
    fn flush(&self) {
        let times = self.index().flush();
        times.into_iter().for_each(|(name, used)| self.store_time(name, used));
    }

    fn store_time(&self, name: u128, used: SystemTime) {
        let file = fs::File::options().write(true).open(self.file_path(name));
        let stored = file.and_then(|file| file.set_modified(used));
        if stored.is_err_and(|cause| cause.kind() == ErrorKind::NotFound) {
            self.index().forget(name);
        }
    }
}

fn create(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

#[cfg(test)]
mod tests {
    use super::super::index::Claim;
    use super::*;

    const FILE_BYTES: u64 = 100;

    /// Claims a chain of files from its end, as a save does, and returns the missing ones in order.
    fn claim(folder: &Folder, chain: &[u128]) -> Vec<u128> {
        let mut missing = Vec::new();
        for (place, &name) in chain.iter().enumerate().rev() {
            let parent = chain[..place].last().copied();
            match folder.index().claim(name, parent, SystemTime::now()) {
                Claim::Missing => missing.insert(0, name),
                Claim::Present => {}
                Claim::Whole => break,
            }
        }
        missing
    }

    /// Saves a chain on a disk that holds so many `files`, and returns the files that are then there.
    fn save(folder: &Folder, chain: &[u128], files: usize) -> Vec<u128> {
        for name in claim(folder, chain) {
            let _ = folder.write(name, |path| match fs::read_dir(&folder.path)?.count() {
                count if count >= files => Err(ErrorKind::StorageFull.into()),
                _ => fs::write(path, [0; FILE_BYTES as usize]),
            });
        }
        (0..20).filter(|&name| folder.file_path(name).exists()).collect()
    }

    #[test]
    fn on_a_full_disk_the_oldest_ends_give_way_and_a_chain_keeps_its_start() {
        let path = tempfile::tempdir().unwrap();
        let folder = Folder::open(path.path(), u64::MAX).unwrap();
        assert_eq!(save(&folder, &[1, 2, 3], 4), [1, 2, 3]);
        assert_eq!(save(&folder, &[4, 5], 4), [1, 2, 4, 5]);
        assert_eq!(save(&folder, &[1, 2, 6], 4), [1, 2, 4, 6]);
        assert_eq!(save(&folder, &[10, 11, 12, 13, 14, 15], 4), [10, 11, 12, 13]);
        assert_eq!(folder.index().bytes(), 4 * FILE_BYTES);
    }

    #[test]
    fn a_write_that_fails_deletes_nothing_to_make_room() {
        let path = tempfile::tempdir().unwrap();
        let folder = Folder::open(path.path(), 3 * FILE_BYTES).unwrap();
        save(&folder, &[1, 2, 3], 9);
        for (name, cause) in
            claim(&folder, &[4, 5]).into_iter().zip([ErrorKind::Other, ErrorKind::NotFound])
        {
            assert!(folder.write(name, |_| Err(cause.into())).is_err());
        }
        assert_eq!(save(&folder, &[], 9), [1, 2, 3]);
        assert_eq!(folder.index().bytes(), 3 * FILE_BYTES);
    }

    #[test]
    fn only_a_file_with_bad_contents_is_deleted_and_it_is_written_again() {
        let path = tempfile::tempdir().unwrap();
        let folder = Folder::open(path.path(), u64::MAX).unwrap();
        save(&folder, &[1, 2, 3], 9);
        assert!(!folder.read_failed(2, &ErrorKind::PermissionDenied.into()));
        assert!(folder.file_path(2).exists() && claim(&folder, &[1, 2, 3]).is_empty());
        assert!(folder.read_failed(2, &record::damaged()));
        assert!(!folder.file_path(2).exists());
        assert_eq!(claim(&folder, &[1, 2, 3]), [2]);
    }
}
