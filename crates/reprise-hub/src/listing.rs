//! The files of a repository at one commit, and the checks on what the server calls them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// File names that are safe to join to a snapshot folder.
pub(crate) type Names = BTreeSet<String>;

/// Serialises as `huggingface_hub`'s `trees/<commit>.json`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Listing {
    format_version: u32,
    pub files: BTreeMap<String, Entry>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub size: u64,
    pub blob_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xet_hash: Option<String>,
}

impl Listing {
    const FORMAT_VERSION: u32 = 1;

    pub fn new(files: BTreeMap<String, Entry>) -> Self {
        Self { format_version: Self::FORMAT_VERSION, files }
    }

    pub fn from_json(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json)
            .ok()
            .filter(|l: &Self| l.format_version == Self::FORMAT_VERSION)
    }

    pub fn names(&self) -> Names {
        self.files.keys().filter(|name| is_safe_name(name)).cloned().collect()
    }
}

impl Entry {
    /// The name of the file's blob, unless the hub masked it or sent something that is no hash.
    pub fn etag(&self) -> Option<&str> {
        Some(self.lfs_sha256.as_deref().unwrap_or(&self.blob_id)).filter(|etag| is_hash(etag))
    }
}

/// Whether `text` is a SHA-1 or a SHA-256 in hexadecimal.
pub(crate) fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|c| c.is_ascii_hexdigit())
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether `name` stays inside a folder on every system. Windows drops final dots and spaces.
pub(crate) fn is_safe_name(name: &str) -> bool {
    !name.contains(|c: char| c.is_control() || c == '\\' || c == ':')
        && name.split('/').all(|part| !part.is_empty() && !part.ends_with(['.', ' ']))
}
