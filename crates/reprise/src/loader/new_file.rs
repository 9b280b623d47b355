//! A file that appears whole or not at all.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

/// It is written as `PATH.partial`. That name is fixed, so what a killed run leaves is written
/// over by the next.
pub struct NewFile {
    pub file: File,
    path: PathBuf,
    /// Until it is renamed.
    partial: Option<PathBuf>,
}

impl NewFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        let partial = path.with_added_extension("partial");
        // Renaming would put the file in the place of a device or a link.
        let is_special = |path: &Path| fs::symlink_metadata(path).is_ok_and(|it| !it.is_file());
        if path.file_name().is_none() || is_special(path) || is_special(&partial) {
            return Err(io::Error::other("it is not a plain file"));
        }
        let file = File::options().write(true).create(true).truncate(false).open(&partial)?;
        // If it is gone, the last writer has just renamed it.
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) || !partial.exists() {
            return Err(io::Error::other("another process is writing it"));
        }
        file.set_len(0)?;
        Ok(Self { file, path: path.into(), partial: Some(partial) })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.file.sync_all()?;
        self.partial.iter().try_for_each(|partial| fs::rename(partial, &self.path))?;
        self.partial = None;
        Ok(())
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        let _ = self.partial.as_ref().map(fs::remove_file);
    }
}
