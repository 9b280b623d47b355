//! The models that are in the cache.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use hmac_sha256::Hash as Sha256;

use crate::cache::{RepoCache, Snapshot, children};
use crate::catalog::Catalog;
use crate::encoder::processor_files;
use crate::listing::hex;
use crate::model_id::ModelId;
use crate::select::safetensors_folders;
use crate::{Hub, IsModel, Mmprojs, Query};

/// A model that was downloaded or quantised, or that Ollama has.
#[derive(Clone, Debug)]
pub struct Kept {
    /// The name that finds it.
    pub name: String,
    /// Its folder or file, or its manifest in Ollama's store.
    pub path: PathBuf,
    /// The size of its files.
    pub bytes: u64,
    /// When the last of them was written.
    pub modified: SystemTime,
    /// A SHA-256 in hex: of its manifest, as Ollama shows it, or else of its path, size and time.
    pub digest: String,
    /// Whether it is in Ollama's store, which is only read.
    pub is_ollamas: bool,
}

impl Kept {
    pub(crate) fn new(name: String, path: PathBuf, files: &[PathBuf]) -> Option<Self> {
        let files: Vec<_> = files.iter().filter_map(|file| fs::metadata(file).ok()).collect();
        let modified = files.iter().filter_map(|file| file.modified().ok()).max()?;
        let bytes = files.iter().map(fs::Metadata::len).sum();
        let time = modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        let digest = hex(&Sha256::hash(format!("{} {bytes} {time}", path.display()).as_bytes()));
        Some(Self { name, path, bytes, modified, digest, is_ollamas: false })
    }
}

impl Hub {
    /// Every whole safetensors or GGUF model in the cache, whatever its architecture. `is_model` is
    /// asked only about files whose names hint at a companion. Each model's size includes its mmproj file.
    pub fn list(&self, is_model: IsModel<'_>, mmprojs: Mmprojs<'_>) -> Vec<Kept> {
        let repos = children(&self.cache).filter_map(|folder| {
            Some(folder.file_name().to_str()?.strip_prefix("models--")?.replacen("--", "/", 1))
        });
        let mut models = Vec::new();
        for repo in repos {
            let Some(id) = ModelId::repository(&repo) else { continue };
            let (cache, mut commits) = (RepoCache::new(&self.cache, id), BTreeSet::new());
            for revision in &cache.revisions() {
                // Revisions at one commit have the same files, which are listed once.
                if let Some(snapshot) = cache.at(revision)
                    && commits.insert(snapshot.commit().to_owned())
                {
                    models.extend(self.kept_in(
                        &snapshot,
                        ModelId { revision, ..id },
                        is_model,
                        mmprojs,
                    ));
                }
            }
        }
        models
    }

    fn kept_in(
        &self,
        snapshot: &Snapshot<'_>,
        id: ModelId<'_>,
        is_model: IsModel<'_>,
        mmprojs: Mmprojs<'_>,
    ) -> Vec<Kept> {
        let listing = snapshot.listing();
        let names = snapshot.known_names(listing.as_ref());
        let folders = safetensors_folders(&names).into_iter().filter_map(|folder| {
            let id = ModelId { folder, ..id };
            let name = id.to_string();
            let mut cached = self.cached(Query::new(&name), id).ok()?;
            cached.files.extend(processor_files(folder).map(|file| snapshot.file(&file)));
            Kept::new(name, cached.found.path, &cached.files)
        });
        let is_here = |file: &String| match &listing {
            Some(listing) => listing.files.get(file).is_some_and(|it| snapshot.holds(file, it)),
            None => names.contains(file),
        };
        let catalog = Catalog::new(&names, snapshot, listing.as_ref(), is_model);
        let models = catalog.models();
        let whole = models.iter().filter(|(_, gguf)| gguf.files().iter().all(is_here));
        let ggufs = whole.filter_map(|(suffix, gguf)| {
            let files = gguf.files().into_iter().chain(catalog.mmproj(*gguf, mmprojs));
            let files = Vec::from_iter(files.map(|file| snapshot.file(&file)));
            Kept::new(id.with_tag(Some(suffix)).to_string(), files[0].clone(), &files)
        });
        folders.chain(ggufs).collect()
    }
}
