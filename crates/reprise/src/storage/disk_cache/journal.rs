//! How processes on one store learn of each other's files, without listing them all.
//!
//! Each writes what it has changed to a small *note*, and reads the notes of the others. Notes are deleted after a while, so a
//! process that has been out of touch for long scans the store instead. Nothing depends on a note: without it, a file is found
//! late, or is looked for in vain.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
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
/// How the name of the store's mark ends.
const MARK: &str = ".mark";
/// A note is deleted by any process that has known of it for so long.
const LIFETIME: Duration = Duration::from_secs(40);
/// A short process goes by the note's own time instead, which leaves room for clocks that differ.
const LIFETIME_BY_CLOCK: Duration = Duration::from_secs(300);
const MAX_NOTE_BYTES: u64 = 1 << 30;

pub struct Journal {
    /// Readings take turns through this lock.
    reader: Mutex<Reader>,
    /// The notes that have been read or written, and when each is to be deleted.
    known: Mutex<HashMap<String, Instant>>,
    is_newcomer: AtomicBool,
}

#[derive(Default)]
struct Reader {
    /// When the last reading that succeeded began.
    last_read: Option<Instant>,
    /// An empty file that is never deleted. If it is gone, so are the others, whoever has made the folder again since.
    mark: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Note {
    version: u32,
    /// Each file's name, its bytes, its last use in nanoseconds since 1970, and the page before it.
    present: Vec<(String, u64, u64, Option<String>)>,
    deleted: Vec<String>,
    #[serde(default)]
    is_newcomer: bool,
}

impl Journal {
    pub fn new() -> Self {
        Self { reader: Mutex::default(), known: Mutex::default(), is_newcomer: true.into() }
    }

    /// Takes in the notes that are new. If some may have been missed, it scans the store too.
    pub fn catch_up(&self, files: &Files) -> io::Result<()> {
        let Reader { last_read, mark } =
            &mut *self.reader.lock().unwrap_or_else(PoisonError::into_inner);
        let start = Instant::now();
        let (marks, mut notes): (Vec<_>, Vec<_>) =
            files.store.list(FOLDER)?.into_iter().partition(|entry| entry.name.ends_with(MARK));
        let was_emptied = mark.as_ref().is_some_and(|mark| marks.iter().all(|it| it.name != *mark));
        let must_scan = was_emptied || last_read.is_none_or(|last| last.elapsed() > LIFETIME / 2);

        notes.retain(|note| match &*note.name {
            SUMMARY => last_read.is_none(),
            name => !self.known().contains_key(name),
        });
        notes.sort_by_key(|note| (note.name != SUMMARY, note.modified));
        for notes in notes.chunks(files.store.parallelism()) {
            for (note, changes) in
                notes.iter().zip(in_parallel(notes, |note| read(files, &note.name)))
            {
                apply(changes?, files);
                if note.name != SUMMARY {
                    let is_old = note.modified.elapsed().is_ok_and(|age| age > LIFETIME_BY_CLOCK);
                    self.known()
                        .insert(note.name.clone(), if is_old { start } else { start + LIFETIME });
                }
            }
        }
        if must_scan {
            files.scan()?;
        }
        *mark = marks.into_iter().map(|entry| entry.name).next();
        if mark.is_none() && must_scan {
            let name = random_name(MARK);
            *mark = files.store.write(&format!("{FOLDER}/{name}"), Vec::new()).ok().map(|()| name);
        }
        // A scan may take longer than notes live. What was missed then is left to the next one.
        *last_read = Some(if must_scan { Instant::now() } else { start });
        Ok(())
    }

    pub fn has_news(&self, files: &Files) -> bool {
        self.is_newcomer.load(Ordering::Relaxed) || files.index().has_untold()
    }

    /// Tells the others what this process has changed, if it has.
    pub fn publish(&self, files: &Files) -> io::Result<()> {
        let is_newcomer = self.is_newcomer.swap(false, Ordering::Relaxed);
        let changes = Changes { is_newcomer, ..files.index().take_changes() };
        if changes == Changes::default() {
            return Ok(());
        }
        let name = random_name(".json");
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
        write(files, SUMMARY, &Changes { present, ..Changes::default() })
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

fn random_name(ending: &str) -> String {
    let random = RandomState::new();
    format!("{:016x}{:016x}{ending}", random.hash_one(0), random.hash_one(1))
}

fn apply(Changes { present, deleted, is_newcomer }: Changes, files: &Files) {
    // Or it would take the start of a chain that is in use for an old leaf.
    if is_newcomer {
        files.index().retell_chains();
    }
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
        is_newcomer: note.is_newcomer,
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
        is_newcomer: changes.is_newcomer,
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
        assert_eq!(
            decode(json.as_bytes()),
            Some(Changes { present, deleted: vec![0xc3], is_newcomer: true })
        );
        assert_eq!(decode(json.replace("\"version\":1", "\"version\":2").as_bytes()), None);
        assert_eq!(decode(&json.as_bytes()[..60]), None);
    }
}
