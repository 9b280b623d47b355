//! Reads the starts of files on the hub, as far as the caller looks into them.
//!
//! Nothing here knows how long a header is. So one request asks for a generous range, its body is read only as
//! it is needed, and the connection is then dropped. That also suits a server that ignores ranges.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::sleep;

use super::client::{Client, Part, Transfer};
use super::download::RETRY_PAUSES;
use crate::cache::Snapshot;
use crate::listing::Listing;
use crate::{Error, ReadAt};

/// About twice the header of a model with a vocabulary of 262,144 tokens.
const RANGE_BYTES: u64 = 32 << 20;
const BUFFER_BYTES: usize = 1 << 16;

pub(super) struct Heads<'a> {
    snapshot: &'a Snapshot<'a>,
    listing: &'a Listing,
    reader: Arc<Mutex<Reader>>,
}

struct Reader {
    client: Client,
    commit: String,
    /// What has arrived of each file.
    heads: BTreeMap<String, Vec<u8>>,
    /// The one open connection, and the file that it brings.
    current: Option<(String, Stream)>,
    /// The caller's parser hears only that a read failed. This is why.
    failure: Option<Error>,
}

struct Stream {
    transfer: Transfer,
    position: u64,
}

impl<'a> Heads<'a> {
    pub fn new(client: &Client, snapshot: &'a Snapshot<'a>, listing: &'a Listing) -> Self {
        let (client, commit) = (client.clone(), snapshot.commit().into());
        let reader =
            Reader { client, commit, heads: BTreeMap::new(), current: None, failure: None };
        Self { snapshot, listing, reader: Arc::new(Mutex::new(reader)) }
    }

    /// The size and the bytes of the file that belongs at `path`, unless it is already there.
    pub fn open(&self, path: &Path) -> Option<(u64, ReadAt)> {
        let file = self.snapshot.name_of(path)?;
        let entry = self.listing.files.get(&file).filter(|it| !self.snapshot.holds(&file, it))?;
        let (reader, size) = (self.reader.clone(), entry.size);
        Some((size, Box::new(move |offset, out| lock(&reader).read_at(&file, size, offset, out))))
    }

    /// Drops the connection, and gives the failure of any read since the last call.
    pub fn finish(&self) -> Result<(), Error> {
        let mut reader = lock(&self.reader);
        reader.current = None;
        reader.failure.take().map_or(Ok(()), Err)
    }

    /// Gives the failure of any read so far, and leaves the connection open.
    pub fn check(&self) -> Result<(), Error> {
        lock(&self.reader).failure.take().map_or(Ok(()), Err)
    }
}

impl Reader {
    fn read_at(&mut self, file: &str, size: u64, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let end = offset.checked_add(out.len() as u64).filter(|&end| end <= size);
        let end = end.ok_or(io::ErrorKind::UnexpectedEof)?;
        let mut head = self.heads.remove(file).unwrap_or_default();
        if self.failure.is_none() {
            self.failure = self.extend(file, size, &mut head, end).err();
        }
        let bytes = head.get(offset as usize..end as usize).map(|it| out.copy_from_slice(it));
        self.heads.insert(file.into(), head);
        bytes.ok_or_else(|| io::Error::other("the hub did not send it"))
    }

    /// Makes `head` at least `end` bytes long, asking again for as long as that helps.
    fn extend(&mut self, file: &str, size: u64, head: &mut Vec<u8>, end: u64) -> Result<(), Error> {
        let (mut pauses, mut furthest) = (RETRY_PAUSES.iter(), head.len());
        let mut buffer = vec![0; BUFFER_BYTES];
        while (head.len() as u64) < end {
            match self.receive(file, size, head, &mut buffer) {
                // The end of a range looks like a broken connection, and is mended in the same way.
                Err(error) if error.is_transient() && head.len() > furthest => {
                    (pauses, furthest) = (RETRY_PAUSES.iter(), head.len());
                }
                Err(error) if error.is_transient() => sleep(*pauses.next().ok_or(error)?),
                result => result?,
            }
        }
        Ok(())
    }

    /// Reads once. After a failure there is no connection.
    fn receive(
        &mut self,
        file: &str,
        size: u64,
        head: &mut Vec<u8>,
        buffer: &mut [u8],
    ) -> Result<(), Error> {
        Error::check(&self.client.hub.cancel)?;
        let have = head.len() as u64;
        let mut stream = match self.current.take().filter(|(current, _)| current == file) {
            Some((_, stream)) => stream,
            None => {
                let end = Some(have + RANGE_BYTES).filter(|&end| end < size);
                let transfer =
                    self.client.open(&self.commit, file, Some(Part { start: have, end }))?;
                Stream { position: transfer.start, transfer }
            }
        };
        let count = stream.transfer.read(buffer)?;
        // A server without ranges sends again what is already here.
        let known = (have - stream.position).min(count as u64) as usize;
        head.extend(&buffer[known..count]);
        stream.position += count as u64;
        self.current = Some((file.into(), stream));
        Ok(())
    }
}

fn lock(reader: &Mutex<Reader>) -> MutexGuard<'_, Reader> {
    reader.lock().unwrap_or_else(PoisonError::into_inner)
}
