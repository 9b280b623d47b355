//! Brings one file into the cache: locked, resumed and verified.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::client::{Client, Part};
use crate::cache::{Snapshot, size_of_file};
use crate::listing::{Entry, hex};
use crate::lock::{self, open_keeping_contents};
use crate::{Error, Progress};

const BUFFER_BYTES: usize = 1 << 18;
/// The pauses between requests that bring nothing new. When they run out, the download fails.
pub(super) const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];

/// Makes sure that `snapshot` holds `file`.
pub(crate) fn download(
    client: &Client,
    snapshot: &Snapshot<'_>,
    file: &str,
    entry: &Entry,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<(), Error> {
    if snapshot.holds(file, entry) {
        return Ok(());
    }
    let Some(etag) = entry.etag() else {
        // A gated repository masks its hashes, and says why only when asked for a file.
        client.open(snapshot.commit(), file, None)?;
        return Err(Error::BadResponse { what: format!("an invalid hash for {file}") });
    };
    let blob = snapshot.blob(etag);
    let path = snapshot.partial_blob(etag);
    let mut report = |done| progress(Progress { file, done, total: entry.size });

    // Python takes the same lock.
    let lock_path = snapshot.lock_file(etag);
    let lock = open_keeping_contents(&lock_path).map_err(Error::writing(&lock_path))?;
    lock::wait(&lock, &client.hub.cancel, || {
        report(size_of_file(&path).unwrap_or(0).min(entry.size));
    })?;
    snapshot.reuse_blob(file, entry)?;
    if snapshot.holds(file, entry) {
        report(entry.size);
        return Ok(());
    }

    let source = Source { client, commit: snapshot.commit(), file, entry };
    let mut partial = Partial::open(&path, entry).map_err(Error::writing(&path))?;
    let was_resumed = partial.len > 0;
    let mut result = source.complete(&mut partial, &mut report);
    if was_resumed && matches!(result, Err(Error::Corrupt { .. })) {
        partial.clear().map_err(Error::writing(&path))?;
        result = source.complete(&mut partial, &mut report);
    }
    drop(partial);
    if matches!(result, Err(Error::Corrupt { .. })) {
        fs::remove_file(&path).map_err(Error::writing(&path))?;
    }
    result?;
    fs::rename(&path, &blob).map_err(Error::writing(&blob))?;
    snapshot.link(file, etag, |blob, new| fs::rename(blob, new))
}

/// A file on the hub.
struct Source<'a> {
    client: &'a Client,
    commit: &'a str,
    file: &'a str,
    entry: &'a Entry,
}

impl Source<'_> {
    /// Fills `partial`, asking again for as long as that helps, and verifies it.
    fn complete(
        &self,
        partial: &mut Partial<'_>,
        report: &mut dyn FnMut(u64),
    ) -> Result<(), Error> {
        let mut furthest = partial.len;
        let mut pauses = RETRY_PAUSES.iter();
        report(partial.len);
        while partial.len < self.entry.size {
            match self.transfer(partial, report) {
                Err(error) if error.is_transient() && partial.len > furthest => {
                    furthest = partial.len;
                    pauses = RETRY_PAUSES.iter();
                }
                Err(error) if error.is_transient() => sleep(*pauses.next().ok_or(error)?),
                result => result?,
            }
        }
        let hash = hex(partial.hash.clone().finish().as_ref());
        if !self.entry.etag().is_some_and(|etag| etag.eq_ignore_ascii_case(&hash)) {
            return Err(self.corrupt("checksum"));
        }
        partial.file.sync_all().map_err(Error::writing(partial.path))
    }

    fn transfer(
        &self,
        partial: &mut Partial<'_>,
        report: &mut dyn FnMut(u64),
    ) -> Result<(), Error> {
        let rest = (partial.len > 0).then_some(Part { start: partial.len, end: None });
        let mut transfer = self.client.open(self.commit, self.file, rest)?;
        if transfer.length.is_some_and(|length| length != self.entry.size - transfer.start) {
            return Err(self.corrupt("size"));
        }
        if transfer.start != partial.len {
            partial.clear().map_err(Error::writing(partial.path))?;
        }
        let mut buffer = vec![0; BUFFER_BYTES];
        while partial.len < self.entry.size {
            Error::check(&self.client.hub.cancel)?;
            let count = transfer.read(&mut buffer)?;
            if count as u64 > self.entry.size - partial.len {
                return Err(self.corrupt("size"));
            }
            partial.push(&buffer[..count]).map_err(Error::writing(partial.path))?;
            report(partial.len);
        }
        Ok(())
    }

    fn corrupt(&self, property: &'static str) -> Error {
        Error::Corrupt { file: self.file.into(), property }
    }
}

/// The start of a file, and the hash of it so far.
struct Partial<'a> {
    path: &'a Path,
    entry: &'a Entry,
    file: File,
    len: u64,
    hash: Context,
}

impl<'a> Partial<'a> {
    /// Keeps what an earlier run left, since the hash will vouch for it.
    fn open(path: &'a Path, entry: &'a Entry) -> io::Result<Self> {
        let file = open_keeping_contents(path)?;
        let mut partial = Self { path, entry, file, len: 0, hash: hasher(entry) };
        if partial.file.metadata()?.len() > entry.size {
            partial.clear()?;
        }
        let mut buffer = vec![0; BUFFER_BYTES];
        while let count @ 1.. = partial.file.read(&mut buffer)? {
            partial.count(&buffer[..count]);
        }
        Ok(partial)
    }

    fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        self.count(bytes);
        Ok(())
    }

    fn count(&mut self, bytes: &[u8]) {
        self.hash.update(bytes);
        self.len += bytes.len() as u64;
    }

    fn clear(&mut self) -> io::Result<()> {
        (self.len, self.hash) = (0, hasher(self.entry));
        self.file.set_len(0)?;
        self.file.rewind()
    }
}

/// A hash that gives the etag once it has been fed the file: SHA-256 for a large file, and
/// for a small one Git's, which starts with the size.
fn hasher(entry: &Entry) -> Context {
    if entry.lfs_sha256.is_some() {
        return Context::new(&SHA256);
    }
    let is_sha1 = entry.blob_id.len() == 40;
    let mut hash = Context::new(if is_sha1 { &SHA1_FOR_LEGACY_USE_ONLY } else { &SHA256 });
    hash.update(format!("blob {}\0", entry.size).as_bytes());
    hash
}
