//! The models that Ollama keeps on this machine. Nothing is ever written there.
//!
//! ```text
//! manifests/<host>/<namespace>/<model>/<tag>   lists the model's blobs; its path stands for the model
//! blobs/sha256-<digest>
//! ```

use std::env;
use std::fs::{self, File};
use std::io::Read;
use std::path::{self, Path, PathBuf};

use hmac_sha256::Hash as Sha256;
use serde_json::Value;

use crate::Kept;
use crate::cache::children;
use crate::listing::hex;
use crate::ollama_name::OllamaName;

/// A manifest with a layer for each tensor has less than a tenth of this.
const MAX_MANIFEST_BYTES: u64 = 16 << 20;

/// Ollama's folder of models, which need not exist.
pub struct OllamaStore {
    manifests: Option<PathBuf>,
}

impl OllamaStore {
    /// The store in `folder`.
    pub fn new(folder: &Path) -> Self {
        Self { manifests: path::absolute(folder.join("manifests")).ok() }
    }

    /// The one in `OLLAMA_MODELS`, or else in `~/.ollama/models`.
    pub fn from_env() -> Self {
        let chosen = env::var_os("OLLAMA_MODELS").map(|folder| match folder.to_str() {
            // Ollama drops the quotes that a service's settings may leave around it.
            Some(text) => PathBuf::from(text.trim().trim_matches(['"', '\''])),
            None => folder.into(),
        });
        let usual = || Some(env::home_dir()?.join(".ollama").join("models"));
        let folder = chosen.filter(|folder| !folder.as_os_str().is_empty()).or_else(usual);
        folder.map_or(Self { manifests: None }, |folder| Self::new(&folder))
    }

    /// The manifest of the model that Ollama would run for `name`. The name is only compared with what the folders
    /// hold, and never made into a path.
    pub fn find(&self, name: &str) -> Option<PathBuf> {
        descend(self.manifests.as_ref()?, &OllamaName::parse(name)?.0)
    }

    /// The names in the store that differ from `name` in their tags at most.
    pub fn other_tags(&self, name: &str) -> Vec<String> {
        let Some(wanted) = OllamaName::parse(name) else { return Vec::new() };
        let manifests = self.all_manifests();
        let names = manifests.iter().filter_map(|path| name_of(path));
        names.filter(|name| name.is_same_model(wanted)).map(|name| name.to_string()).collect()
    }

    /// Every model that has a manifest, whether it can run or not.
    pub fn list(&self) -> Vec<Kept> {
        self.all_manifests().into_iter().filter_map(kept).collect()
    }

    fn all_manifests(&self) -> Vec<PathBuf> {
        let mut paths = Vec::from_iter(self.manifests.clone());
        for _ in ["host", "namespace", "model", "tag"] {
            paths = paths.iter().flat_map(|it| children(it)).map(|child| child.path()).collect();
        }
        paths.retain(|path| path.is_file());
        paths.sort();
        paths
    }
}

/// The file that `parts` lead to from `path`, in any case. The exact spelling comes first.
fn descend(path: &Path, parts: &[&str]) -> Option<PathBuf> {
    let [part, rest @ ..] = parts else { return path.is_file().then(|| path.into()) };
    let names = children(path).map(|child| child.file_name());
    let mut names: Vec<_> = names.filter(|name| name.eq_ignore_ascii_case(part)).collect();
    names.sort_by_key(|name| (name != part, name.clone()));
    names.iter().find_map(|name| descend(&path.join(name), rest))
}

fn name_of(manifest: &Path) -> Option<OllamaName<'_>> {
    let mut parts = manifest.iter().rev().map(|part| part.to_str());
    let [tag, model, namespace, host] = [(); 4].map(|()| parts.next().flatten());
    OllamaName::new([host?, namespace?, model?, tag?])
}

/// Whoever opens the model reports a manifest that is damaged or cannot be read.
fn kept(path: PathBuf) -> Option<Kept> {
    let name = name_of(&path)?.to_string();
    let mut json = Vec::new();
    let _ = File::open(&path).and_then(|file| file.take(MAX_MANIFEST_BYTES).read_to_end(&mut json));
    let manifest: Value = serde_json::from_slice(&json).unwrap_or_default();
    let layers = manifest["layers"].as_array().into_iter().flatten().chain([&manifest["config"]]);
    Some(Kept {
        name,
        bytes: layers.filter_map(|layer| layer["size"].as_u64()).fold(0, u64::saturating_add),
        modified: fs::metadata(&path).ok()?.modified().ok()?,
        digest: hex(&Sha256::hash(&json)),
        is_ollamas: true,
        path,
    })
}
