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

use reprise_backend::PAGE_TOKENS;
use xxhash_rust::xxh3::Xxh3;

use super::record::{self, Head, Reader};
use super::store::{Store, Task};
use crate::Result;
use crate::cache::Need;
use crate::runtime::Runner;

/// Bytes that are copied out or read back between two steps, and that may wait for the writer.
/// Unit tests take two of their small pages, so that a sequence needs several slices.
const SLICE_BYTES: usize = if cfg!(test) { 16 << 10 } else { 32 << 20 };
/// Sequences that may wait to be copied out. Beyond that the oldest is not saved.
const MAX_UNSAVED: usize = 256;

pub struct DiskCache {
    store: Arc<Store>,
    vocabulary: u128,
    unsaved: VecDeque<Vec<u32>>,
    buffer: Vec<u8>,
    writer: Option<(Sender<Task>, JoinHandle<()>)>,
}

impl DiskCache {
    pub fn open(folder: &Path, budget: u64, runner: &Runner) -> Result<Self> {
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

    /// Brings more of `tokens` from disk into the prefix cache. Says whether that is finished.
    pub fn restore(&mut self, runner: &mut Runner, tokens: &[u32]) -> bool {
        let slot = runner.cache.open(tokens);
        runner.cache.reuse(slot, Need::State);
        let cached = runner.cache[slot].processed;
        let mut is_finished = true;
        let pages =
            chain(runner.model.fingerprint(), tokens).enumerate().skip(cached / PAGE_TOKENS);
        for (done, (index, (key, page))) in pages.enumerate() {
            let start = index * PAGE_TOKENS;
            if done * runner.model.info().cache_bytes_per_token * PAGE_TOKENS >= SLICE_BYTES {
                is_finished = false;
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
            if !matches!(read, Ok(true)) || len < PAGE_TOKENS {
                break;
            }
        }
        runner.cache.close(slot);
        is_finished
    }

    /// Asks for these tokens' state to be saved.
    pub fn remember(&mut self, tokens: &[u32]) {
        if self.unsaved.len() == MAX_UNSAVED {
            self.unsaved.pop_front();
        }
        self.unsaved.push_back(tokens.to_vec());
    }

    pub fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    /// Hands the writer as many pages as it has room for, without waiting. Says whether it took any.
    pub fn save_some(&mut self, runner: &mut Runner) -> bool {
        let (Some(tokens), Some((tasks, _))) = (self.unsaved.front(), &self.writer) else {
            return false;
        };
        let page_bytes = runner.model.info().cache_bytes_per_token * PAGE_TOKENS;
        let slot = runner.cache.open(tokens);
        runner.cache.reuse(slot, Need::State);
        let tokens = &tokens[..runner.cache[slot].processed];
        // A sequence beyond the budget keeps its start, without which the rest is of no use.
        let fitting =
            self.store.budget / file_size(page_bytes, runner.model.info().hidden_size * 4);
        let fingerprint = runner.model.fingerprint();
        let pages = || chain(fingerprint, tokens).take(fitting as usize);
        let names: Vec<_> = pages().map(|(key, page)| name(key, page)).collect();
        self.store.protect(&names);
        let (mut has_sent, mut is_finished) = (false, true);
        for (index, ((key, page), &name)) in pages().zip(&names).enumerate() {
            if self.store.has(name) || self.store.expects(name) {
                continue;
            }
            is_finished = self.store.expect(name, SLICE_BYTES.div_ceil(page_bytes));
            if !is_finished {
                break;
            }
            let head = Head {
                key,
                vocabulary: self.vocabulary,
                processed: page.len(),
                tokens: page.to_vec(),
            };
            let hidden =
                super::hidden_section(runner.cache[slot].hidden(index * PAGE_TOKENS + page.len()));
            let _ =
                tasks.send(Task::Write { name, head, page: runner.export(slot, index), hidden });
            has_sent = true;
        }
        runner.cache.close(slot);
        if is_finished {
            let _ = tasks.send(Task::Touch(names));
        }
        if is_finished || self.store.is_failing() {
            self.unsaved.pop_front();
        }
        has_sent || is_finished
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

/// At most this, with its head and checksums.
fn file_size(page_bytes: usize, hidden_bytes: usize) -> u64 {
    (page_bytes + hidden_bytes + 256) as u64
}
