//! Prefixes that outlive the process: a file for each page and snapshot, named by a hash of all that it
//! depends on.
//!
//! The engine's thread only copies pages to and from the device, a bounded amount between two steps, and asks the index. Other
//! threads call the store, which other processes may share.
//!
//! | file | its job |
//! | --- | --- |
//! | `save`, `restore`, `for_context` | move pages between the cache and files |
//! | `index`, `files` | know which files there are, and keep to the budget |
//! | `journal` | tells other processes of them |
//! | `link`, `writer` | run the threads, and see when the store is slow |

mod files;
mod for_context;
mod index;
mod journal;
mod link;
mod restore;
mod save;
#[cfg(test)]
pub mod test_store;
mod writer;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;
use reprise_backend::PAGE_TOKENS;

pub use self::for_context::ContextDisk;
pub use self::link::{CatchUp, Link};
pub use self::restore::Restore;
use self::save::Unsaved;
use self::writer::Order;
use super::pages::Layout;
use crate::cache::{Sequence, page_key};
use crate::{Error, Model, Result};

/// The bytes that are copied out or in between two steps, and that may wait for the other thread.
/// Unit tests take two of their small pages, so that a sequence needs several slices.
const SLICE_BYTES: u64 = if cfg!(test) { 16 << 10 } else { 32 << 20 };
/// How long a caller with nothing to compute leaves the other threads to get on.
pub const PAUSE: Duration = Duration::from_millis(1);
/// More than a file's head and checksums take.
const FILE_OVERHEAD: usize = 256;

pub struct DiskCache {
    pub link: Arc<Link>,
    layout: Layout,
    vocabulary: u128,
    /// About the most bytes in a page's file, and in a snapshot's.
    page_file_bytes: u64,
    snapshot_file_bytes: u64,
    /// For each sequence that waits to be saved, the names of its missing files, last first.
    queue: VecDeque<Vec<u128>>,
    /// Those files, by name.
    unsaved: HashMap<u128, Unsaved>,
    has_warned_of_budget: bool,
}

/// Says what a file holds: the page of `tokens` after the prefix whose key is `previous`, or the snapshot
/// after those tokens.
#[derive(Clone)]
struct FileKey {
    previous: u128,
    tokens: ArrayVec<u32, PAGE_TOKENS>,
    is_snapshot: bool,
}

impl FileKey {
    /// The page with these `positions` of a sequence, after the prefix whose key is `previous`.
    fn page(previous: u128, sequence: &Sequence, positions: Range<usize>) -> Self {
        let tokens = sequence.tokens()[positions.clone()].iter().copied().collect();
        Self { previous: previous ^ sequence.salt(positions), tokens, is_snapshot: false }
    }

    /// The snapshot after this page.
    fn snapshot(&self) -> Self {
        Self { is_snapshot: true, ..self.clone() }
    }

    /// The key in the file's head.
    fn head_key(&self) -> u128 {
        if self.is_snapshot { !self.previous } else { self.previous }
    }

    /// A whole page's name is the key of the prefix that ends with it.
    fn name(&self) -> u128 {
        page_key(self.head_key(), &self.tokens)
    }
}

impl DiskCache {
    /// `location` is a folder, or a bucket's URL.
    pub fn open(location: &Path, budget: u64, model: &Model) -> Result<Self> {
        Self::with(model, budget, || {
            Link::shared(location, budget).map_err(|cause: io::Error| {
                let problem = format!("cannot hold a disk cache ({cause}); choose another folder");
                super::failure(&reprise_store::shown(location), problem)
            })
        })
    }

    pub fn with(
        model: &Model,
        budget: u64,
        link: impl FnOnce() -> Result<Arc<Link>>,
    ) -> Result<Self> {
        let info = model.info();
        let hidden_bytes = size_of::<f32>() * info.hidden_size;
        let page_bytes = info.cache_bytes_per_token * PAGE_TOKENS;
        let page_file_bytes = (page_bytes + hidden_bytes + FILE_OVERHEAD) as u64;
        let snapshot_file_bytes = info.snapshot_bytes as u64;
        // A smaller budget would only empty the folder.
        let least = page_file_bytes + snapshot_file_bytes;
        let expected = format_args!("at least {least} bytes, or left out");
        Error::check("the disk cache's size", budget, budget >= least, expected)?;

        Ok(Self {
            link: link()?,
            layout: Layout::of(model),
            vocabulary: model.vocabulary_digest(),
            page_file_bytes,
            snapshot_file_bytes,
            queue: VecDeque::new(),
            unsaved: HashMap::new(),
            has_warned_of_budget: false,
        })
    }

    /// How often an entry of its index has been looked at: a measure of work that needs no clock. It first waits
    /// for the writer.
    #[cfg(test)]
    pub fn lookups(&self) -> usize {
        while self.link.shared.queued_bytes.load(std::sync::atomic::Ordering::Relaxed) > 0 {
            std::thread::yield_now();
        }
        self.link.files().index().lookups.get()
    }
}

impl Drop for DiskCache {
    fn drop(&mut self) {
        // Another engine may have to write them.
        for &name in self.unsaved.keys() {
            let mut index = self.link.files().index();
            if index.expected(name).is_some() {
                index.forget(name);
            }
        }
        self.link.wait_for(Order::Settle);
    }
}
