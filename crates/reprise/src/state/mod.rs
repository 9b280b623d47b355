//! State on disk. Whatever cannot be trusted is left out, and so computed again.

mod disk_cache;
mod pages;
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
        key: runner.fingerprint(),
        vocabulary: runner.model.vocabulary_digest(),
        processed: sequence.processed,
        tokens: sequence.tokens.clone(),
    };
    let mut last =
        pages::snapshot(runner, slot).map_err(|cause| Error::Device(cause.to_string()))?;
    last.push(pages::hidden(runner, slot, head.processed));
    let written = serde_json::to_vec(messages).map_err(io::Error::from).and_then(|messages| {
        let pages =
            (0..head.processed.div_ceil(PAGE_TOKENS)).map(|index| pages::page(runner, slot, index));
        record::write(
            path,
            &head,
            [Ok(messages)].into_iter().chain(pages).chain(last.into_iter().map(Ok)),
            true,
        )
    });
    written.map_err(|cause| {
        failure(path, format!("cannot be saved ({cause}); free space or choose another place"))
    })
}

pub fn load(path: &Path, runner: &mut Runner, slot: Slot) -> Result<Vec<Message>> {
    let open = || -> io::Result<(Reader, Head, Vec<Message>)> {
        let (mut reader, head) = Reader::open(path)?;
        let messages = serde_json::from_slice(reader.section()?)?;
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
            if head.key != runner.fingerprint() {
                return Err(io::Error::other(
                    "it was saved with other weights, kernels or KV type",
                ));
            }
            if pages::read_pages(&mut reader, runner, slot, head.processed)?
                && pages::read_snapshot(&mut reader, runner, slot)?
            {
                pages::read_hidden(&mut reader, runner, slot)?;
            }
            Ok(())
        });
    if let Err(cause) = restored {
        tracing::warn!("{}: {cause}, so the state is computed again", path.display());
    }
    runner.cache.publish(slot);
    // Pages without their snapshot are of no use.
    runner.cache.unprocess(slot, head.processed);
    Ok(messages)
}

fn failure(path: &Path, problem: String) -> Error {
    Error::State { path: path.into(), problem }
}
