//! Finds the pages that the disk lacks, and copies them out for the writer.

use std::sync::atomic::Ordering;
use std::time::SystemTime;

use reprise_backend::PAGE_TOKENS;

use super::index::{Claim, TICK};
use super::writer::NewFile;
use super::{DiskCache, FileKey, SLICE_BYTES};
use crate::cache::{Bookmark, Cache, ResumePoint, Slot};
use crate::runtime::Runtime;
use crate::storage::pages;
use crate::storage::record::Head;

/// Sequences that may wait to be copied out. Beyond that, new requests wait for a store that is quick. For a
/// slow one they do not, and beyond twice as many, sequences are not saved.
const MAX_UNSAVED: usize = 256;
/// The messages whose ends are saved: the first two and the last.
const SAVED_MESSAGE_ENDS: usize = 3;

/// A file that the index expects, and the place in the tree where its contents are.
pub struct Unsaved {
    key: FileKey,
    /// The length of the prefix that it ends.
    len: usize,
    source: Bookmark,
}

impl Unsaved {
    fn is_evicted(&self, cache: &Cache) -> bool {
        if self.key.is_snapshot {
            cache.snapshot_at(self.source).is_none()
        } else {
            cache.pages_at(self.source).is_none()
        }
    }
}

impl DiskCache {
    /// Asks for a sequence's work to be saved, with the snapshots that later prompts are likeliest to need: those
    /// at the ends of some messages and of the last picture, and those at lengths that other prompts have `shared` or will.
    pub fn remember(&mut self, cache: &mut Cache, slot: Slot, shared: &[usize]) {
        if cache[slot].partition().is_transient || self.queue.len() >= 2 * MAX_UNSAVED {
            return;
        }
        cache.publish(slot);
        // Without a file that ends with the last picture, another question would encode it again for its last few tokens.
        let mut lengths = Vec::from_iter(cache[slot].spans().last().map(|span| span.positions.end));
        if cache.geometry().needs_snapshots() {
            lengths.extend(cache.message_ends(slot).into_iter().take(SAVED_MESSAGE_ENDS));
            lengths.extend(shared);
        }
        lengths.push(cache[slot].tokens().len());
        for len in lengths {
            let missing = cache.resume_point(slot, len).map(|point| self.claim(cache, slot, point));
            self.queue.extend(missing.filter(|missing| !missing.is_empty()));
        }
    }

    /// Whether files wait for a writer that is getting on.
    pub fn has_unsaved(&self) -> bool {
        !self.queue.is_empty() && !self.link.shared.writing.is_stalled()
    }

    /// Whether the disk is so far behind that new requests should wait for it.
    pub fn is_behind(&self) -> bool {
        self.queue.len() >= MAX_UNSAVED && self.link.shared.writing.is_prompt()
    }

    /// Hands the writer up to a slice of files, as far as it has room for them, without waiting.
    pub fn save_some(&mut self, runtime: &mut Runtime) {
        let mut queued = self.link.shared.queued_bytes.load(Ordering::Relaxed);
        while queued < SLICE_BYTES
            && let Some(name) = self.queue.front_mut().and_then(Vec::pop)
        {
            self.queue.pop_front_if(|names| names.is_empty());
            let is_expected = self.link.files().index().expected(name).is_some();
            let Some(unsaved) = self.unsaved.remove(&name).filter(|_| is_expected) else {
                continue;
            };
            match self.export(&unsaved, runtime) {
                Some(file) => {
                    queued += file.bytes();
                    self.link.write(file);
                }
                None => self.link.files().index().forget(name),
            }
        }
    }

    /// Marks the files of a prefix as used, and returns those that the disk lacks, last first. It goes back only
    /// as far as a file whose ancestors are known to be there, so its cost follows the new pages.
    fn claim(&mut self, cache: &Cache, slot: Slot, point: ResumePoint) -> Vec<u128> {
        // A prefix beyond the budget keeps its start, if that can serve alone.
        let fitting = (self.link.files().budget - self.snapshot_file_bytes) / self.page_file_bytes;
        let len = point.len.min((fitting as usize).saturating_mul(PAGE_TOKENS));
        if point.snapshot.is_some() && len < point.len {
            if !std::mem::replace(&mut self.has_warned_of_budget, true) {
                let pages = point.len.div_ceil(PAGE_TOKENS) as u64;
                let needed =
                    (pages * self.page_file_bytes + self.snapshot_file_bytes).div_ceil(1 << 20);
                tracing::warn!(
                    "a prompt of {} tokens is not kept on disk; the disk cache needs {needed} MiB for that",
                    point.len
                );
            }
            return Vec::new();
        }
        let page = |index: usize| {
            let end = len.min((index + 1) * PAGE_TOKENS);
            let key =
                FileKey::page(cache.key_after(slot, index), &cache[slot], index * PAGE_TOKENS..end);
            Unsaved { key, len: end, source: cache.bookmark(slot, end) }
        };
        let pages = len.div_ceil(PAGE_TOKENS);
        let snapshot = point.snapshot.map(|source| Unsaved {
            key: page(pages - 1).key.snapshot(),
            len,
            source,
        });
        let mut files = snapshot.into_iter().chain((0..pages).rev().map(page)).peekable();

        let (mut index, mut missing) = (self.link.files().index(), Vec::new());
        // Each file counts as older than the one before it.
        let mut used = SystemTime::now() - TICK * pages as u32;
        while let Some(file) = files.next() {
            let parent = files.peek().map(|parent| parent.key.name());
            let name = file.key.name();
            // A waiting file's contents may have been evicted and computed again, and so lie elsewhere now.
            let has_moved = self.unsaved.get(&name).is_some_and(|old| old.is_evicted(cache));
            match index.claim(name, parent, used) {
                Claim::Missing => {
                    missing.push(name);
                    self.unsaved.insert(name, file);
                }
                _ if has_moved => _ = self.unsaved.insert(name, file),
                Claim::Present => {}
                Claim::Whole => break,
            }
            used += TICK;
        }
        missing
    }

    /// Copies a file's contents from the device. There are none if they have been evicted, or if the device has
    /// failed, which its next step reports.
    fn export(
        &self,
        unsaved: &Unsaved,
        Runtime { cache, runner, .. }: &mut Runtime,
    ) -> Option<NewFile> {
        let Unsaved { ref key, len, source } = *unsaved;
        let no_messages = b"[]".to_vec();
        let mut sections = vec![no_messages];
        if key.is_snapshot {
            let snapshot = cache.snapshot_at(source)?;
            let page = |part| snapshot.page(part);
            sections.extend(pages::export_snapshot(runner, cache.geometry(), len, page).ok()?);
        } else {
            sections
                .push(pages::export_page(runner, cache.pages_at(source)?, key.tokens.len()).ok()?);
        }
        sections.push(pages::hidden_section(cache.hidden_at(source)));
        let head = Head {
            key: key.head_key(),
            vocabulary: self.vocabulary,
            processed: key.tokens.len(),
            tokens: key.tokens.to_vec(),
            has_pictures: false,
        };
        Some(NewFile { name: key.name(), head, sections })
    }
}
