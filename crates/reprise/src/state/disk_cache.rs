//! Prefixes that outlive the process: a file for each page and snapshot, named by a hash of all that it
//! depends on.
//!
//! The engine's thread copies pages out and reads them back, a bounded amount between two steps.
//! A thread of its own writes and deletes the files.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use reprise_backend::PAGE_TOKENS;
use xxhash_rust::xxh3::Xxh3;

use super::pages;
use super::record::{self, Head, Reader};
use super::store::{Store, Task};
use crate::cache::{Need, Sequence, Slot, snapshot};
use crate::runtime::Runner;
use crate::{Error, Result};

/// Bytes that are copied out or read back between two steps, and that may wait for the writer.
/// Unit tests take two of their small pages, so that a sequence needs several slices.
const SLICE_BYTES: u64 = if cfg!(test) { 16 << 10 } else { 32 << 20 };
/// Sequences that may wait to be copied out. Beyond that, new requests wait for the disk.
const MAX_UNSAVED: usize = 256;

/// How far a prompt has been read back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Restored {
    /// As far as it is on disk.
    Wholly,
    /// More follows after the next step.
    Partly,
    /// As far as the pool has room.
    AsItFits,
}

/// What a file holds: the page of `tokens` after those that `key` stands for, or the snapshot after it.
#[derive(Clone, Copy)]
struct Entry<'a> {
    key: u128,
    tokens: &'a [u32],
}

impl<'a> Entry<'a> {
    /// Each page of a sequence.
    fn chain(runner: &Runner, slot: Slot, tokens: &'a [u32]) -> Vec<Self> {
        let link = |key: &mut u128, tokens| {
            let page = Self { key: *key, tokens };
            *key = page.name();
            Some(page)
        };
        tokens
            .chunks(PAGE_TOKENS)
            .scan(runner.fingerprint() ^ u128::from(runner.cache[slot].scope) << 64, link)
            .collect()
    }

    fn cut(self, len: usize) -> Self {
        Self { tokens: &self.tokens[..len], ..self }
    }

    fn snapshot(self) -> Self {
        Self { key: !self.key, ..self }
    }

    fn name(self) -> u128 {
        let mut hash = Xxh3::new();
        hash.update(&self.key.to_le_bytes());
        self.tokens.iter().for_each(|token| hash.update(&token.to_le_bytes()));
        hash.digest128()
    }
}

/// A sequence to copy out.
struct Unsaved {
    scope: u64,
    tokens: Vec<u32>,
    used: SystemTime,
    /// Its first file that has not had its turn. None gets a second, whatever is deleted meanwhile.
    next: usize,
}

pub struct DiskCache {
    store: Arc<Store>,
    vocabulary: u128,
    /// The most bytes in a page's file, with its head and checksums.
    page_file: u64,
    unsaved: VecDeque<Unsaved>,
    writer: Option<(Sender<Task>, JoinHandle<()>)>,
}

impl DiskCache {
    pub fn open(folder: &Path, budget: u64, runner: &Runner) -> Result<Self> {
        let info = runner.model.info();
        let page_file =
            (info.cache_bytes_per_token * PAGE_TOKENS + 4 * info.hidden_size + 256) as u64;
        // A smaller budget would only empty the folder.
        let least = page_file + info.snapshot_bytes as u64;
        let expected = format_args!("at least {least} bytes, or left out");
        Error::check("the disk cache's size", budget, budget >= least, expected)?;
        let start = || -> io::Result<Self> {
            let store = Arc::new(Store::open(folder, budget)?);
            let (tasks, queue) = mpsc::channel();
            let own = Arc::clone(&store);
            let thread = std::thread::Builder::new()
                .name("reprise-disk".into())
                .spawn(move || own.serve(queue))?;
            let (vocabulary, writer) = (runner.model.vocabulary_digest(), Some((tasks, thread)));
            Ok(Self { store, vocabulary, page_file, unsaved: VecDeque::new(), writer })
        };
        start().map_err(|cause| {
            super::failure(
                folder,
                format!("cannot hold a disk cache ({cause}); choose another folder"),
            )
        })
    }

    /// Brings more of `tokens` from disk into the prefix cache.
    pub fn restore(&mut self, runner: &mut Runner, scope: u64, tokens: &[u32]) -> Restored {
        let slot = runner.cache.open(scope, tokens);
        let cached = runner.cache.reuse(slot, Need::State);
        let len = self.usable_length(runner, slot, tokens, cached);
        let restored = if len > runner.cache[slot].processed {
            self.read(runner, slot, &tokens[..len], cached).err().unwrap_or(Restored::Wholly)
        } else {
            Restored::Wholly
        };
        runner.cache.close(slot);
        restored
    }

    /// The longest prefix whose state is on disk, given that the pages of `cached` tokens are in memory.
    fn usable_length(&self, runner: &Runner, slot: Slot, tokens: &[u32], cached: usize) -> usize {
        let (needs_snapshots, mut usable) = (runner.cache.geometry().needs_snapshots(), 0);
        for (start, page) in (0..).step_by(PAGE_TOKENS).zip(Entry::chain(runner, slot, tokens)) {
            let has_page = |len| start + len <= cached || self.store.has(page.cut(len).name());
            let has_rest =
                |len| !needs_snapshots || self.store.has(page.cut(len).snapshot().name());
            let longest = (1..=page.tokens.len()).rfind(|&len| has_rest(len) && has_page(len));
            usable = longest.map_or(usable, |len| start + len);
            if !has_page(page.tokens.len()) {
                break;
            }
        }
        usable
    }

    /// Reads what a sequence lacks of `tokens`, or says why not all of it.
    fn read(
        &self,
        runner: &mut Runner,
        slot: Slot,
        tokens: &[u32],
        cached: usize,
    ) -> Result<(), Restored> {
        let chain = Entry::chain(runner, slot, tokens);
        let kept = if cached < tokens.len() { cached - cached % PAGE_TOKENS } else { tokens.len() };
        runner.cache.take_pages(slot, kept);
        for (done, &page) in (0..).zip(&chain[kept.div_ceil(PAGE_TOKENS)..]) {
            if done * self.page_file >= SLICE_BYTES {
                return Err(Restored::Partly);
            }
            self.read_file(page, runner, slot, |reader, runner| {
                pages::read_pages(reader, runner, slot, page.tokens.len())
            })?;
        }
        if runner.cache.geometry().needs_snapshots() {
            let last = chain[chain.len() - 1].snapshot();
            self.read_file(last, runner, slot, |reader, runner| {
                pages::read_snapshot(reader, runner, slot)
            })?;
        }
        Ok(())
    }

    fn read_file(
        &self,
        entry: Entry<'_>,
        runner: &mut Runner,
        slot: Slot,
        read: impl FnOnce(&mut Reader, &mut Runner) -> io::Result<bool>,
    ) -> Result<(), Restored> {
        let path = self.store.path(entry.name());
        let has_room = Reader::open(&path).and_then(|(mut reader, head)| {
            if head.key != entry.key || head.tokens != entry.tokens {
                return Err(record::damaged());
            }
            reader.section()?;
            Ok(read(&mut reader, runner)?
                && pages::read_hidden(&mut reader, runner, slot).map(|()| true)?)
        });
        match has_room {
            Ok(true) => Ok(()),
            Ok(false) => Err(Restored::AsItFits),
            Err(cause) => {
                tracing::warn!("{}: {cause}, so the state is computed again", path.display());
                self.store.remove(entry.name());
                // A shorter prefix may still be whole.
                Err(Restored::Partly)
            }
        }
    }

    /// Asks for a sequence's state to be saved, with the snapshots that later prompts are likeliest to need: at
    /// the ends of the first two messages and of the last, and after the `reused` tokens.
    pub fn remember(&mut self, runner: &Runner, slot: Slot, reused: usize) {
        let (&Sequence { scope, ref tokens, .. }, mut lengths) = (&runner.cache[slot], Vec::new());
        if runner.cache.geometry().needs_snapshots() {
            let boundaries = snapshot::boundaries(tokens, runner.model.frame());
            lengths.extend(boundaries.into_iter().take(3).chain((reused > 0).then_some(reused)));
        }
        for len in lengths.into_iter().chain([tokens.len()]) {
            self.unsaved.push_back(Unsaved {
                scope,
                tokens: tokens[..len].to_vec(),
                used: SystemTime::now(),
                next: 0,
            });
        }
    }

    pub fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    /// Whether the disk is so far behind that new requests should wait for it.
    pub fn is_behind(&self) -> bool {
        self.unsaved.len() >= MAX_UNSAVED
    }

    /// Hands the writer as many pages as it has room for, without waiting. Says whether that got anywhere.
    pub fn save_some(&mut self, runner: &mut Runner) -> bool {
        let (waiting, mut sent) = (self.unsaved.len(), 0);
        while let Some(mut unsaved) = self.unsaved.pop_front() {
            let slot = runner.cache.open(unsaved.scope, &unsaved.tokens);
            runner.cache.reuse(slot, Need::State);
            unsaved.tokens.truncate(runner.cache[slot].processed);
            let is_saved = self.save(runner, slot, &mut unsaved, &mut sent);
            runner.cache.discard(slot, 0);
            runner.cache.close(slot);
            if !is_saved && !self.store.is_failing() {
                self.unsaved.push_front(unsaved);
                break;
            }
        }
        sent > 0 || self.unsaved.len() < waiting
    }

    /// Sends what the disk lacks of a sequence, until `sent` bytes make a slice. Says whether that was all.
    fn save(
        &self,
        runner: &mut Runner,
        slot: Slot,
        Unsaved { tokens, used, next, .. }: &mut Unsaved,
        sent: &mut u64,
    ) -> bool {
        let (Some((tasks, _)), mut entries) = (&self.writer, Entry::chain(runner, slot, tokens))
        else {
            return true;
        };
        let (pages, snapshot_file) = (entries.len(), runner.model.info().snapshot_bytes as u64);
        // A file is of no use without those before it. So a sequence beyond the budget keeps its start, if that
        // can serve alone, and each file counts as older than the one before it.
        let fitting = ((self.store.budget - snapshot_file) / self.page_file) as usize;
        match entries.last() {
            _ if snapshot_file == 0 => entries.truncate(fitting),
            Some(last) if pages <= fitting => entries.push(last.snapshot()),
            _ => return true,
        }
        let used = |index: usize| *used - Duration::from_nanos(100 * index as u64);
        let names: Vec<_> = entries.iter().map(|entry| entry.name()).collect();
        let missing: Vec<_> = (0..names.len())
            .filter(|&index| !self.store.touch(names[index], used(index)) && index >= *next)
            .collect();

        for index in missing {
            let (Entry { key, tokens: own }, name) = (entries[index], names[index]);
            let size = if index < pages { self.page_file } else { snapshot_file };
            if *sent >= SLICE_BYTES || !self.store.expect(name, size, used(index), SLICE_BYTES) {
                return false;
            }
            (*sent, *next) = (*sent + size, index + 1);
            let sections = if index < pages {
                pages::page(runner, slot, index).map(|page| vec![page])
            } else {
                pages::snapshot(runner, slot)
            };
            // The device has failed, which its next step reports.
            let Ok(mut sections) = sections else { return true };
            sections.push(pages::hidden(runner, slot, tokens.len().min((index + 1) * PAGE_TOKENS)));
            let head = Head {
                key,
                vocabulary: self.vocabulary,
                processed: own.len(),
                tokens: own.to_vec(),
            };
            let _ = tasks.send(Task::Write { name, head, sections });
        }
        let _ = tasks.send(Task::Touch(names));
        true
    }
}

impl Drop for DiskCache {
    fn drop(&mut self) {
        if let Some((tasks, thread)) = self.writer.take() {
            drop(tasks);
            let _ = thread.join();
        }
    }
}
