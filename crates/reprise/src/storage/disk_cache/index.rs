//! Which files the disk cache has, and which go first when it is full. It touches no file.
//!
//! A file is of no use without the pages before it, so files form a tree, and only leaves are evicted. A use
//! of a long prefix then needs to mark only its last file.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, SystemTime};

/// Files' times differ by this much from parent to child, which every file system with fine times can store.
pub const TICK: Duration = Duration::from_nanos(100);

#[derive(Clone, Copy)]
struct File {
    /// Its size. A file that is only expected has none yet, so nothing is deleted to make room for it.
    bytes: Option<u64>,
    used: SystemTime,
    /// The page before it. That may not be known for a file from an earlier process until it is used.
    parent: Option<u128>,
    /// The count of losses when all its ancestors were last seen to be there.
    whole_at: Option<u64>,
}

/// What [`Index::claim`] found.
#[derive(Debug, PartialEq, Eq)]
pub enum Claim {
    /// The file is not there, and is now expected.
    Missing,
    /// It is there or expected, but its ancestors may not be.
    Present,
    /// So are all its ancestors.
    Whole,
}

/// A file that has been taken out of the index.
pub struct Evicted {
    pub name: u128,
    pub was_written: bool,
}

/// What one process tells the others of a file that is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listed {
    pub name: u128,
    pub bytes: u64,
    pub used: SystemTime,
    pub parent: Option<u128>,
}

/// What a process has done to the files.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// Those that it has written or used.
    pub present: Vec<Listed>,
    pub deleted: Vec<u128>,
    /// It has just started, and so knows of few files which one comes before them.
    pub is_newcomer: bool,
}

#[derive(Default)]
pub struct Index {
    files: HashMap<u128, File>,
    /// How many files name each parent, whether or not that is still there.
    children: HashMap<u128, usize>,
    /// The files without children, least recently used first.
    leaves: BTreeSet<(SystemTime, u128)>,
    /// The files that have been used since their times were last stored.
    used_since_flush: HashSet<u128>,
    /// The files that have been written, used or deleted since the other processes were last told.
    untold: HashSet<u128>,
    bytes: u64,
    /// Counts the files that went while others depended on them, and the times that chains were to be told again.
    losses: u64,
    #[cfg(test)]
    pub lookups: std::cell::Cell<usize>,
}

impl Index {
    /// The bytes of the files that have been written.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn is_written(&self, name: u128) -> bool {
        self.get(name).is_some_and(|file| file.bytes.is_some())
    }

    /// The time of use of a file that is still to be written.
    pub fn expected(&self, name: u128) -> Option<SystemTime> {
        self.get(name).filter(|file| file.bytes.is_none()).map(|file| file.used)
    }

    /// Notes a file that another process has written or used.
    pub fn learn(&mut self, Listed { name, bytes, used, parent }: Listed) {
        let known = self.remove(name);
        self.insert(
            name,
            File {
                bytes: Some(bytes),
                used: known.map_or(used, |known| known.used.max(used)),
                parent: known.and_then(|known| known.parent).or(parent),
                whole_at: known.and_then(|known| known.whole_at),
            },
        );
    }

    /// All the files that have been written.
    pub fn listing(&self) -> Vec<Listed> {
        self.files.keys().filter_map(|&name| self.listed(name)).collect()
    }

    /// Has each chain's next use go through all its files again, which tells the other processes of their order.
    pub fn retell_chains(&mut self) {
        self.losses += 1;
    }

    /// Notes that the other processes have yet to hear what has become of these files.
    pub fn mark_untold(&mut self, names: impl IntoIterator<Item = u128>) {
        self.untold.extend(names);
    }

    pub fn has_untold(&self) -> bool {
        !self.untold.is_empty()
    }

    /// What they have yet to hear. It then counts as told.
    pub fn take_changes(&mut self) -> Changes {
        let mut changes = Changes::default();
        for name in std::mem::take(&mut self.untold) {
            changes.present.extend(self.listed(name));
            changes.deleted.extend(Some(name).filter(|name| !self.files.contains_key(name)));
        }
        changes
    }

    /// Notes a use of a file. Unless the answer is [`Claim::Whole`], the caller claims its parent next.
    pub fn claim(&mut self, name: u128, parent: Option<u128>, used: SystemTime) -> Claim {
        let whole_at = Some(self.losses);
        let known = self.remove(name);
        let file = known.unwrap_or(File { bytes: None, used, parent, whole_at });
        self.insert(name, File { used: used.max(file.used), parent, whole_at, ..file });
        self.used_since_flush.insert(name);
        self.untold.extend(file.bytes.map(|_| name));
        match known {
            None => Claim::Missing,
            Some(known) if known.whole_at == whole_at => Claim::Whole,
            Some(_) => Claim::Present,
        }
    }

    /// Notes that an expected file has been written. Says whether it is still wanted.
    pub fn set_written(&mut self, name: u128, bytes: u64) -> bool {
        let Some(file) = self.remove(name) else { return false };
        self.insert(name, File { bytes: Some(bytes), ..file });
        self.untold.insert(name);
        true
    }

    /// Forgets a file that is gone, or that will not be written after all.
    pub fn forget(&mut self, name: u128) {
        let Some(file) = self.remove(name) else { return };
        self.used_since_flush.remove(&name);
        self.losses += u64::from(self.children.contains_key(&name));
        // A use of the file was a use of its parent.
        if let Some(name) = file.parent
            && self.get(name).is_some_and(|parent| parent.used < file.used)
        {
            self.set_used(name, file.used);
            self.used_since_flush.insert(name);
        }
    }

    /// Forgets all the files that were written, because their folder is gone.
    pub fn forget_written(&mut self) {
        self.listing().into_iter().for_each(|file| self.forget(file.name));
    }

    /// Forgets the least recently used leaf.
    pub fn evict(&mut self) -> Option<Evicted> {
        let &(_, name) = self.leaves.first()?;
        let was_written = self.is_written(name);
        self.forget(name);
        self.untold.extend(was_written.then_some(name));
        Some(Evicted { name, was_written })
    }

    /// The times of use to store with the files, for a process that will not know their parents. So each
    /// file's time is made later than its children's.
    pub fn flush(&mut self) -> Vec<(u128, SystemTime)> {
        let mut changed = std::mem::take(&mut self.used_since_flush);
        let mut starts: Vec<_> =
            changed.iter().map(|name| (self.files[name].used, *name)).collect();
        // With the latest first, ancestors that are shared are changed once.
        starts.sort_unstable_by(|a, b| b.cmp(a));
        for (_, start) in starts {
            let (mut child, mut steps) = (self.files[&start], 0..self.files.len());
            // Parents that others have named could form a circle.
            while let Some(name) = child.parent
                && steps.next().is_some()
                && self.get(name).is_some_and(|parent| parent.used <= child.used)
            {
                self.set_used(name, child.used + TICK);
                changed.insert(name);
                child = self.files[&name];
            }
        }
        let written = changed.into_iter().filter(|&name| self.is_written(name));
        written.map(|name| (name, self.files[&name].used)).collect()
    }

    fn listed(&self, name: u128) -> Option<Listed> {
        let &File { bytes, used, parent, .. } = self.files.get(&name)?;
        Some(Listed { name, bytes: bytes?, used, parent })
    }

    fn get(&self, name: u128) -> Option<&File> {
        #[cfg(test)]
        self.lookups.update(|count| count + 1);
        self.files.get(&name)
    }

    fn set_used(&mut self, name: u128, used: SystemTime) {
        if let Some(file) = self.remove(name) {
            self.insert(name, File { used, ..file });
        }
    }

    fn insert(&mut self, name: u128, file: File) {
        self.files.insert(name, file);
        self.bytes += file.bytes.unwrap_or(0);
        if !self.children.contains_key(&name) {
            self.leaves.insert((file.used, name));
        }
        if let Some(parent) = file.parent {
            *self.children.entry(parent).or_default() += 1;
            if let Some(&File { used, .. }) = self.get(parent) {
                self.leaves.remove(&(used, parent));
            }
        }
    }

    fn remove(&mut self, name: u128) -> Option<File> {
        let file = *self.get(name)?;
        self.files.remove(&name);
        self.bytes -= file.bytes.unwrap_or(0);
        self.leaves.remove(&(file.used, name));
        if let Some(parent) = file.parent {
            let count = self.children.get_mut(&parent).expect("the file was counted");
            *count -= 1;
            if *count == 0 {
                self.children.remove(&parent);
                self.leaves.extend(self.files.get(&parent).map(|file| (file.used, parent)));
            }
        }
        Some(file)
    }
}
