//! How processes on one store learn of each other's files, without listing them all.
//!
//! Each writes what it has changed to a small *note*, and reads the notes of the others. Notes are deleted after a while, so a
//! process that has been out of touch for long scans the store instead. Nothing depends on a note: without it, a file is found
//! late, or is looked for in vain.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use reprise_store::in_parallel;
use serde::{Deserialize, Serialize};

use super::files::Files;
use super::index::{Changes, Listed};

const VERSION: u32 = 1;
const FOLDER: &str = ".journal";
/// A note of all the files, for a store that cannot keep their times of use.
const SUMMARY: &str = "all.json";
/// A note is deleted by any process that has known of it for so long.
const LIFETIME: Duration = Duration::from_secs(40);
/// A short process goes by the note's own time instead, which leaves room for clocks that differ.
const LIFETIME_BY_CLOCK: Duration = Duration::from_secs(300);
const MAX_NOTE_BYTES: u64 = 1 << 30;

#[derive(Default)]
pub struct Journal {
    /// When the last reading that succeeded began. Readings take turns through this lock.
    last_read: Mutex<Option<Instant>>,
    /// The notes that have been read or written, and when each is to be deleted.
    known: Mutex<HashMap<String, Instant>>,
}

#[derive(Serialize, Deserialize)]
struct Note {
    version: u32,
    /// Each file's name, its bytes, its last use in nanoseconds since 1970, and the page before it.
    present: Vec<(String, u64, u64, Option<String>)>,
    deleted: Vec<String>,
}

impl Journal {
    /// Takes in the notes that are new. If some may have been missed, it scans the store too.
    pub fn catch_up(&self, files: &Files) -> io::Result<()> {
        let mut last_read = self.last_read.lock().unwrap_or_else(PoisonError::into_inner);
        let (start, is_first) = (Instant::now(), last_read.is_none());
        let mut notes = files.store.list(FOLDER)?;
        let must_scan = last_read.is_none_or(|last| last.elapsed() > LIFETIME / 2);
        {
            let known = self.known();
            notes.retain(|note| {
                if note.name == SUMMARY { is_first } else { !known.contains_key(&note.name) }
            });
        }
        notes.sort_by_key(|note| (note.name != SUMMARY, note.modified));
        for notes in notes.chunks(files.store.parallelism()) {
            // At the start, the files' own times say all that the notes do.
            if !(is_first && files.store.keeps_times()) {
                let read = in_parallel(notes, |note| read(files, &note.name));
                read.into_iter().try_for_each(|changes| changes.map(|it| apply(it, files)))?;
            }
            for note in notes.iter().filter(|note| note.name != SUMMARY) {
                let is_old = note.modified.elapsed().is_ok_and(|age| age > LIFETIME_BY_CLOCK);
                self.known()
                    .insert(note.name.clone(), if is_old { start } else { start + LIFETIME });
            }
        }
        if must_scan {
            files.scan()?;
        }
        // A scan may take longer than notes live. What was missed then is left to the next one.
        *last_read = Some(if must_scan { Instant::now() } else { start });
        Ok(())
    }

    /// Tells the others what this process has changed, if it has.
    pub fn publish(&self, files: &Files) -> io::Result<()> {
        let changes = files.index().take_changes();
        if changes == Changes::default() {
            return Ok(());
        }
        let random = RandomState::new();
        let name = format!("{:016x}{:016x}.json", random.hash_one(0), random.hash_one(1));
        self.known().insert(name.clone(), Instant::now() + LIFETIME);
        write(files, &name, &changes).inspect_err(|_| {
            let present = changes.present.iter().map(|file| file.name);
            files.index().mark_untold(present.chain(changes.deleted));
        })
    }

    /// Leaves the next process the order of all the files, if the store does not.
    pub fn summarise(&self, files: &Files) -> io::Result<()> {
        if files.store.keeps_times() {
            return Ok(());
        }
        let present = files.index().listing();
        write(files, SUMMARY, &Changes { present, deleted: Vec::new() })
    }

    pub fn has_old(&self) -> bool {
        let now = Instant::now();
        self.known().values().any(|&end| end <= now)
    }

    /// Deletes the notes that everybody has had the time to read.
    pub fn delete_old(&self, files: &Files) -> io::Result<()> {
        let now = Instant::now();
        let old =
            Vec::from_iter(self.known().iter().filter(|it| *it.1 <= now).map(|it| it.0.clone()));
        for names in old.chunks(files.store.parallelism()) {
            let deleted =
                in_parallel(names, |name| files.store.delete(&format!("{FOLDER}/{name}")));
            deleted.into_iter().collect::<io::Result<()>>()?;
            names.iter().for_each(|name| _ = self.known().remove(name));
        }
        Ok(())
    }

    fn known(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn apply(Changes { present, deleted }: Changes, files: &Files) {
    files.learn(present);
    for name in deleted {
        let mut index = files.index();
        // This process may be about to write it again.
        if index.is_written(name) {
            index.forget(name);
        }
    }
}

/// A note that is gone, damaged or of another version has no changes.
fn read(files: &Files, name: &str) -> io::Result<Changes> {
    match files.store.read(&format!("{FOLDER}/{name}"), MAX_NOTE_BYTES) {
        Ok(json) => Ok(decode(&json).unwrap_or_default()),
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::InvalidData) => {
            Ok(Changes::default())
        }
        Err(cause) => Err(cause),
    }
}

fn decode(json: &[u8]) -> Option<Changes> {
    let note = serde_json::from_slice(json).ok().filter(|note: &Note| note.version == VERSION)?;
    let name = |hex: String| u128::from_str_radix(&hex, 16).ok();
    let listed = |(own, bytes, used, parent): (String, u64, u64, Option<String>)| {
        let used = SystemTime::UNIX_EPOCH.checked_add(Duration::from_nanos(used))?;
        // No file is near this size, and the sum of all must not overflow.
        Some(Listed {
            name: name(own)?,
            bytes: bytes.min(1 << 36),
            used,
            parent: parent.and_then(name),
        })
    };
    Some(Changes {
        present: note.present.into_iter().map(listed).collect::<Option<_>>()?,
        deleted: note.deleted.into_iter().map(name).collect::<Option<_>>()?,
    })
}

fn write(files: &Files, name: &str, changes: &Changes) -> io::Result<()> {
    let hex = |name: u128| format!("{name:032x}");
    let listed = |file: &Listed| {
        let used = file.used.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        (hex(file.name), file.bytes, used.as_nanos() as u64, file.parent.map(hex))
    };
    let note = Note {
        version: VERSION,
        present: changes.present.iter().map(listed).collect(),
        deleted: changes.deleted.iter().copied().map(hex).collect(),
    };
    files.store.write(&format!("{FOLDER}/{name}"), serde_json::to_vec(&note)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::fixture;

    #[test]
    fn a_note_of_version_1_is_read_and_any_other_is_passed_over() {
        let json = std::fs::read_to_string(fixture("version-1.note.json")).unwrap();
        let used = SystemTime::UNIX_EPOCH + Duration::from_nanos(1_798_000_000_000_000_100);
        let present = vec![
            Listed { name: 0xa1, bytes: 12_400, used, parent: None },
            Listed { name: 0xb2, bytes: 12_656, used, parent: Some(0xa1) },
        ];
        assert_eq!(decode(json.as_bytes()), Some(Changes { present, deleted: vec![0xc3] }));
        assert_eq!(decode(json.replace("\"version\":1", "\"version\":2").as_bytes()), None);
        assert_eq!(decode(&json.as_bytes()[..60]), None);
    }
}
