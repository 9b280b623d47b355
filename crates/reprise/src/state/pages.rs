//! A sequence's pages as the sections of a file. Reading says whether the pool had room.

use std::io;

use reprise_backend::PAGE_TOKENS;

use super::record::{self, Reader};
use crate::cache::Slot;
use crate::runtime::Runner;

/// Page `index` of every group that sees all positions.
pub fn page(runner: &mut Runner, slot: Slot, index: usize) -> io::Result<Vec<u8>> {
    let size = runner.model.network().plan().page_bytes();
    let mut bytes = vec![0; runner.cache.geometry().full_groups * size];
    bytes
        .chunks_mut(size)
        .enumerate()
        .try_for_each(|(group, out)| export(runner, slot, (group, index), out))?;
    Ok(bytes)
}

/// What a snapshot holds, a section for each page.
pub fn snapshot(runner: &mut Runner, slot: Slot) -> io::Result<Vec<Vec<u8>>> {
    let (windows, state) =
        (runner.cache[slot].window_pages(runner.cache.geometry()), runner.cache[slot].state.len());
    let mut sections =
        vec![vec![0; runner.model.network().plan().page_bytes()]; windows.len() + state];
    let (window_sections, state_sections) = sections.split_at_mut(windows.len());
    windows
        .into_iter()
        .zip(window_sections)
        .try_for_each(|(place, out)| export(runner, slot, place, out))?;
    for (index, out) in state_sections.iter_mut().enumerate() {
        runner
            .ops
            .export_state(runner.cache[slot].state[index], index, out)
            .map_err(io::Error::other)?;
    }
    Ok(sections)
}

/// The final hidden vector after `len` tokens, or nothing.
pub fn hidden(runner: &Runner, slot: Slot, len: usize) -> Vec<u8> {
    runner.cache[slot]
        .hidden(len)
        .unwrap_or_default()
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}

fn export(
    runner: &mut Runner,
    slot: Slot,
    (group, index): (usize, usize),
    out: &mut [u8],
) -> io::Result<()> {
    let sequence = &runner.cache[slot];
    let tokens = PAGE_TOKENS.min(sequence.processed - index * PAGE_TOKENS);
    runner
        .ops
        .export_page(sequence.pages[group][index], group, tokens, out)
        .map_err(io::Error::other)
}

/// Reads the pages of the `count` tokens that follow a sequence's whole pages.
pub fn read_pages(
    reader: &mut Reader,
    runner: &mut Runner,
    slot: Slot,
    count: usize,
) -> io::Result<bool> {
    let size = runner.model.network().plan().page_bytes();
    for start in (0..count).step_by(PAGE_TOKENS) {
        let bytes = sized(reader, runner.cache.geometry().full_groups * size)?;
        if !runner.cache.extend(slot, PAGE_TOKENS.min(count - start)) {
            return Ok(false);
        }
        for (list, bytes) in runner.cache[slot].pages.iter().zip(bytes.chunks(size)) {
            runner.ops.import_page(list[list.len() - 1], bytes);
        }
    }
    Ok(true)
}

/// Completes a sequence that has its full groups' pages. After an error it has no state.
pub fn read_snapshot(reader: &mut Reader, runner: &mut Runner, slot: Slot) -> io::Result<bool> {
    if runner.cache[slot].processed == 0 || !runner.cache.complete(slot) {
        return Ok(runner.cache[slot].processed == 0);
    }
    let (sequence, size) = (&runner.cache[slot], runner.model.network().plan().page_bytes());
    let windows = sequence.window_pages(runner.cache.geometry());
    let windows = windows.into_iter().map(|(group, index)| sequence.pages[group][index]);
    let read = windows
        .chain(sequence.state.iter().copied())
        .try_for_each(|page| sized(reader, size).map(|bytes| runner.ops.import_page(page, bytes)));
    read.inspect_err(|_| runner.cache.unprocess(slot, 0)).map(|()| true)
}

pub fn read_hidden(reader: &mut Reader, runner: &mut Runner, slot: Slot) -> io::Result<()> {
    let hidden: Vec<_> =
        reader.section()?.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    if hidden.len() == runner.model.info().hidden_size {
        let sequence = &mut runner.cache[slot];
        sequence.keep_hidden(sequence.processed, &hidden);
    }
    Ok(())
}

fn sized(reader: &mut Reader, len: usize) -> io::Result<&[u8]> {
    Some(reader.section()?).filter(|bytes| bytes.len() == len).ok_or_else(record::damaged)
}
