//! What can go wrong, each with its remedy.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

/// Why a MODEL string gave no local path.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants and their fields")]
pub enum Error {
    #[error(
        "cannot open '{path}': {cause}; a model is a folder, a .gguf file or a hub id such as \
         owner/repo or owner/repo:Q4_K_M"
    )]
    Path { path: PathBuf, cause: io::Error },

    #[error(
        "the folder '{folder}' holds no '{name}'; check the spelling, or, to download the hub \
         repository {folder}/{name}, run from a place with no folder called '{folder}'"
    )]
    NotInFolder { folder: String, name: String },

    #[error(
        "{repo} is not a local path, and the hub has no such repository or it is private; check \
         the spelling, or set HF_TOKEN to a token that can read it"
    )]
    NoSuchRepository { repo: String },

    #[error(
        "{repo} has no such branch, tag or commit; check the spelling, or leave the revision out"
    )]
    NoSuchRevision { repo: String },

    #[error(
        "{host} is not the Hugging Face hub; download the model and give its path, or, if that is \
         a mirror of the hub, set HF_ENDPOINT to it"
    )]
    OtherHost { host: String },

    #[error(
        "the hub's '{path}' is {what}; give the address of a model, such as \
         https://huggingface.co/owner/repo"
    )]
    NotAModelAddress { path: String, what: &'static str },

    #[error(
        "{repo} is gated; accept its terms at {page}, then set HF_TOKEN to a token of that \
         account that may read gated repositories"
    )]
    Gated { repo: String, page: String },

    #[error("the access token is not valid; correct or remove HF_TOKEN, or run `hf auth login`")]
    BadToken,

    #[error("{repo} has no {file}, which the model needs; use another repository of this model")]
    MissingFile { repo: String, file: String },

    #[error(
        "{repo} has neither model.safetensors nor a GGUF model; use a repository of this model \
         in one of those formats"
    )]
    NoWeights { repo: String },

    #[error(
        "{repo} has only files that cannot run alone, such as draft heads or adapters; use the \
         repository of the model that they belong to, and add an adapter with `--lora`"
    )]
    OnlyCompanions { repo: String },

    #[error(
        "{repo} is a LoRA adapter, and cannot run alone; name the model that it was trained on, and \
         add the adapter with `--lora`"
    )]
    OnlyAdapter { repo: String },

    #[error(
        "{repo} has neither adapter_config.json nor a GGUF adapter by that name; give the \
         repository of a LoRA adapter, or owner/repo:folder/ for one in a folder"
    )]
    NoAdapter { repo: String },

    #[error(
        "{repo} has no adapter_model.safetensors, and pickled weights (adapter_model.bin) are not \
         supported; load the adapter with PEFT and save it again"
    )]
    PickledAdapter { repo: String },

    #[error("{repo} has no GGUF model; leave out ':{tag}', or name a GGUF repository")]
    NoGguf { repo: String, tag: String },

    #[error("{repo} has no '{tag}'; write {repo}:CHOICE with one of: {}", choices.join(", "))]
    UnknownTag { repo: String, tag: String, choices: Vec<String> },

    #[error("{repo} has several models; write {repo}:CHOICE with one of: {}", choices.join(", "))]
    Ambiguous { repo: String, choices: Vec<String> },

    #[error("cannot read the shard index '{path}': {reason}; use another repository of this model")]
    BadIndex { path: PathBuf, reason: String },

    #[error(
        "{missing} is not in the cache at '{cache}' and offline mode is on; unset HF_HUB_OFFLINE \
         (and TRANSFORMERS_OFFLINE) to download it"
    )]
    Offline { missing: String, cache: PathBuf },

    #[error(
        "{model} is neither a local path nor in the cache at '{cache}', and this build of reprise \
         cannot download; give a folder or a .gguf file, or turn on the Cargo feature `hub`"
    )]
    NoDownloads { model: String, cache: PathBuf },

    #[error(
        "the connection to {host} failed: {reason}; check the network, HF_ENDPOINT, HTTPS_PROXY \
         and SSL_CERT_FILE, then run again (downloads resume)"
    )]
    Network { host: String, reason: String },

    #[error("{host} is busy or failing (status {status}); run again later (downloads resume)")]
    Unavailable { host: String, status: u16 },

    #[error(
        "{host} has had too many requests (status 429); run again {} (downloads resume), or set \
         HF_TOKEN for a higher limit",
        seconds.map_or("later".into(), |seconds| format!("in {seconds} s"))
    )]
    RateLimited { host: String, seconds: Option<u64> },

    #[error(
        "{host} refused a request for {repo} ({reason}); check the name, HF_TOKEN and HF_ENDPOINT"
    )]
    Refused { host: String, repo: String, reason: String },

    #[error("the hub sent {what}; check that HF_ENDPOINT, if set, names a Hugging Face hub")]
    BadResponse { what: String },

    #[error("{file} arrived with the wrong {property} and was discarded; run again")]
    Corrupt { file: String, property: &'static str },

    #[error("{variable} must be {expected}")]
    BadSetting { variable: &'static str, expected: &'static str },

    #[error(
        "no room on the disk for '{path}'; free some space and run again (downloads resume), or \
         set HF_HOME to a folder on a larger disk"
    )]
    DiskFull { path: PathBuf },

    #[error("cannot write '{path}': {cause}; set HF_HOME to a folder that you can write to")]
    Cache { path: PathBuf, cause: io::Error },

    #[error("this user has no cache folder; set REPRISE_HOME to a folder")]
    NoHome,

    #[error(
        "cannot write '{path}': {cause}; {}set REPRISE_HOME to another folder",
        if is_full(cause) { "free some space on the disk, or " } else { "" }
    )]
    Home { path: PathBuf, cause: io::Error },

    #[error("{model} is being downloaded or quantised; stop that, or let it finish")]
    InUse { model: String },

    #[error("cannot remove '{path}': {cause}; check its permissions, and that nothing has it open")]
    Remove { path: PathBuf, cause: io::Error },

    #[error(transparent)]
    Declined(Box<dyn std::error::Error + Send + Sync>),

    #[error("cancelled")]
    Cancelled,
}

impl Error {
    /// For `map_err` on an operation that changes `path` in the cache.
    pub(crate) fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| match is_full(&cause) {
            true => Self::DiskFull { path: path.into() },
            false => Self::Cache { path: path.into(), cause },
        }
    }

    /// The same in reprise's own folder.
    pub fn in_home(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Home { path: path.into(), cause }
    }

    pub(crate) fn check(cancel: &AtomicBool) -> Result<(), Self> {
        if cancel.load(Ordering::Relaxed) { Err(Self::Cancelled) } else { Ok(()) }
    }

    /// Whether the same request may work later.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Network { .. } | Self::Unavailable { .. })
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_has_its_own_remedy() {
        let (path, full) = (Path::new("blob"), || io::ErrorKind::StorageFull.into());
        for error in [Error::writing(path)(full()), Error::in_home(path)(full())] {
            assert!(error.to_string().contains("free some space"), "{error}");
        }
    }
}
