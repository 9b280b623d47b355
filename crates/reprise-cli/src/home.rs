//! Where reprise keeps its own files.

use std::fs::DirBuilder;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};

/// `REPRISE_HOME`, or else `reprise` in the platform's cache folder. It is made private if it is new.
pub fn create() -> Result<PathBuf> {
    let chosen = std::env::var_os("REPRISE_HOME").filter(|path| !path.is_empty());
    let home = (chosen.map(PathBuf::from))
        .or_else(|| Some(dirs::cache_dir()?.join("reprise")))
        .context("this user has no cache folder; set REPRISE_HOME to a folder")?;
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(&home).map_err(|cause| {
        anyhow!("cannot create '{}': {cause}; set REPRISE_HOME to another folder", home.display())
    })?;
    Ok(home)
}
