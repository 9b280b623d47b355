//! Takes one model out of the cache, and leaves all else that is there.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::cache::{RepoCache, Snapshot, VERDICTS, children, leaves};
use crate::catalog::Catalog;
use crate::encoder::processor_files;
use crate::gguf::Gguf;
use crate::model_id::{MAIN, ModelId};
use crate::select::Selection;
use crate::{Error, Hub, IsModel, Mmprojs, Query, lock, shared};

impl Hub {
    /// Removes the files that `model` would load as a model or else as PEFT's adapter, also half-downloaded ones, and the blobs that
    /// nothing else links to. Gives the bytes freed, or `None` if there was no such file. Each of the `companions` picks files such as
    /// an mmproj file, which goes with the last model that uses it.
    pub fn remove(
        &self,
        model: &str,
        is_model: IsModel<'_>,
        companions: &[Mmprojs<'_>],
    ) -> Result<Option<u64>, Error> {
        let Some(id) = ModelId::parse(model) else { return Ok(None) };
        let cache = RepoCache::new(&self.cache, id);
        let snapshots = match id.revision {
            MAIN => snapshots_of_main(&cache),
            other => Vec::from_iter(cache.at(other).filter(|it| !it.folder().is_symlink())),
        };
        let Some(newest) = snapshots.first() else { return Ok(None) };
        let listing = newest.listing();
        let names = newest.known_names(listing.as_ref());
        let catalog = Catalog::new(&names, newest, listing.as_ref(), is_model);
        let select = |is_adapter| {
            Selection::new(Query { is_adapter, ..Query::new(model) }, id, &catalog).ok()
        };
        // A GGUF adapter is a companion, which only its file's name removes.
        let is_peft = id.tag.is_none() && self.has_adapter(model);
        let Some(selection) = select(false).or_else(|| select(is_peft)) else { return Ok(None) };
        let mut files = selection.files(newest);
        match selection.gguf() {
            Some(gguf) => files.extend(
                companions
                    .iter()
                    .flat_map(|rule| companions_only_of(gguf, &snapshots, is_model, rule)),
            ),
            None => files.extend(processor_files(id.folder)),
        }

        let (mut entries, mut etags) = (Vec::new(), BTreeSet::new());
        for snapshot in &snapshots {
            let (present, listing) = (leaves(&snapshot.folder()), snapshot.listing());
            entries.extend(files.iter().filter(|f| present.contains(*f)).map(|f| snapshot.file(f)));
            let listed = files.iter().filter_map(|file| listing.as_ref()?.files.get(file)?.etag());
            etags.extend(listed.map(String::from));
        }
        etags.extend(entries.iter().filter_map(|entry| blob_of(entry)?.into_string().ok()));
        let locked =
            |etag: &String| File::open(newest.lock_file(etag)).is_ok_and(|f| !lock::take(&f));
        if etags.iter().any(locked) {
            return Err(Error::InUse { model: model.into() });
        }

        let mut freed = remove_files(entries)?;
        let root = cache.folder.join("snapshots");
        let linked: BTreeSet<_> =
            leaves(&root).iter().filter_map(|name| blob_of(&root.join(name))).collect();
        etags.retain(|etag| !linked.contains(&OsString::from(etag)));
        let blobs = etags.iter().flat_map(|etag| [newest.blob(etag), newest.partial_blob(etag)]);
        for blob in blobs {
            let contents = shared::contents_of(&self.cache, &blob);
            if let Some(bytes) = remove_files([blob])? {
                let more =
                    contents.map_or(Ok(0), |contents| shared::release(&self.cache, contents))?;
                *freed.get_or_insert(0) += bytes + more;
            }
        }
        if freed.is_some() {
            tidy(&cache, &snapshots);
        }
        Ok(freed)
    }
}

/// The files that `rule` picks, also half-downloaded ones, that are in the cache for `model` and for no other.
fn companions_only_of(
    model: Gguf<'_>,
    snapshots: &[Snapshot<'_>],
    is_model: IsModel<'_>,
    rule: Mmprojs<'_>,
) -> BTreeSet<String> {
    let (mut own, mut others) = (BTreeSet::new(), BTreeSet::new());
    for snapshot in snapshots {
        let listing = snapshot.listing();
        let names = snapshot.known_names(listing.as_ref());
        let catalog = Catalog::new(&names, snapshot, listing.as_ref(), is_model);
        let is_here = |file: &String| snapshot.file(file).is_file();
        for (_, gguf) in
            catalog.models().into_iter().filter(|(_, it)| it.files().iter().any(is_here))
        {
            let awaited = catalog.mmprojs(gguf, rule).into_iter().filter(|file| !is_here(file));
            let users = if gguf.stem == model.stem { &mut own } else { &mut others };
            users.extend(awaited.chain(catalog.mmproj(gguf, rule)));
        }
    }
    &own - &others
}

/// The snapshot of `main`, and then those that no other branch or tag names, which were `main` once.
/// A link to a folder elsewhere is no snapshot.
fn snapshots_of_main(cache: &RepoCache) -> Vec<Snapshot<'_>> {
    let commit_of = |revision: &String| Some(cache.at(revision)?.commit().to_owned());
    let named: Vec<_> = cache.revisions().iter().filter_map(commit_of).collect();
    let is_main = |commit: &str| cache.at(MAIN).is_some_and(|main| main.commit() == commit);
    let mut snapshots: Vec<_> = children(&cache.folder.join("snapshots"))
        .filter(|child| child.file_type().is_ok_and(|kind| kind.is_dir()))
        .filter_map(|child| child.file_name().into_string().ok())
        .filter(|commit| is_main(commit) || !named.contains(commit))
        .filter_map(|commit| cache.snapshot(&commit).ok())
        .collect();
    snapshots.sort_by_key(|snapshot| !is_main(snapshot.commit()));
    snapshots
}

fn blob_of(link: &Path) -> Option<OsString> {
    Some(fs::read_link(link).ok()?.file_name()?.into())
}

/// Removes those that exist, a link and not its target. Gives the bytes freed, if any existed.
pub(crate) fn remove_files(paths: impl IntoIterator<Item = PathBuf>) -> Result<Option<u64>, Error> {
    let mut freed = None;
    for path in paths {
        let Ok(metadata) = fs::symlink_metadata(&path) else { continue };
        fs::remove_file(&path).map_err(|cause| Error::Remove { path, cause })?;
        *freed.get_or_insert(0) += if metadata.is_file() { metadata.len() } else { 0 };
    }
    Ok(freed)
}

/// Drops empty snapshots with their records, and then the repository's folder if it is empty.
fn tidy(cache: &RepoCache, snapshots: &[Snapshot<'_>]) {
    // A half-downloaded file is found through its snapshot's listing.
    if leaves(&cache.folder.join("blobs")).iter().any(|name| name.ends_with(".incomplete")) {
        return;
    }
    for snapshot in snapshots.iter().filter(|snapshot| leaves(&snapshot.folder()).is_empty()) {
        let _ = fs::remove_dir_all(snapshot.folder());
        let _ = fs::remove_dir_all(cache.folder.join(".no_exist").join(snapshot.commit()));
        let _ = fs::remove_file(snapshot.listing_file());
        for revision in cache.revisions() {
            if cache.at(&revision).is_some_and(|named| named.commit() == snapshot.commit()) {
                let _ = fs::remove_file(cache.ref_file(&revision));
            }
        }
    }
    if children(&cache.folder.join("snapshots")).next().is_none() {
        let _ = fs::remove_dir_all(cache.folder.join(VERDICTS));
    }
    if leaves(&cache.folder).is_empty() {
        let _ = fs::remove_dir_all(&cache.folder);
    }
}
