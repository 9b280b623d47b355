//! Opening and reading a model's files.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;
use std::{fmt, io};

use crate::{Error, decode_text};

/// The longest text file or header. The largest real ones, vocabularies, are about an eighth of this.
pub(crate) const MAX_METADATA_BYTES: u64 = 256 << 20;

/// Linux takes no more advice at a time than it reads ahead, which by default is this much.
const PREFETCH_BYTES: u64 = 128 << 10;

const LFS_POINTER: [u8; 23] = *b"version https://git-lfs";
/// Four of these make 0.75 as F32, and two make a number near 1 as F16 or BF16.
const STAND_IN_BYTE: u8 = 0x3f;

/// Fills a buffer with a file's bytes from an offset on.
pub type ReadAt = Box<dyn Fn(u64, &mut [u8]) -> io::Result<()> + Send + Sync>;

/// Gives the size and the bytes of a weights file that is yet to be downloaded to this path, or `None` for a
/// file that is to be read from the disk.
pub type Remote<'a> = &'a dyn Fn(&Path) -> Option<(u64, ReadAt)>;

/// For a model whose files are all on this machine.
pub const ON_DISK: Remote<'static> = &|_| None;

/// An open file that any number of threads can read at once.
pub(crate) struct ModelFile {
    source: Source,
    pub path: PathBuf,
    pub len: u64,
    /// As it was opened.
    pub stamp: Stamp,
}

enum Source {
    Disk(File),
    Remote(ReadAt),
}

/// What the file system says of a file, by which a change shows.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Stamp {
    len: u64,
    /// Nanoseconds from 1970 to its last writing.
    modified: u128,
    /// On Unix its inode, its number of names, and the time of its last change, which no program can set back.
    inode: [i64; 4],
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { len, modified, inode: [number, names, seconds, nanoseconds] } = self;
        write!(f, "{len} {modified} {number} {names} {seconds} {nanoseconds};")
    }
}

impl Source {
    fn stamp(&self) -> Stamp {
        let Self::Disk(file) = self else { return Stamp::default() };
        let Ok(metadata) = file.metadata() else { return Stamp::default() };
        let modified =
            metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        #[cfg(unix)]
        let inode = {
            use std::os::unix::fs::MetadataExt;
            [
                metadata.ino() as i64,
                metadata.nlink() as i64,
                metadata.ctime(),
                metadata.ctime_nsec(),
            ]
        };
        #[cfg(not(unix))]
        let inode = [0; 4];
        Stamp { len: metadata.len(), modified: modified.unwrap_or_default().as_nanos(), inode }
    }
}

impl ModelFile {
    pub fn open(path: &Path, remote: Remote<'_>) -> Result<Self, Error> {
        let (len, source) = match remote(path) {
            Some((len, read_at)) => (len, Source::Remote(read_at)),
            None => open_on_disk(path).map_err(|cause| Error::io(path, cause))?,
        };
        let this = Self { stamp: source.stamp(), source, path: path.into(), len };
        let mut start = [0; LFS_POINTER.len()];
        if this.read_at(0, &mut start).is_ok() && start == LFS_POINTER {
            return Err(Error::LfsPointer { path: this.path });
        }
        Ok(this)
    }

    /// As [`open`](Self::open), with the remedy for a file that is missing.
    pub fn open_required(
        path: &Path,
        remote: Remote<'_>,
        remedy: &'static str,
    ) -> Result<Self, Error> {
        if remote(path).is_none() {
            require(path, remedy)?;
        }
        Self::open(path, remote)
    }

    /// As [`open`](Self::open), for a file that another one refers to.
    pub fn open_part(path: &Path, remote: Remote<'_>) -> Result<Self, Error> {
        let remedy =
            "the model is stored in several parts, so download all of them into one folder";
        Self::open_required(path, remote, remedy)
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.source, Source::Remote(_))
    }

    /// Fails if it has been written to since it was opened. Moving or replacing it does not count.
    pub fn check_unchanged(&self) -> Result<(), Error> {
        let is_same = self.source.stamp().modified == self.stamp.modified;
        if is_same { Ok(()) } else { Err(Error::Changed { path: self.path.clone() }) }
    }

    /// Fails after any change.
    pub fn check_stamp(&self) -> Result<(), Error> {
        let is_same = self.source.stamp() == self.stamp;
        if is_same { Ok(()) } else { Err(Error::StampChanged { path: self.path.clone() }) }
    }

    /// Has the system start to read these bytes into its cache, where it can be asked to.
    pub fn prefetch(&self, bytes: Range<u64>) {
        let Source::Disk(file) = &self.source else { return };
        for start in bytes.clone().step_by(PREFETCH_BYTES as usize) {
            advise(file, start, PREFETCH_BYTES.min(bytes.end - start));
        }
    }

    /// Fails unless the file has `len` bytes at `offset`.
    pub fn check_range(&self, offset: u64, len: u64) -> Result<(), Error> {
        let needed = offset.saturating_add(len);
        if needed > self.len {
            return Err(Error::Truncated { path: self.path.clone(), needed, actual: self.len });
        }
        Ok(())
    }

    /// Fails unless a header may have `len` bytes at `offset`.
    pub fn check_metadata_range(&self, offset: u64, len: u64) -> Result<(), Error> {
        self.check_range(offset, len)?;
        if offset + len > MAX_METADATA_BYTES {
            return Err(Error::unsupported(
                &self.path,
                format!("over {} MiB of metadata", MAX_METADATA_BYTES >> 20),
            ));
        }
        Ok(())
    }

    pub fn read_metadata(&self, offset: u64, len: u64) -> Result<Vec<u8>, Error> {
        self.check_metadata_range(offset, len)?;
        let mut bytes = vec![0; len as usize];
        self.read_at(offset, &mut bytes)?;
        Ok(bytes)
    }

    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<(), Error> {
        self.check_range(offset, out.len() as u64)?;
        let result = match &self.source {
            Source::Disk(file) => read_exact_at(file, out, offset),
            Source::Remote(read_at) => read_at(offset, out),
        };
        result.map_err(|cause| Error::io(&self.path, cause))
    }

    /// As [`read_at`](Self::read_at), for a tensor's values. Those of a remote file are not fetched.
    pub fn read_values(&self, offset: u64, out: &mut [u8]) -> Result<(), Error> {
        if self.is_remote() {
            out.fill(STAND_IN_BYTE);
            return Ok(());
        }
        self.read_at(offset, out)
    }
}

fn open_on_disk(path: &Path) -> io::Result<(u64, Source)> {
    // Opening a pipe would wait for a writer.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = File::open(path)?;
    Ok((file.metadata()?.len(), Source::Disk(file)))
}

/// If it fails, the bytes are only read later.
#[cfg_attr(not(any(target_os = "linux", target_os = "macos")), expect(unused_variables))]
fn advise(file: &File, offset: u64, len: u64) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, offset, len.try_into().ok(), rustix::fs::Advice::WillNeed);
    #[cfg(target_os = "macos")]
    let _ = rustix::fs::fcntl_rdadvise(file, offset, len);
}

#[cfg(unix)]
fn read_exact_at(file: &File, out: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, out, offset)
}

#[cfg(windows)]
fn read_exact_at(file: &File, out: &mut [u8], offset: u64) -> io::Result<()> {
    let mut done = 0;
    while done < out.len() {
        match std::os::windows::fs::FileExt::seek_read(
            file,
            &mut out[done..],
            offset + done as u64,
        )? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => done += count,
        }
    }
    Ok(())
}

pub(crate) fn require(path: &Path, remedy: &'static str) -> Result<(), Error> {
    if path.exists() { Ok(()) } else { Err(Error::MissingFile { path: path.into(), remedy }) }
}

pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    let file = ModelFile::open(path, ON_DISK)?;
    decode_text(&file.read_metadata(0, file.len)?)
        .map_err(|cause| Error::io(path, io::Error::new(io::ErrorKind::InvalidData, cause)))
}
