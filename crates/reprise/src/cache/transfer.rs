//! The cache's side of files: it finds the cached pages to write out, and makes room for those read back.

use reprise_backend::{NO_PAGE, PAGE_TOKENS, PageId};

use super::snapshot::Snapshot;
use super::{Bookmark, Cache, Slot, SnapshotPart};

/// A cached prefix from which a sequence could go on.
#[derive(Clone, Copy)]
pub struct ResumePoint {
    pub len: usize,
    /// The snapshot that serves it, if the model needs one.
    pub snapshot: Option<Bookmark>,
}

impl Cache {
    /// How many of a sequence's tokens the tree has pages for. The lookups below reach that far.
    pub fn cached_len(&mut self, slot: Slot) -> usize {
        self.seek(slot).len
    }

    /// The longest prefix of a sequence, of up to `len` tokens, that the tree can serve.
    pub fn resume_point(&mut self, slot: Slot, len: usize) -> Option<ResumePoint> {
        self.seek(slot);
        let (sequence, geometry) = (&self[slot], self.geometry());
        let found = self.tree.find(&sequence.cursor, &sequence.keys[..len]);
        if !geometry.needs_snapshots() {
            return (found.len > 0).then_some(ResumePoint { len: found.len, snapshot: None });
        }
        let snapshot = self.tree.best_snapshot(found, 0, geometry)?;
        Some(ResumePoint { len: snapshot.len, snapshot: Some(self.tree.bookmark(snapshot)) })
    }

    /// The content key of a sequence's first `pages` pages, which are cached.
    pub fn key_after(&self, slot: Slot, pages: usize) -> u128 {
        self.tree.key_after(&self[slot].cursor, pages)
    }

    /// Marks the place in the tree after a sequence's first `len` tokens, which are cached.
    pub fn bookmark(&self, slot: Slot, len: usize) -> Bookmark {
        let sequence = &self[slot];
        self.tree.bookmark(self.tree.find(&sequence.cursor, &sequence.keys[..len]))
    }

    /// The page of each full group in which a bookmark lies, unless it has been evicted.
    pub fn pages_at(&self, bookmark: Bookmark) -> Option<&[PageId]> {
        Some(self.tree.pages_at(self.tree.follow_bookmark(bookmark)?))
    }

    pub fn snapshot_at(&self, bookmark: Bookmark) -> Option<&Snapshot> {
        self.tree.snapshot_at(self.tree.follow_bookmark(bookmark)?)
    }

    pub fn hidden_at(&self, bookmark: Bookmark) -> Option<&[f32]> {
        self.tree.hidden(self.tree.follow_bookmark(bookmark)?)
    }

    /// Starts an import after a sequence's first `len` tokens, which are cached. The sequence cannot run
    /// until [`Cache::end_import`].
    pub fn begin_import(&mut self, slot: Slot, len: usize) {
        self.take_full_pages(slot, len);
    }

    /// Adds a page to each full group, which the caller fills with `count` tokens' K and V. Says whether the
    /// pool had room.
    pub fn import_page(&mut self, slot: Slot, count: usize) -> bool {
        let full_groups = self.geometry().full_groups;
        if !self.make_room(full_groups) {
            return false;
        }
        let sequence = &mut self.sequences[slot];
        debug_assert_eq!(sequence.processed % PAGE_TOKENS, 0);
        for (group, list) in sequence.pages.iter_mut().enumerate() {
            list.push(if group < full_groups { self.table.allocate() } else { NO_PAGE });
        }
        sequence.processed += count;
        true
    }

    /// Adds the pages of a snapshot, which the caller fills. Says whether the pool had room.
    pub fn import_snapshot(&mut self, slot: Slot) -> bool {
        let parts: Vec<_> = self.geometry().snapshot_parts(self[slot].processed).collect();
        if !self.make_room(parts.len()) {
            return false;
        }
        let sequence = &mut self.sequences[slot];
        for part in parts {
            let page = self.table.allocate();
            match part {
                SnapshotPart::Window { group, index } => sequence.pages[group][index] = page,
                SnapshotPart::Recurrent { .. } => sequence.recurrent.push(page),
            }
        }
        true
    }

    /// Records the final hidden vector after the tokens imported so far.
    pub fn import_hidden(&mut self, slot: Slot, hidden: &[f32]) {
        let sequence = &mut self.sequences[slot];
        sequence.keep_hidden(sequence.processed, hidden);
    }

    /// Caches what was imported. The sequence keeps it only if it came with the snapshot that it needs.
    pub fn end_import(&mut self, slot: Slot) {
        self.publish(slot);
        self.sequences[slot].unprocess(usize::MAX, &mut self.table);
    }
}
