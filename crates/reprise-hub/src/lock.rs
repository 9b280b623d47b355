//! Locks between processes. A lock ends with its file, or with the process.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::thread::sleep;
use std::time::Duration;

use crate::Error;

const POLL: Duration = Duration::from_millis(100);

/// Waits for the lock on `file`.
pub(crate) fn wait(
    file: &File,
    cancel: &AtomicBool,
    mut while_waiting: impl FnMut(),
) -> Result<(), Error> {
    while !take(file) {
        while_waiting();
        Error::check(cancel)?;
        sleep(POLL);
    }
    Ok(())
}

/// Locks `file` unless another has. A file system without locks should still get its models.
pub(crate) fn take(file: &File) -> bool {
    !matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

pub(crate) fn open_keeping_contents(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}
