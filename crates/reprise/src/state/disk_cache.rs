//! Prefixes that outlive the process: a file for each page, named by a hash of all that it depends on.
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

use super::record::{self, Head, Reader};
use super::store::{Store, Task};
use crate::cache::Need;
use crate::runtime::Runner;
use crate::{Error, Model, Result};

/// Bytes that are copied out or read back between two steps, and that may wait for the writer.
/// Unit tests take two of their small pages, so that a sequence needs several slices.
const SLICE_BYTES: usize = if cfg!(test) { 16 << 10 } else { 32 << 20 };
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

pub struct DiskCache {
    store: Arc<Store>,
    vocabulary: u128,
    /// Sequences to copy out, each with the time of its use.
    unsaved: VecDeque<(Vec<u32>, SystemTime)>,
    buffer: Vec<u8>,
    writer: Option<(Sender<Task>, JoinHandle<()>)>,
}

impl DiskCache {
    pub fn open(folder: &Path, budget: u64, runner: &Runner) -> Result<Self> {
        // A smaller budget would only empty the folder.
        let least = file_size(&runner.model);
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
            Ok(Self { store, vocabulary, unsaved: VecDeque::new(), buffer: Vec::new(), writer })
        };
        start().map_err(|cause| {
            super::failure(
                folder,
                format!("cannot hold a disk cache ({cause}); choose another folder"),
            )
        })
    }

    /// Brings more of `tokens` from disk into the prefix cache.
    pub fn restore(&mut self, runner: &mut Runner, tokens: &[u32]) -> Restored {
        let slot = runner.cache.open(tokens);
        runner.cache.reuse(slot, Need::State);
        let cached = runner.cache[slot].processed;
        let mut restored = Restored::Wholly;
        let pages =
            chain(runner.model.fingerprint(), tokens).enumerate().skip(cached / PAGE_TOKENS);
        for (done, (index, (key, page))) in pages.enumerate() {
            let start = index * PAGE_TOKENS;
            if done * runner.model.info().cache_bytes_per_token * PAGE_TOKENS >= SLICE_BYTES {
                restored = Restored::Partly;
                break;
            }
            let lengths = (cached.saturating_sub(start) + 1..=page.len()).rev();
            let mut names = lengths.map(|len| (name(key, &page[..len]), len));
            let Some((name, len)) = names.find(|found| self.store.has(found.0)) else { break };
            runner.cache.unprocess(slot, start);
            let read = Reader::open(&self.store.path(name)).and_then(|(mut reader, head)| {
                if head.key != key || head.tokens != page[..len] {
                    return Err(record::damaged());
                }
                reader.section(&mut Vec::new())?;
                super::import(&mut reader, runner, slot, len, &mut self.buffer)
            });
            if let Err(cause) = &read {
                tracing::warn!(
                    "{}: {cause}, so the state is computed again",
                    self.store.path(name).display()
                );
                self.store.remove(name);
            }
            if matches!(read, Ok(false)) {
                restored = Restored::AsItFits;
            }
            if !matches!(read, Ok(true)) || len < PAGE_TOKENS {
                break;
            }
        }
        runner.cache.close(slot);
        restored
    }

    /// Asks for these tokens' state to be saved.
    pub fn remember(&mut self, tokens: &[u32]) {
        self.unsaved.push_back((tokens.to_vec(), SystemTime::now()));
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
        let slice = SLICE_BYTES.div_ceil(file_size(&runner.model) as usize);
        let (waiting, mut sent) = (self.unsaved.len(), 0);
        while let Some((tokens, used)) = self.unsaved.front() {
            if !self.save(runner, tokens, *used, slice, &mut sent) && !self.store.is_failing() {
                break;
            }
            self.unsaved.pop_front();
        }
        sent > 0 || self.unsaved.len() < waiting
    }

    /// Sends what the disk lacks of one sequence, until `sent` reaches `slice`. Says whether that was all.
    fn save(
        &self,
        runner: &mut Runner,
        tokens: &[u32],
        used: SystemTime,
        slice: usize,
        sent: &mut usize,
    ) -> bool {
        let Some((tasks, _)) = &self.writer else { return true };
        let slot = runner.cache.open(tokens);
        runner.cache.reuse(slot, Need::State);
        let tokens = &tokens[..runner.cache[slot].processed];
        // A page is of no use without those before it. So a sequence beyond the budget keeps its start, and
        // each page counts as older than the one before it.
        let fitting = (self.store.budget / file_size(&runner.model)) as usize;
        let used = |index: usize| used - Duration::from_nanos(100 * index as u64);
        let pages: Vec<_> = chain(runner.model.fingerprint(), tokens).take(fitting).collect();
        let names: Vec<_> = pages.iter().map(|&(key, page)| name(key, page)).collect();
        let missing: Vec<_> = (0..names.len())
            .filter(|&index| !self.store.touch(names[index], used(index)))
            .collect();

        let is_finished = missing.into_iter().all(|index| {
            let ((key, page), name) = (pages[index], names[index]);
            if *sent == slice || !self.store.expect(name, used(index), slice) {
                return false;
            }
            let (vocabulary, tokens) = (self.vocabulary, page.to_vec());
            let head = Head { key, vocabulary, processed: page.len(), tokens };
            let hidden = runner.cache[slot].hidden(index * PAGE_TOKENS + page.len());
            let hidden = super::hidden_section(hidden);
            *sent += 1;
            let _ =
                tasks.send(Task::Write { name, head, page: runner.export(slot, index), hidden });
            true
        });
        runner.cache.close(slot);
        if is_finished {
            let _ = tasks.send(Task::Touch(names));
        }
        is_finished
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

/// Each page of `tokens`, with the key of all that comes before it.
fn chain(fingerprint: u128, tokens: &[u32]) -> impl Iterator<Item = (u128, &[u32])> {
    let link = |key: &mut u128, page| Some((std::mem::replace(key, name(*key, page)), page));
    tokens.chunks(PAGE_TOKENS).scan(fingerprint, link)
}

fn name(key: u128, page: &[u32]) -> u128 {
    let mut hash = Xxh3::new();
    hash.update(&key.to_le_bytes());
    page.iter().for_each(|token| hash.update(&token.to_le_bytes()));
    hash.digest128()
}

/// The most bytes in a page's file, with its head and checksums.
fn file_size(model: &Model) -> u64 {
    (model.info().cache_bytes_per_token * PAGE_TOKENS + 4 * model.info().hidden_size + 256) as u64
}
