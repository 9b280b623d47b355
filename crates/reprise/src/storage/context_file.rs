//! A context's tokens, messages, pictures and pages in one file.

use std::io;
use std::path::Path;

use reprise_backend::PAGE_TOKENS;

use super::failure;
use super::pages::{self, Layout};
use super::pictures;
use super::record::{self, Head, Reader};
use crate::cache::{Input, Need, Sequence, Slot};
use crate::runtime::{ModelRunner, Runtime};
use crate::{Error, Message, Result};

pub fn save(path: &Path, runtime: &mut Runtime, slot: Slot, messages: &[Message]) -> Result<()> {
    runtime.cache.reuse(slot, Need::Pages);
    let Runtime { cache, runner, .. } = runtime;
    let (sequence, geometry) = (&cache[slot], cache.geometry());
    let len = sequence.processed();
    let head = Head {
        key: key(runner, sequence),
        vocabulary: runner.model.vocabulary_digest(),
        processed: len,
        tokens: sequence.tokens().to_vec(),
        has_pictures: !sequence.spans().is_empty(),
    };
    let mut ending = Vec::new();
    if len > 0 {
        ending = pages::export_snapshot(runner, geometry, len, |part| sequence.snapshot_page(part))
            .map_err(Error::backend)?;
    }
    ending.push(pages::hidden_section(sequence.hidden(len)));

    // The pages are copied out one at a time, as the file takes them.
    let page_sections = (0..len.div_ceil(PAGE_TOKENS)).map(|index| {
        let lists = &sequence.pages()[..geometry.full_groups];
        let ids: Vec<_> = lists.iter().map(|list| list[index]).collect();
        let tokens = PAGE_TOKENS.min(len - index * PAGE_TOKENS);
        pages::export_page(runner, &ids, tokens).map_err(io::Error::other)
    });
    let messages = serde_json::to_vec(messages).map_err(io::Error::from);
    let sections = [messages].into_iter().chain(pictures::sections(sequence.spans()));
    let sections = sections.chain(page_sections).chain(ending.into_iter().map(Ok));
    record::write(path, &head, sections).map_err(|cause| {
        failure(path, format!("cannot be saved ({cause}); free space or choose another place"))
    })
}

/// A file's messages, without reading its state.
pub fn messages(path: &Path) -> Result<Vec<Message>> {
    open(path).map(|(_, _, messages)| messages).map_err(|cause| unreadable(path, &cause))
}

fn open(path: &Path) -> io::Result<(Reader, Head, Vec<Message>)> {
    let (mut reader, head) = Reader::open(path)?;
    let messages = serde_json::from_slice(&reader.section()?)?;
    Ok((reader, head, messages))
}

fn unreadable(path: &Path, cause: &io::Error) -> Error {
    failure(path, format!("cannot be loaded: {cause}; name another file"))
}

pub fn load(path: &Path, runtime: &mut Runtime, slot: Slot) -> Result<Vec<Message>> {
    let (mut reader, head, messages) = open(path).map_err(|cause| unreadable(path, &cause))?;
    let tiles = head.has_pictures.then(|| pictures::read(&mut reader, head.tokens.len()));
    let tiles = tiles.transpose().map_err(|cause| unreadable(path, &cause))?.unwrap_or_default();

    let fits = if head.vocabulary == runtime.model().vocabulary_digest() {
        Error::check_tokens(&head.tokens, runtime.model().info().vocab_size)
            .and(Error::check_length(head.tokens.len(), runtime.limits.context))
    } else {
        Err(failure(path, "was saved with another vocabulary; load it with its own model".into()))
    };
    let fits = fits.and_then(|()| {
        let other =
            "has pictures that this model cannot read; load it with its own model and encoder";
        pictures::spans(tiles, runtime.model())?.ok_or_else(|| failure(path, other.into()))
    });
    if messages.is_empty() && fits.is_err() {
        return fits.map(|_| messages);
    }
    runtime.cache.rewind(slot, 0);
    runtime.cache.set_fresh(slot, 0);
    let restored = if let Ok(spans) = fits {
        runtime.cache.replace(slot, &Input { tokens: head.tokens.clone(), spans });
        runtime.cache.begin_import(slot, 0);
        let imported = import(&mut reader, &head, runtime, slot);
        runtime.cache.end_import(slot);
        imported
    } else {
        Err(io::Error::other("its tokens do not suit this context"))
    };
    if let Err(cause) = restored {
        tracing::warn!("{}: {cause}, so the state is computed again", path.display());
    }
    Ok(messages)
}

/// Identifies all but the tokens that decides a sequence's state.
fn key(runner: &ModelRunner, sequence: &Sequence) -> u128 {
    runner.fingerprint(sequence.partition().adapter) ^ sequence.salt(0..usize::MAX)
}

/// Reads the sections after the messages and pictures, as far as the pool has room for them.
fn import(reader: &mut Reader, head: &Head, runtime: &mut Runtime, slot: Slot) -> io::Result<()> {
    if head.key != key(&runtime.runner, &runtime.cache[slot]) {
        return Err(io::Error::other(
            "it was saved with other weights, kernels or KV type, with another adapter, or by another version",
        ));
    }
    let (layout, len) = (Layout::of(runtime.model()), head.processed);
    for start in (0..len).step_by(PAGE_TOKENS) {
        let section = layout.read_page(reader)?;
        if !pages::import_page(runtime, slot, PAGE_TOKENS.min(len - start), &section) {
            return Ok(());
        }
    }
    if len > 0
        && pages::import_snapshot(runtime, slot, &layout.read_snapshot(reader, len)?)
        && let Some(hidden) = layout.read_hidden(reader)?
    {
        runtime.cache.import_hidden(slot, &hidden);
    }
    Ok(())
}
