//! Sequences on disk: saved contexts, and the disk cache. Whatever cannot be trusted is left out, and
//! so computed again.

mod context_file;
mod disk_cache;
mod pages;
mod pictures;
mod record;

use std::path::Path;

pub use self::context_file::{load, messages, save};
#[cfg(test)]
pub use self::disk_cache::test_store::TestStore;
pub use self::disk_cache::{CatchUp, ContextDisk, DiskCache, Link, PAUSE as DISK_PAUSE, Restore};
use crate::Error;

fn failure(path: &Path, problem: String) -> Error {
    Error::State { path: path.into(), problem }
}
