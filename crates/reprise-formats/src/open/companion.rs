//! Tells a model from its companions: the files that are published beside it, and cannot run alone.

use std::path::Path;

use crate::file::Remote;
use crate::gguf::read::header::Header;
use crate::gguf::read::split;
use crate::gguf::spec::block_of;
use crate::settings::Settings;
use crate::{Error, families};

/// The words that mark the architecture of a draft head, as in `eagle3` and `gemma4-assistant`.
const DRAFT_WORDS: [&str; 5] = ["eagle3", "dflash", "dspark", "mtp", "assistant"];
const DRAFT_HEAD: &str = "a draft head";

/// Whether the GGUF file at `path` is a model of a known family, by its header. It is `Some(false)` for a
/// companion, and `None` if the header cannot be read or names an architecture that could be either.
pub fn is_model(path: &Path, remote: Remote<'_>) -> Option<bool> {
    let header = split::first_part(path, remote).ok()?;
    if describe(&header).is_some() {
        return Some(false);
    }
    let architecture = header.metadata.require("general.architecture").ok()?;
    families::of_gguf(architecture, &header.metadata).ok().map(|_| true)
}

/// What a file's name suggests, for when its header does not tell.
pub(super) fn is_named_as_companion(name: &str) -> bool {
    let name = name.to_lowercase();
    let first_word = name.split(['-', '_', '.']).next().unwrap_or_default();
    name.contains("mmproj") || first_word == "imatrix" || DRAFT_WORDS.contains(&first_word)
}

pub(super) fn refuse(header: &Header) -> Result<(), Error> {
    describe(header)
        .map_or(Ok(()), |what| Err(Error::Companion { path: header.file.path.clone(), what }))
}

/// A draft head's config may describe its layers as those of its model's family, under a type of its own.
pub(super) fn refuse_folder(folder: &Path, config: &Settings) -> Result<(), Error> {
    if config.get("model_type")?.is_some_and(is_draft) {
        return Err(Error::Companion { path: folder.into(), what: DRAFT_HEAD.into() });
    }
    Ok(())
}

fn is_draft(architecture: &str) -> bool {
    architecture.split(['-', '_']).any(|word| DRAFT_WORDS.contains(&word))
}

/// What the file is, if it is a companion.
fn describe(header: &Header) -> Option<String> {
    let text = |key| header.metadata.value(key).map(|value| value.as_str().unwrap_or_default());
    let architecture = text("general.architecture").unwrap_or_default();
    Some(match (text("general.type").unwrap_or("model"), architecture) {
        ("mmproj", _) | (_, "clip") => "an encoder of images or sound".into(),
        ("adapter", _) => "an adapter, such as a LoRA".into(),
        ("imatrix", _) => "an importance matrix".into(),
        ("model", "controlvector") => "a control vector".into(),
        ("model", _) if is_draft(architecture) || has_only_draft_blocks(header, architecture) => {
            DRAFT_HEAD.into()
        }
        ("model", _) => return None,
        (other, _) => format!("of the `general.type` {other:?}"),
    })
}

/// A head for multi-token prediction may have its model's architecture and keys, and only the last blocks.
fn has_only_draft_blocks(header: &Header, architecture: &str) -> bool {
    let count = |key: &str| header.metadata.get::<usize>(key).ok().flatten().unwrap_or(0);
    count(&format!("{architecture}.nextn_predict_layers")) > 0
        // The first block of a split model may be in any part.
        && count("split.count") <= 1
        && header.tensors.iter().all(|tensor| block_of(&tensor.name) != Some(0))
}
