//! Internal to reprise: named files that several processes share, in a folder or in an S3 bucket.
//!
//! Every call may take any time, so callers make them on threads that nothing else depends on.

#[cfg(feature = "s3")]
mod bucket;
mod folder;

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

pub use self::folder::write_whole;

/// A name is a file's own, or that of a folder, a slash, and the file's. None comes from a client.
pub trait Store: Display + Send + Sync {
    /// A file of over `limit` bytes is invalid data, and is not read.
    fn read(&self, name: &str, limit: u64) -> io::Result<Vec<u8>>;

    /// Readers get the file whole or not at all.
    fn write(&self, name: &str, contents: Vec<u8>) -> io::Result<()>;

    /// It is no error if the file is gone already.
    fn delete(&self, name: &str) -> io::Result<()>;

    /// The files in a folder of the store's, or with `""` at its top. A folder that is not there has none.
    fn list(&self, folder: &str) -> io::Result<Vec<Entry>>;

    /// How many calls are worth making at a time.
    fn parallelism(&self) -> usize;

    /// Whether it has [`Self::set_modified`].
    fn keeps_times(&self) -> bool {
        false
    }

    /// Sets what [`Entry::modified`] will be.
    fn set_modified(&self, _name: &str, _time: SystemTime) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Makes the store again if it has been removed, and says whether it had been.
    fn remake(&self) -> bool {
        false
    }
}

/// A file in a listing.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Without its folder.
    pub name: String,
    /// Its size.
    pub bytes: u64,
    /// When it was written.
    pub modified: SystemTime,
}

/// Opens `s3://BUCKET/PREFIX`, which sends nothing yet, or else a folder, which it makes.
pub fn open(location: &Path) -> io::Result<Box<dyn Store>> {
    let url = location.to_str().and_then(|text| text.split_once("://"));
    match url.filter(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric())) {
        None => Ok(Box::new(folder::Folder::open(location)?)),
        #[cfg(feature = "s3")]
        Some(("s3", rest)) => Ok(Box::new(bucket::Bucket::open(rest)?)),
        #[cfg(not(feature = "s3"))]
        Some(("s3", _)) => {
            Err(io::Error::other("this build of reprise lacks the Cargo feature `s3`"))
        }
        Some(_) => Err(io::Error::other("of all URLs, only s3://BUCKET/PREFIX is known")),
    }
}

/// A location as a message may show it: without any credentials that were put in its URL.
pub fn shown(location: &Path) -> PathBuf {
    let url = location.to_str().and_then(|text| text.split_once("://"));
    match url.and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1))) {
        Some((scheme, rest)) => format!("{scheme}://...@{rest}").into(),
        None => location.into(),
    }
}

/// Tells the first failure in a row from the later ones, so that a store that stays broken is logged once.
#[derive(Default)]
pub struct Outage(AtomicBool);

impl Outage {
    /// Takes the result of a call, and gives its error if that begins an outage.
    pub fn begun_by<'a, T>(&self, result: &'a io::Result<T>) -> Option<&'a io::Error> {
        let was_failing = self.0.swap(result.is_err(), Ordering::Relaxed);
        result.as_ref().err().filter(|_| !was_failing)
    }
}

/// Calls `work` for all the `items` at once, and gives the results in order.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let Some((first, others)) = items.split_first() else { return Vec::new() };
    std::thread::scope(|scope| {
        let work = &work;
        let start = |item| std::thread::Builder::new().spawn_scoped(scope, move || work(item));
        let threads = Vec::from_iter(others.iter().map(|item| (item, start(item))));
        let mut results = vec![work(first)];
        results.extend(threads.into_iter().map(|(item, thread)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => work(item),
        }));
        results
    })
}

fn check_size(bytes: u64, limit: u64) -> io::Result<()> {
    match bytes <= limit {
        true => Ok(()),
        false => Err(io::Error::new(io::ErrorKind::InvalidData, "it is larger than it can be")),
    }
}
