//! Brings a prompt's pages from disk into the prefix cache. A thread of its own reads and checks the files.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use reprise_backend::PAGE_TOKENS;
use reprise_store::in_parallel;

use super::files::Files;
use super::{DiskCache, FileKey, SLICE_BYTES};
use crate::cache::{Cache, Slot};
use crate::runtime::Runtime;
use crate::storage::pages::{self, Layout};
use crate::storage::record::{self, Reader};

/// How long a restore waits for a store that sends nothing.
const PATIENCE: Duration = Duration::from_secs(3);
/// Each file that comes buys so much more waiting, and more for its size at this many bytes a second. Slower than that, it
/// is likely to be quicker to compute the tokens.
const TIME_PER_FILE: Duration = Duration::from_millis(100);
const LEAST_RATE: f64 = 10e6;

/// The reading back of one prompt, which takes any number of steps. It owns the sequence in its slot.
pub struct Restore {
    slot: Slot,
    stage: Stage,
    /// The sequence's length after the last import. Any other shows that it has been preempted since.
    imported: usize,
    was_short_of_room: bool,
}

enum Stage {
    Lookup,
    WaitingForRoom(Missing),
    Reading(Reading),
    Finished,
}

struct Reading {
    messages: Receiver<Message>,
    /// How much longer it may wait for files.
    patience: Duration,
    last_look: Instant,
}

/// What the disk has of a prompt, and memory has not.
struct Missing {
    /// The tokens before the first file, and those up to the end of the last.
    start: usize,
    len: usize,
    /// The pages in order, and then the snapshot if the model needs one.
    files: Vec<FileKey>,
}

/// From the reading thread, which ends after the last file or the first failure.
enum Message {
    Read {
        contents: Contents,
        hidden: Option<Vec<f32>>,
    },
    /// A file is gone for good, but a shorter prefix may still be whole.
    Lost,
}

enum Contents {
    Page { tokens: usize, section: Vec<u8> },
    Snapshot(Vec<Vec<u8>>),
}

impl Restore {
    pub fn new(slot: Slot) -> Self {
        Self { slot, stage: Stage::Lookup, imported: 0, was_short_of_room: false }
    }

    /// Whether it has had to wait for pages, or has lost them.
    pub fn was_short_of_room(&self) -> bool {
        self.was_short_of_room
    }

    /// Imports up to a slice of what has been read, without waiting, and says whether that was all. If the pool
    /// is short of room, it tries again later if it `can_wait`, and otherwise stops at what fits.
    pub fn advance(&mut self, disk: &DiskCache, runtime: &mut Runtime, can_wait: bool) -> bool {
        if runtime.cache[self.slot].processed() != self.imported {
            self.was_short_of_room = true;
            self.stage = Stage::Lookup;
        }
        let mut stage = std::mem::replace(&mut self.stage, Stage::Finished);
        if let Stage::Lookup = stage {
            stage = self.look_up(disk, &mut runtime.cache);
        }
        if let Stage::WaitingForRoom(missing) = stage {
            stage = self.start_reading(missing, disk, &runtime.cache, can_wait);
        }
        if let Stage::Reading(reading) = stage {
            stage = self.import(reading, disk, runtime, can_wait);
        }
        self.stage = stage;
        self.imported = runtime.cache[self.slot].processed();
        matches!(self.stage, Stage::Finished)
    }

    /// Ends the restore. What it has imported stays cached.
    pub fn close(self, cache: &mut Cache) {
        cache.close(self.slot);
    }

    fn look_up(&self, disk: &DiskCache, cache: &mut Cache) -> Stage {
        cache.end_import(self.slot);
        let Some(missing) = disk.missing(cache, self.slot) else { return Stage::Finished };
        cache.begin_import(self.slot, missing.start);
        Stage::WaitingForRoom(missing)
    }

    fn start_reading(
        &mut self,
        missing: Missing,
        disk: &DiskCache,
        cache: &Cache,
        can_wait: bool,
    ) -> Stage {
        let geometry = cache.geometry();
        let pages = missing.len.div_ceil(PAGE_TOKENS) - missing.start.div_ceil(PAGE_TOKENS);
        let needed = pages * geometry.full_groups + geometry.snapshot_parts(missing.len).count();
        if can_wait && needed > cache.obtainable() {
            self.was_short_of_room = true;
            return Stage::WaitingForRoom(missing);
        }
        let (sender, messages) =
            mpsc::sync_channel(disk.files_per_slice().min(missing.files.len()));
        let (shared, layout) = (Arc::clone(&disk.link.shared), disk.layout.clone());
        let limit = 2 * (disk.page_file_bytes + disk.snapshot_file_bytes);
        let read_all = move || {
            let files = &shared.files;
            for keys in missing.files.chunks(files.store.parallelism()) {
                let results =
                    in_parallel(keys, |key| read(files, &layout, key, missing.len, limit));
                for (key, result) in keys.iter().zip(results) {
                    match result {
                        Ok(message) => sender.send(message).ok()?,
                        Err(cause) if files.read_failed(key.name(), &cause) => {
                            return sender.send(Message::Lost).ok();
                        }
                        Err(_) => return None,
                    }
                }
            }
            Some(())
        };
        match std::thread::Builder::new().name("reprise-restore".into()).spawn(read_all) {
            Ok(_) => Stage::Reading(Reading {
                messages,
                patience: disk.patience(),
                last_look: Instant::now(),
            }),
            Err(cause) => {
                tracing::warn!(
                    "no thread can read the disk cache ({cause}), so the state is computed again"
                );
                Stage::Finished
            }
        }
    }

    fn import(
        &mut self,
        mut reading: Reading,
        disk: &DiskCache,
        runtime: &mut Runtime,
        can_wait: bool,
    ) -> Stage {
        let waited = std::mem::replace(&mut reading.last_look, Instant::now()).elapsed();
        for taken in 0..disk.files_per_slice() {
            let (contents, hidden) = match reading.messages.try_recv() {
                Ok(Message::Read { contents, hidden }) => (contents, hidden),
                Ok(Message::Lost) => return Stage::Lookup,
                Err(TryRecvError::Empty) if taken > 0 => break,
                Err(TryRecvError::Empty) if waited < reading.patience => {
                    reading.patience -= waited;
                    break;
                }
                Err(TryRecvError::Empty) => {
                    disk.link.note_too_slow();
                    return Stage::Finished;
                }
                Err(TryRecvError::Disconnected) => return Stage::Finished,
            };
            let bought = TIME_PER_FILE + time_to_read(disk.page_file_bytes);
            reading.patience = disk.patience().min(reading.patience + bought);
            let has_room = match contents {
                Contents::Page { tokens, section } => {
                    pages::import_page(runtime, self.slot, tokens, &section)
                }
                Contents::Snapshot(sections) => {
                    pages::import_snapshot(runtime, self.slot, &sections)
                }
            };
            if !has_room {
                self.was_short_of_room = true;
                return if can_wait { Stage::Lookup } else { Stage::Finished };
            }
            if let Some(hidden) = hidden {
                runtime.cache.import_hidden(self.slot, &hidden);
            }
        }
        Stage::Reading(reading)
    }
}

fn time_to_read(bytes: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / LEAST_RATE)
}

impl DiskCache {
    /// Whether the disk can serve more of a sequence than memory can.
    pub fn has_more(&self, cache: &mut Cache, slot: Slot) -> bool {
        self.missing(cache, slot).is_some()
    }

    fn patience(&self) -> Duration {
        let pages = self.link.files().store.parallelism() as u64;
        PATIENCE + time_to_read(pages * self.page_file_bytes + self.snapshot_file_bytes)
    }

    fn files_per_slice(&self) -> usize {
        SLICE_BYTES.div_ceil(self.page_file_bytes) as usize
    }

    /// The files for the longest prefix that the disk can serve. The search starts where memory ends.
    fn missing(&self, cache: &mut Cache, slot: Slot) -> Option<Missing> {
        if !self.link.is_worth_reading() {
            return None;
        }
        let cached = cache.cached_len(slot);
        let usable = cache.resume_point(slot, cached).map_or(0, |point| point.len);
        let (sequence, first_page) = (&cache[slot], usable / PAGE_TOKENS);
        let index = self.link.files().index();

        // The keys of the prefixes before each page, as far as all their pages are in memory or on disk.
        let mut keys = vec![cache.key_after(slot, first_page)];
        for page in first_page..sequence.tokens().len() / PAGE_TOKENS {
            let positions = page * PAGE_TOKENS..(page + 1) * PAGE_TOKENS;
            let name = FileKey::page(keys[keys.len() - 1], sequence, positions).name();
            if (first_page + keys.len()) * PAGE_TOKENS > cached && !index.is_written(name) {
                break;
            }
            keys.push(name);
        }
        let page_ending = |len: usize| {
            let page = (len - 1) / PAGE_TOKENS;
            FileKey::page(keys[page - first_page], sequence, page * PAGE_TOKENS..len)
        };
        let needs_snapshot = cache.geometry().needs_snapshots();
        let is_served = |&len: &usize| {
            let page = page_ending(len);
            (!needs_snapshot || index.is_written(page.snapshot().name()))
                && (len <= cached || index.is_written(page.name()))
        };
        let longest = sequence.tokens().len().min((first_page + keys.len()) * PAGE_TOKENS);
        let len = (usable + 1..=longest).rfind(is_served)?;

        let start = if cached < len { cached - cached % PAGE_TOKENS } else { len };
        let pages =
            (start..len).step_by(PAGE_TOKENS).map(|at| page_ending(len.min(at + PAGE_TOKENS)));
        let files = pages.chain(needs_snapshot.then(|| page_ending(len).snapshot())).collect();
        Some(Missing { start, len, files })
    }
}

/// Reads and checks one file of a prefix of `len` tokens.
fn read(
    files: &Files,
    layout: &Layout,
    key: &FileKey,
    len: usize,
    limit: u64,
) -> io::Result<Message> {
    let (mut reader, head) = Reader::of_bytes(files.read(key.name(), limit)?)?;
    if head.key != key.head_key() || head.tokens != key.tokens[..] {
        return Err(record::damaged());
    }
    let _messages = reader.section()?;
    let contents = if key.is_snapshot {
        Contents::Snapshot(layout.read_snapshot(&mut reader, len)?)
    } else {
        Contents::Page { tokens: key.tokens.len(), section: layout.read_page(&mut reader)? }
    };
    Ok(Message::Read { contents, hidden: layout.read_hidden(&mut reader)? })
}
