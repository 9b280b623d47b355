//! The cache on disk, laid out as `huggingface_hub` does it.
//!
//! ```text
//! .locks/models--owner--repo/<etag>.lock
//! models--owner--repo/blobs/<etag>                contents; <etag>.incomplete until verified
//!                     snapshots/<commit>/<file>   a link to a blob, or the contents
//!                     trees/<commit>.json         the commit's listing
//!                     .no_exist/<commit>/<file>   Python asked for it and the hub had none
//!                     refs/<revision>             a commit
//!                     .is-model-1/<etag>          reprise's own: `true` or `false`, by that file's header
//! ```

#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;

use std::fs::{self, DirEntry, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::Error;
use crate::listing::{Entry, Listing, Names, is_hash};
use crate::model_id::{MAIN, ModelId};

/// The number is the format's version. It must rise if a header that had one verdict gets the other.
pub(crate) const VERDICTS: &str = ".is-model-1";

/// One repository's part of the cache.
pub(crate) struct RepoCache {
    pub folder: PathBuf,
    locks: PathBuf,
}

/// One commit's part of a [`RepoCache`].
pub(crate) struct Snapshot<'a> {
    cache: &'a RepoCache,
    commit: String,
}

impl RepoCache {
    pub fn new(root: &Path, id: ModelId<'_>) -> Self {
        let name = format!("models--{}--{}", id.owner, id.name);
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn exists(&self) -> bool {
        self.folder.is_dir()
    }

    /// The snapshot of a branch, a tag or a commit.
    pub fn at(&self, revision: &str) -> Option<Snapshot<'_>> {
        match fs::read_to_string(self.ref_file(revision)) {
            Ok(commit) => self.snapshot(commit.trim()).ok(),
            // Python writes no ref for a commit.
            Err(_) => self.snapshot(revision).ok().filter(|snapshot| snapshot.folder().is_dir()),
        }
    }

    /// The revisions that have a ref, with `main` first.
    pub fn revisions(&self) -> Vec<String> {
        let mut revisions = Vec::from_iter(leaves(&self.folder.join("refs")));
        revisions.sort_by_key(|revision| revision != MAIN);
        revisions
    }

    pub fn snapshot(&self, commit: &str) -> Result<Snapshot<'_>, Error> {
        if !is_hash(commit) {
            return Err(Error::BadResponse { what: "a commit id that is not a hash".into() });
        }
        Ok(Snapshot { cache: self, commit: commit.into() })
    }

    pub fn ref_file(&self, revision: &str) -> PathBuf {
        self.folder.join("refs").join(revision)
    }
}

impl Snapshot<'_> {
    pub fn commit(&self) -> &str {
        &self.commit
    }

    pub fn folder(&self) -> PathBuf {
        self.cache.folder.join("snapshots").join(&self.commit)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        name.split('/').fold(self.folder(), |path, part| path.join(part))
    }

    /// The inverse of [`Self::file`].
    pub fn name_of(&self, path: &Path) -> Option<String> {
        let parts = path.strip_prefix(self.folder()).ok()?.iter();
        Some(parts.map(|part| part.to_str()).collect::<Option<Vec<_>>>()?.join("/"))
    }

    pub fn blob(&self, etag: &str) -> PathBuf {
        self.cache.folder.join("blobs").join(etag)
    }

    pub fn partial_blob(&self, etag: &str) -> PathBuf {
        self.blob(etag).with_extension("incomplete")
    }

    pub fn lock_file(&self, etag: &str) -> PathBuf {
        self.cache.locks.join(format!("{etag}.lock"))
    }

    pub fn holds(&self, name: &str, entry: &Entry) -> bool {
        size_of_file(&self.file(name)) == Some(entry.size)
    }

    pub fn is_known_absent(&self, name: &str) -> bool {
        self.cache.folder.join(".no_exist").join(&self.commit).join(name).exists()
    }

    /// Whether the blob `etag` is a model, if an earlier run has read its header.
    pub fn verdict(&self, etag: &str) -> Option<bool> {
        fs::read_to_string(self.cache.folder.join(VERDICTS).join(etag)).ok()?.parse().ok()
    }

    pub fn store_verdict(&self, etag: &str, is_model: bool) -> Result<(), Error> {
        let path = self.cache.folder.join(VERDICTS).join(etag);
        replace(&path, |new| write(new, is_model.to_string().as_bytes()))
    }

    pub fn listing(&self) -> Option<Listing> {
        Listing::from_json(&fs::read(self.listing_file()).ok()?)
    }

    /// The files present. A link whose blob is gone is not one.
    fn names(&self) -> Names {
        leaves(&self.folder()).into_iter().filter(|name| self.file(name).is_file()).collect()
    }

    /// The repository's files, as far as the cache knows them. Python's single-file downloads leave no
    /// listing, so the files present stand in for it.
    pub fn known_names(&self, listing: Option<&Listing>) -> Names {
        listing.map_or_else(|| self.names(), Listing::names)
    }

    /// Creates the folders and stores `listing`. If `revision` is to move here, it links each file
    /// whose blob an older commit brought, so that no cached model is lost.
    pub fn prepare(&self, listing: &Listing, revision: &str) -> Result<(), Error> {
        self.create_folders()?;
        // Python trusts a stored listing for ever, so one with masked hashes must not stay.
        if listing.files.values().all(|entry| entry.etag().is_some()) {
            replace(&self.listing_file(), |new| write(new, &serde_json::to_vec(listing)?))?;
        }
        if self.cache.at(revision).is_none() {
            return Ok(());
        }
        listing.names().iter().try_for_each(|name| self.reuse_blob(name, &listing.files[name]))
    }

    pub fn create_folders(&self) -> Result<(), Error> {
        let folders = [&self.folder(), &self.cache.folder.join("blobs"), &self.cache.locks];
        folders.iter().try_for_each(|it| fs::create_dir_all(it).map_err(Error::writing(it)))
    }

    /// Links `name` if it is missing and its blob is already there.
    pub fn reuse_blob(&self, name: &str, entry: &Entry) -> Result<(), Error> {
        match entry.etag().filter(|_| !self.holds(name, entry)) {
            Some(etag) if size_of_file(&self.blob(etag)) == Some(entry.size) => {
                self.link(name, etag, |blob, new| fs::copy(blob, new).map(drop))
            }
            _ => Ok(()),
        }
    }

    /// Makes the blob `etag` appear as `name`. Where symbolic links fail, as they do for most
    /// Windows users, `fallback` copies or moves it.
    pub fn link(
        &self,
        name: &str,
        etag: &str,
        fallback: fn(&Path, &Path) -> io::Result<()>,
    ) -> Result<(), Error> {
        let up = name.split('/').map(|_| "..");
        let target: PathBuf = up.chain(["..", "blobs", etag]).collect();
        replace(&self.file(name), |new| {
            symlink(target, new).or_else(|_| fallback(&self.blob(etag), new))
        })
    }

    /// A commit gets a ref too, which keeps its files when those of `main` are removed.
    pub fn make_newest(&self, revision: &str) -> Result<(), Error> {
        replace(&self.cache.ref_file(revision), |new| write(new, self.commit.as_bytes()))
    }

    pub fn listing_file(&self) -> PathBuf {
        self.cache.folder.join("trees").join(format!("{}.json", self.commit))
    }
}

/// What is in `folder`: nothing, if it cannot be read.
pub(crate) fn children(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// The files and links at any depth under `folder`. Links are not followed.
pub(crate) fn leaves(folder: &Path) -> Names {
    let mut names = Names::new();
    let mut folders = vec![(folder.to_owned(), String::new())];
    while let Some((folder, prefix)) = folders.pop() {
        for child in children(&folder) {
            let name = format!("{prefix}{}", child.file_name().to_string_lossy());
            if child.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push((child.path(), name + "/"));
            } else {
                names.insert(name);
            }
        }
    }
    names
}

pub(crate) fn size_of_file(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|metadata| metadata.len())
}

/// Has `create` make a file beside `path` and renames it, so that no reader sees half of it.
fn replace(path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), Error> {
    let new = path.with_file_name(format!(".{:016x}.tmp", RandomState::new().hash_one(path)));
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| create(&new))
        .and_then(|()| fs::rename(&new, path))
        .inspect_err(|_| drop(fs::remove_file(&new)))
        .map_err(Error::writing(path))
}

fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(contents)?;
    file.sync_all()
}
