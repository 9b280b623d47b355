//! Internal to reprise: turns a MODEL string into a local path, downloading what is missing.
//!
//! | MODEL | result |
//! | --- | --- |
//! | an existing folder or file | itself |
//! | `owner/repo` | a snapshot folder; without safetensors, the Q4_K_M, Q8_0 or only GGUF model |
//! | `owner/repo:Q8_0`, `owner/repo:name.gguf` | that GGUF file, or the first part of a split one |
//! | `owner/repo@revision`, `owner/repo:folder/` | as above, at that branch, tag or commit, or in that folder |
//!
//! [`Hub::name_of`] turns a pasted address into one of these. The crate reads no model's file: its caller says
//! which files are models and whether one is worth its download, through a [`Query`]. What a model needs for
//! pictures is a step of its own, [`Hub::resolve_encoder`], and so is a draft head, [`Hub::resolve_draft_head`].
//!
//! It also keeps the models that its caller quantises, in a [`Store`], and lists and removes both kinds.
//! [`OllamaStore`] finds and lists the models that Ollama has.
//!
//! The cache is shared with Python's `huggingface_hub`. A model that is whole in it is used with no
//! request, and so is not updated; any download is from the newest commit of its revision.
//!
//! The client is written on `ureq` because `hf-hub` 1.0 ignores `HF_HUB_OFFLINE`, restarts partial
//! downloads, and cannot be built without tokio, reqwest and the Xet client.

#![cfg_attr(not(feature = "download"), allow(dead_code, reason = "only downloads fill the cache"))]

mod address;
mod cache;
mod catalog;
mod choose;
mod draft_head;
mod encoder;
mod error;
mod gguf;
pub mod home;
mod hub;
mod identity;
mod kept;
mod listing;
mod lock;
mod model_id;
#[cfg(feature = "download")]
mod network;
mod ollama;
mod ollama_name;
mod query;
mod remove;
mod select;
mod settings;
mod shared;
mod store;

pub use draft_head::DraftHeadQuery;
pub use encoder::{EncoderQuery, Mmprojs, Refusal};
pub use error::Error;
pub use identity::identity;
pub use kept::Kept;
pub use ollama::OllamaStore;
pub use query::{Admit, Found, IsModel, Offer, Query, ReadAt, Remote};
pub use select::files_of;
pub use settings::Hub;
pub use store::{Claim, Slot, Store};

/// How far the download of one file has come. Files that are already cached are not reported.
#[non_exhaustive]
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// The file's name in its repository.
    pub file: &'a str,
    /// Bytes on disk. It starts above zero on a resume, may repeat, and falls on a restart.
    pub done: u64,
    /// The file's size.
    pub total: u64,
}
