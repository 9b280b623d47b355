//! Opening and reading a model's files.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::{Error, decode_text};

/// The longest text file or header. The largest real ones, vocabularies, are about an eighth of this.
pub(crate) const MAX_METADATA_BYTES: u64 = 256 << 20;

const LFS_POINTER: [u8; 23] = *b"version https://git-lfs";

/// An open file that any number of threads can read at once.
#[derive(Debug)]
pub(crate) struct ModelFile {
    file: File,
    pub path: PathBuf,
    pub len: u64,
}

impl ModelFile {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let io = |cause| Error::io(path, cause);
        // Opening a pipe would wait for a writer.
        if !fs::metadata(path).map_err(io)?.is_file() {
            return Err(io(io::Error::other("it is not a regular file")));
        }
        let file = File::open(path).map_err(io)?;
        let this = Self { len: file.metadata().map_err(io)?.len(), file, path: path.into() };
        let mut start = [0; LFS_POINTER.len()];
        if this.read_at(0, &mut start).is_ok() && start == LFS_POINTER {
            return Err(Error::LfsPointer { path: this.path });
        }
        Ok(this)
    }

    /// As [`open`](Self::open), for a file that another one refers to.
    pub fn open_part(path: &Path) -> Result<Self, Error> {
        require(
            path,
            "the model is stored in several parts, so download all of them into one folder",
        )?;
        Self::open(path)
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
        read_exact_at(&self.file, out, offset).map_err(|cause| Error::io(&self.path, cause))
    }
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
    let file = ModelFile::open(path)?;
    decode_text(&file.read_metadata(0, file.len)?)
        .map_err(|cause| Error::io(path, io::Error::new(io::ErrorKind::InvalidData, cause)))
}
