//! A store in a folder, which may be on a network.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use crate::{Entry, Store, check_size};

/// Starts the names of files that are still being written.
const PARTIAL_PREFIX: &str = ".reprise-partial-";
/// A partial file of this age was left by a process that died.
const ABANDONED: Duration = Duration::from_secs(60);
/// A folder that does not answer within this time is opened all the same, since it may come back.
const OPENING_TIME: Duration = Duration::from_secs(10);

pub struct Folder(PathBuf);

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        let (own, (report, result)) = (path.to_owned(), mpsc::channel());
        std::thread::Builder::new().spawn(move || report.send(make(&own)))?;
        result.recv_timeout(OPENING_TIME).unwrap_or(Ok(()))?;
        Ok(Self(path.into()))
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

impl Store for Folder {
    fn read(&self, name: &str, limit: u64) -> io::Result<Vec<u8>> {
        let path = self.0.join(name);
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(not_a_file());
        }
        check_size(metadata.len(), limit)?;
        fs::read(path)
    }

    /// Nothing is flushed to the device, so a power cut can spoil the file.
    fn write(&self, name: &str, contents: Vec<u8>) -> io::Result<()> {
        if let Some((folder, _)) = name.split_once('/') {
            // If this fails for a reason that matters, so does the file.
            let _ = private_folder().create(self.0.join(folder));
        }
        write_whole(&self.0.join(name), false, |out| out.write_all(&contents))
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.0.join(name)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    /// It deletes the partial files that have been abandoned.
    fn list(&self, folder: &str) -> io::Result<Vec<Entry>> {
        let entries = match fs::read_dir(self.0.join(folder)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            other => other?,
        };
        let mut files = Vec::new();
        for entry in entries {
            let entry = entry?;
            // Another process may have deleted it meanwhile.
            let (Ok(name), Ok(metadata)) = (entry.file_name().into_string(), entry.metadata())
            else {
                continue;
            };
            let modified = metadata.modified()?;
            if !name.starts_with(PARTIAL_PREFIX) {
                files.extend(metadata.is_file().then_some(Entry {
                    name,
                    bytes: metadata.len(),
                    modified,
                }));
            } else if modified.elapsed().is_ok_and(|age| age > ABANDONED) {
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(files)
    }

    fn parallelism(&self) -> usize {
        1
    }

    fn keeps_times(&self) -> bool {
        true
    }

    fn set_modified(&self, name: &str, time: SystemTime) -> io::Result<()> {
        File::options().write(true).open(self.0.join(name))?.set_modified(time)
    }

    fn remake(&self) -> bool {
        self.0.try_exists().is_ok_and(|exists| !exists) && make(&self.0).is_ok()
    }
}

/// Has `fill` write a private file beside `path`, and moves it there once it is whole.
pub fn write_whole(
    path: &Path,
    is_durable: bool,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    // Moving would replace a device or a pipe.
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(not_a_file());
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let partial = tempfile::Builder::new()
        .prefix(PARTIAL_PREFIX)
        .tempfile_in(folder.unwrap_or(".".as_ref()))?;
    let mut out = BufWriter::new(partial.as_file());
    fill(&mut out)?;
    let file = out.into_inner()?;
    if is_durable {
        file.sync_all()?;
    }
    partial.persist(path)?;
    Ok(())
}

fn make(path: &Path) -> io::Result<()> {
    private_folder().recursive(true).create(path)
}

fn private_folder() -> fs::DirBuilder {
    #[cfg_attr(not(unix), allow(unused_mut))]
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
}

fn not_a_file() -> io::Error {
    io::Error::other("it is not a regular file")
}
