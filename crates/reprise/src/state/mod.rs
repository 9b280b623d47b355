//! State on disk. Whatever cannot be trusted is left out, and so computed again.

mod disk_cache;
mod record;
mod store;

use std::io;
use std::path::Path;

use reprise_backend::PAGE_TOKENS;

pub use self::disk_cache::{DiskCache, Restored};
use self::record::{Head, Reader};
use crate::cache::{Need, Slot};
use crate::runtime::Runner;
use crate::{Error, Message, Result};

pub fn save(path: &Path, runner: &mut Runner, slot: Slot, messages: &[Message]) -> Result<()> {
    runner.cache.reuse(slot, Need::State);
    let sequence = &runner.cache[slot];
    let head = Head {
        key: runner.model.fingerprint(),
        vocabulary: runner.model.vocabulary_digest(),
        processed: sequence.processed,
        tokens: sequence.tokens.clone(),
    };
    let hidden = hidden_section(sequence.hidden(sequence.processed));
    let written = serde_json::to_vec(messages).map_err(io::Error::from).and_then(|messages| {
        let pages =
            (0..head.processed.div_ceil(PAGE_TOKENS)).map(|index| runner.export(slot, index));
        record::write(path, &head, [messages].into_iter().chain(pages).chain([hidden]), true)
    });
    written.map_err(|cause| {
        failure(path, format!("cannot be saved ({cause}); free space or choose another place"))
    })
}

pub fn load(path: &Path, runner: &mut Runner, slot: Slot) -> Result<Vec<Message>> {
    let open = || -> io::Result<(Reader, Head, Vec<Message>)> {
        let (mut reader, head) = Reader::open(path)?;
        let messages = serde_json::from_slice(reader.section(&mut Vec::new())?)?;
        Ok((reader, head, messages))
    };
    let (mut reader, head, messages) = open()
        .map_err(|cause| failure(path, format!("cannot be loaded: {cause}; name another file")))?;

    let fits = if head.vocabulary == runner.model.vocabulary_digest() {
        Error::check_tokens(&head.tokens, runner.model.info().vocab_size)
            .and(Error::check_length(head.tokens.len(), runner.limits.context))
    } else {
        Err(failure(path, "was saved with another vocabulary; load it with its own model".into()))
    };
    if messages.is_empty() && fits.is_err() {
        return fits.map(|()| messages);
    }
    runner.cache.rewind(slot, 0);
    runner.cache[slot].fresh = 0;
    let restored =
        fits.map_err(|_| io::Error::other("its tokens do not suit this context")).and_then(|()| {
            runner.cache[slot].tokens.extend_from_slice(&head.tokens);
            if head.key != runner.model.fingerprint() {
                return Err(io::Error::other(
                    "it was saved with other weights, kernels or KV type",
                ));
            }
            import(&mut reader, runner, slot, head.processed, &mut Vec::new())
        });
    if let Err(cause) = restored {
        tracing::warn!("{}: {cause}, so the state is computed again", path.display());
    }
    runner.cache.publish(slot);
    Ok(messages)
}

/// Reads the pages of a sequence's next `count` tokens, and the hidden vector after them.
/// Says whether the pool had room.
fn import(
    reader: &mut Reader,
    runner: &mut Runner,
    slot: Slot,
    count: usize,
    buffer: &mut Vec<u8>,
) -> io::Result<bool> {
    let info = runner.model.info();
    let (page_bytes, hidden_bytes) =
        (info.cache_bytes_per_token * PAGE_TOKENS, 4 * info.hidden_size);
    for start in (0..count).step_by(PAGE_TOKENS) {
        let page = Some(reader.section(buffer)?).filter(|page| page.len() == page_bytes);
        if !runner.import(slot, PAGE_TOKENS.min(count - start), page.ok_or_else(record::damaged)?) {
            return Ok(false);
        }
    }
    if let Some(hidden) =
        Some(reader.section(&mut Vec::new())?).filter(|bytes| bytes.len() == hidden_bytes)
    {
        let hidden: Vec<_> = hidden.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        let sequence = &mut runner.cache[slot];
        sequence.keep_hidden(sequence.processed, &hidden);
    }
    Ok(true)
}

fn hidden_section(hidden: Option<&[f32]>) -> Vec<u8> {
    hidden.unwrap_or_default().iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn failure(path: &Path, problem: String) -> Error {
    Error::State { path: path.into(), problem }
}
