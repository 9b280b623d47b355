//! A store in memory that keeps no times, as a bucket does, and that can be made full, slow or absent.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use reprise_store::{Entry, Store};

#[derive(Clone, Default)]
pub struct TestStore(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, (Vec<u8>, SystemTime)>,
    /// The most files that it holds.
    pub room: Option<usize>,
    /// What every call ends with.
    pub failure: Option<ErrorKind>,
    /// Calls for names that end so do not return while this is set.
    pub hangs_for: Option<&'static str>,
}

impl TestStore {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// The bytes of each page and snapshot.
    pub fn sizes(&self) -> Vec<u64> {
        self.list("").unwrap().into_iter().map(|entry| entry.bytes).collect()
    }

    fn call(&self, name: &str) -> io::Result<MutexGuard<'_, State>> {
        while self.state().hangs_for.is_some_and(|end| name.ends_with(end)) {
            std::thread::sleep(Duration::from_millis(5));
        }
        let state = self.state();
        state.failure.map_or(Ok(state), |kind| Err(kind.into()))
    }
}

impl fmt::Display for TestStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("memory")
    }
}

impl Store for TestStore {
    fn read(&self, name: &str, _limit: u64) -> io::Result<Vec<u8>> {
        Ok(self.call(name)?.files.get(name).ok_or(ErrorKind::NotFound)?.0.clone())
    }

    fn write(&self, name: &str, contents: Vec<u8>) -> io::Result<()> {
        let mut state = self.call(name)?;
        if state.room.is_some_and(|room| state.files.len() >= room) {
            return Err(ErrorKind::StorageFull.into());
        }
        state.files.insert(name.into(), (contents, SystemTime::now()));
        Ok(())
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        self.call(name)?.files.remove(name);
        Ok(())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<Entry>> {
        let entry = |(path, (contents, modified)): (&String, &(Vec<u8>, SystemTime))| {
            let (own_folder, name) = path.split_once('/').unwrap_or(("", path));
            let entry =
                Entry { name: name.into(), bytes: contents.len() as u64, modified: *modified };
            (own_folder == folder).then_some(entry)
        };
        Ok(self.call(folder)?.files.iter().filter_map(entry).collect())
    }

    fn parallelism(&self) -> usize {
        3
    }
}
