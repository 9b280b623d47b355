//! The disk cache's folder: which files it has, and which go first when it is full.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use super::record::{self, Head, PARTIAL_PREFIX};

/// A partial file of this age was left by a process that died.
const ABANDONED: Duration = Duration::from_secs(60);

/// Work for the writer's thread.
pub enum Task {
    Write {
        name: u128,
        head: Head,
        /// Those after the messages.
        sections: Vec<Vec<u8>>,
    },
    /// Stores these files' times of use, for the next process.
    Touch(Vec<u128>),
}

pub struct Store {
    folder: PathBuf,
    pub budget: u64,
    files: Mutex<Files>,
}

#[derive(Default)]
struct Files {
    /// Each file's size and last use.
    known: HashMap<u128, (u64, SystemTime)>,
    by_use: BTreeSet<(SystemTime, u128)>,
    bytes: u64,
    /// Files that the writer has yet to write, with about their size, and their last use.
    expected: HashMap<u128, (u64, SystemTime)>,
    expected_bytes: u64,
    is_failing: bool,
}

impl Files {
    fn insert(&mut self, name: u128, size: u64, used: SystemTime) {
        self.remove(name);
        self.known.insert(name, (size, used));
        self.by_use.insert((used, name));
        self.bytes += size;
    }

    fn remove(&mut self, name: u128) {
        if let Some((size, used)) = self.known.remove(&name) {
            self.by_use.remove(&(used, name));
            self.bytes -= size;
        }
    }
}

impl Store {
    pub fn open(folder: &Path, budget: u64) -> io::Result<Self> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(folder)?;
        let (mut found, now) = (Vec::new(), SystemTime::now());
        for entry in fs::read_dir(folder)?.flatten() {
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
        let ahead = found
            .iter()
            .filter_map(|file| file.2.duration_since(now).ok())
            .max()
            .unwrap_or_default();
        let mut files = Files::default();
        for (name, size, used) in found {
            files.insert(name, size, used.checked_sub(ahead).unwrap_or(SystemTime::UNIX_EPOCH));
        }
        let store = Self { folder: folder.into(), budget, files: Mutex::new(files) };
        store.trim();
        Ok(store)
    }

    pub fn path(&self, name: u128) -> PathBuf {
        self.folder.join(format!("{name:032x}.page"))
    }

    pub fn has(&self, name: u128) -> bool {
        self.files().known.contains_key(&name)
    }

    /// Notes a use of a file that exists or is being written, and says whether it is either.
    pub fn touch(&self, name: u128, used: SystemTime) -> bool {
        let mut files = self.files();
        if let Some(&(size, last)) = files.known.get(&name) {
            files.insert(name, size, used.max(last));
            return true;
        }
        files.expected.get_mut(&name).map(|(_, last)| *last = used.max(*last)).is_some()
    }

    /// Notes that a file will be written, unless `most` bytes are waiting already.
    pub fn expect(&self, name: u128, size: u64, used: SystemTime, most: u64) -> bool {
        let mut files = self.files();
        let has_room = files.expected_bytes < most;
        if has_room {
            files.expected.insert(name, (size, used));
            files.expected_bytes += size;
        }
        has_room
    }

    /// Whether the last write failed.
    pub fn is_failing(&self) -> bool {
        self.files().is_failing
    }

    pub fn remove(&self, name: u128) {
        self.files().remove(name);
        let _ = fs::remove_file(self.path(name));
    }

    /// Does tasks until their sender is gone.
    pub fn serve(&self, tasks: Receiver<Task>) {
        for task in tasks {
            match task {
                Task::Write { name, head, sections } => self.write(name, &head, sections),
                Task::Touch(names) => names.iter().for_each(|&name| self.store_time(name)),
            }
        }
    }

    /// Nothing is flushed to the device: a file that a power cut spoils fails its checksum.
    fn write(&self, name: u128, head: &Head, sections: Vec<Vec<u8>>) {
        let path = self.path(name);
        let written =
            record::write(&path, head, [b"[]".to_vec()].into_iter().chain(sections).map(Ok), false);
        let size = written.and_then(|()| path.metadata()).map(|metadata| metadata.len());
        let mut files = self.files();
        let Some((expected, used)) = files.expected.remove(&name) else { return };
        files.expected_bytes -= expected;
        let was_failing = std::mem::replace(&mut files.is_failing, size.is_err());
        match size {
            Ok(size) => files.insert(name, size, used),
            Err(_) if was_failing => {}
            Err(cause) => tracing::warn!(
                "the disk cache in {} cannot be written ({cause}), so new prefixes will not outlive this process",
                self.folder.display()
            ),
        }
        drop(files);
        self.trim();
    }

    fn store_time(&self, name: u128) {
        let Some((_, used)) = self.files().known.get(&name).copied() else { return };
        let _ = fs::File::options()
            .write(true)
            .open(self.path(name))
            .and_then(|file| file.set_modified(used));
    }

    fn trim(&self) {
        let oldest_over_budget = || {
            let files = self.files();
            files.by_use.first().filter(|_| files.bytes > self.budget).map(|oldest| oldest.1)
        };
        while let Some(name) = oldest_over_budget() {
            self.remove(name);
        }
    }

    fn files(&self) -> MutexGuard<'_, Files> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
