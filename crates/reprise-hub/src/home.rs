//! Where reprise keeps its own files.

use std::fs::DirBuilder;
use std::path::{Path, PathBuf};

use crate::Error;

/// `REPRISE_HOME`, or else `reprise` in the platform's cache folder. It may not exist yet.
pub fn path() -> Result<PathBuf, Error> {
    let chosen = std::env::var_os("REPRISE_HOME").filter(|path| !path.is_empty());
    let default = || Some(dirs::cache_dir()?.join("reprise"));
    chosen.map(PathBuf::from).or_else(default).ok_or(Error::NoHome)
}

/// The same, made private if it is new.
pub fn create() -> Result<PathBuf, Error> {
    let home = path()?;
    create_private(&home)?;
    Ok(home)
}

pub(crate) fn create_private(folder: &Path) -> Result<(), Error> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder).map_err(Error::in_home(folder))
}
