//! The models that are in the cache.

use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::cache::{RepoCache, children};
use crate::model_id::ModelId;
use crate::select::has_safetensors;
use crate::{Hub, Query, gguf};

/// A model that was downloaded or quantised.
#[derive(Clone, Debug)]
pub struct Kept {
    /// The name that finds it.
    pub name: String,
    /// Its folder or file.
    pub path: PathBuf,
    /// The size of its files.
    pub bytes: u64,
    /// When the last of them was written.
    pub modified: SystemTime,
}

impl Kept {
    pub(crate) fn new(name: String, path: PathBuf, files: &[PathBuf]) -> Option<Self> {
        let files: Vec<_> = files.iter().filter_map(|file| fs::metadata(file).ok()).collect();
        let modified = files.iter().filter_map(|file| file.modified().ok()).max()?;
        Some(Self { name, path, bytes: files.iter().map(fs::Metadata::len).sum(), modified })
    }
}

impl Hub {
    /// Every whole safetensors or GGUF model in the cache, whatever its architecture.
    pub fn list(&self) -> Vec<Kept> {
        let repos = children(&self.cache).filter_map(|folder| {
            Some(folder.file_name().to_str()?.strip_prefix("models--")?.replacen("--", "/", 1))
        });
        let names = repos.flat_map(|repo| self.names_in(&repo).unwrap_or_default());
        let whole = |name: String| {
            let cached = self.cached(Query::new(&name), ModelId::parse(&name)?).ok()?;
            Kept::new(name, cached.found.path, &cached.files)
        };
        names.filter_map(whole).collect()
    }

    /// The name of each model that `repo` is known to have.
    fn names_in(&self, repo: &str) -> Option<Vec<String>> {
        let id = ModelId::repository(repo)?;
        let cache = RepoCache::new(&self.cache, id);
        let files = cache.main()?.known_names();
        let ggufs = gguf::models(&files).into_iter();
        let ggufs = ggufs.map(|gguf| format!("{repo}:{}", gguf.suffix(id, &files)));
        Some(has_safetensors(&files).then(|| repo.to_owned()).into_iter().chain(ggufs).collect())
    }
}
