//! Contents that Python's client keeps once for all repositories, whose blobs then are links.
//!
//! ```text
//! blobs/.huggingface-shared-blobs   the layout's version
//!       <ha>/<hash>                 the contents
//!            <hash>.refs            a line for each blob that has linked here
//!            <hash>.lock            held while either changes
//! ```

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::Error;
use crate::listing::is_hash;
use crate::lock::{self, open_keeping_contents};
use crate::remove::remove_files;

/// The shared contents that `blob` links to, in the cache at `root`.
pub(crate) fn contents_of(root: &Path, blob: &Path) -> Option<PathBuf> {
    let (target, folder) = (fs::read_link(blob).ok()?, root.join("blobs"));
    let hash = target.file_name()?.to_str().filter(|name| is_hash(name))?;
    let version = fs::read_to_string(folder.join(".huggingface-shared-blobs")).ok()?;
    (version.trim() == "1").then(|| folder.join(&hash[..2]).join(hash))
}

/// Removes `contents` if it is sure that no blob links there any more. Gives the bytes freed.
pub(crate) fn release(root: &Path, contents: PathBuf) -> Result<u64, Error> {
    let lock = open_keeping_contents(&contents.with_extension("lock")).ok().filter(lock::take);
    let refs = contents.with_extension("refs");
    let is_gone = |blob: &str| {
        fs::symlink_metadata(root.join(blob))
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    if lock.is_none() || !fs::read_to_string(&refs).is_ok_and(|blobs| blobs.lines().all(is_gone)) {
        return Ok(0);
    }
    let freed = remove_files([contents])?;
    remove_files([refs])?;
    Ok(freed.unwrap_or(0))
}
