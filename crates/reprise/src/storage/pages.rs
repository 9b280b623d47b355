//! Moves pages between the device and the sections of a file.

use std::io;

use reprise_backend::{Error, PAGE_TOKENS, PageId};

use super::record::Reader;
use crate::Model;
use crate::cache::{Geometry, Slot, SnapshotPart};
use crate::runtime::{ModelRunner, Runtime};

/// The sections that a model's pages make.
#[derive(Clone)]
pub struct Layout {
    geometry: Geometry,
    page_bytes: usize,
    hidden_size: usize,
}

impl Layout {
    pub fn of(model: &Model) -> Self {
        let plan = model.network().plan();
        let hidden_size = model.info().hidden_size;
        Self { geometry: Geometry::new(plan), page_bytes: plan.page_bytes(), hidden_size }
    }

    /// Reads one section: a page of every group that sees all positions.
    pub fn read_page(&self, reader: &mut Reader) -> io::Result<Vec<u8>> {
        Ok(reader.sections(1, self.geometry.full_groups * self.page_bytes)?.remove(0))
    }

    /// Reads a section for each page of the snapshot after `len` tokens.
    pub fn read_snapshot(&self, reader: &mut Reader, len: usize) -> io::Result<Vec<Vec<u8>>> {
        reader.sections(self.geometry.snapshot_parts(len).count(), self.page_bytes)
    }

    /// Reads the section that holds a final hidden vector, or nothing.
    pub fn read_hidden(&self, reader: &mut Reader) -> io::Result<Option<Vec<f32>>> {
        let section = reader.section()?;
        let hidden: Vec<_> =
            section.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        Ok((hidden.len() == self.hidden_size).then_some(hidden))
    }
}

/// The section for the `pages` of the full groups, which hold so many `tokens`.
pub fn export_page(
    runner: &mut ModelRunner,
    pages: &[PageId],
    tokens: usize,
) -> Result<Vec<u8>, Error> {
    let size = runner.model.network().plan().page_bytes();
    let mut section = vec![0; pages.len() * size];
    for (group, (&page, out)) in pages.iter().zip(section.chunks_mut(size)).enumerate() {
        runner.ops.export_page(page, group, tokens, out)?;
    }
    Ok(section)
}

/// The sections for the snapshot after `len` tokens, whose parts lie where `page` says.
pub fn export_snapshot(
    runner: &mut ModelRunner,
    geometry: &Geometry,
    len: usize,
    page: impl Fn(SnapshotPart) -> PageId,
) -> Result<Vec<Vec<u8>>, Error> {
    let size = runner.model.network().plan().page_bytes();
    let export = |part| {
        let mut section = vec![0; size];
        match part {
            SnapshotPart::Window { group, index } => {
                let tokens = PAGE_TOKENS.min(len - index * PAGE_TOKENS);
                runner.ops.export_page(page(part), group, tokens, &mut section)?;
            }
            SnapshotPart::Recurrent { index } => {
                runner.ops.export_state(page(part), index, &mut section)?;
            }
        }
        Ok(section)
    };
    geometry.snapshot_parts(len).map(export).collect()
}

pub fn hidden_section(hidden: Option<&[f32]>) -> Vec<u8> {
    hidden.unwrap_or_default().iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// Adds a page of so many `tokens` to a sequence's import. Says whether the pool had room.
pub fn import_page(runtime: &mut Runtime, slot: Slot, tokens: usize, section: &[u8]) -> bool {
    if !runtime.cache.import_page(slot, tokens) {
        return false;
    }
    let size = runtime.model().network().plan().page_bytes();
    for (list, bytes) in runtime.cache[slot].pages().iter().zip(section.chunks(size)) {
        runtime.runner.ops.import_page(list[list.len() - 1], bytes);
    }
    true
}

/// Completes a sequence's import with its snapshot. Says whether the pool had room.
pub fn import_snapshot(
    Runtime { cache, runner, .. }: &mut Runtime,
    slot: Slot,
    sections: &[Vec<u8>],
) -> bool {
    if !cache.import_snapshot(slot) {
        return false;
    }
    let sequence = &cache[slot];
    for (part, bytes) in cache.geometry().snapshot_parts(sequence.processed()).zip(sections) {
        runner.ops.import_page(sequence.snapshot_page(part), bytes);
    }
    true
}
