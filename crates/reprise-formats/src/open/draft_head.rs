//! Finds and opens a draft head that has files of its own.

use std::fs;
use std::path::{Path, PathBuf};

use super::folder::LanguageModel;
use super::location::Location;
use crate::draft_head::{assistant, mtp};
use crate::families::gemma4::GEMMA4;
use crate::file::{ON_DISK, Remote};
use crate::gguf::read::metadata::Metadata;
use crate::gguf::read::split;
use crate::gguf::read::tensors::take;
use crate::gguf::spec;
use crate::hf::shards::Shards;
use crate::settings::Settings;
use crate::tensor_map::Source;
use crate::{Checkpoint, DraftHead, Error, draft_head_candidates, hf};

const GGUF_ASSISTANT: &str = "gemma4-assistant";

impl DraftHead {
    /// What Google adds to a model's name for its assistant.
    pub const ASSISTANT_SUFFIX: &str = "-assistant";

    /// The folders or GGUF files beside the model at `path` that are named as its head, best first.
    pub fn files_beside(path: &Path) -> Vec<PathBuf> {
        let Ok(Location::Folder(path) | Location::Gguf(path)) = Location::of(path, ON_DISK) else {
            return Vec::new();
        };
        let Ok(path) = std::path::absolute(path) else { return Vec::new() };
        let (Some(folder), Some(name)) =
            (path.parent(), path.file_name().and_then(|it| it.to_str()))
        else {
            return Vec::new();
        };
        if path.is_dir() {
            return Vec::from_iter(
                Some(folder.join(format!("{name}{}", Self::ASSISTANT_SUFFIX)))
                    .filter(|it| it.is_dir()),
            );
        }
        // A split model often lies in a folder that is named for its number type.
        let files_in = |place: &'static str| {
            let entries = fs::read_dir(folder.join(place)).into_iter().flatten().flatten();
            entries.map(move |entry| format!("{place}{}", entry.file_name().to_string_lossy()))
        };
        let files = Vec::from_iter(["", "MTP/", "../", "../MTP/"].into_iter().flat_map(files_in));
        let heads = draft_head_candidates(name, &Vec::from_iter(files.iter().map(String::as_str)));
        heads.into_iter().map(|file| folder.join(file)).collect()
    }

    /// Opens the folder or GGUF file at `path` as a head for `model`. Its tensors' shapes are checked when it is loaded.
    pub fn open(path: &Path, model: &Checkpoint, remote: Remote<'_>) -> Result<Self, Error> {
        if path.is_dir() {
            return assistant_of_folder(path, model, remote);
        }
        let mut header = split::first_part(path, remote)?;
        let architecture = header.metadata.require::<&str>("general.architecture")?.to_owned();
        let mut stored = split::tensors_of_all_parts(&header, remote)?;
        let has_block = stored.keys().any(|name| name.contains(".nextn."));
        if has_block && model.family.gguf_architectures.contains(&&*architecture) {
            return mtp::of_gguf(stored, path, model.family, &model.config);
        }
        if architecture != GGUF_ASSISTANT || !model.may_have_assistant() {
            return Err(not_for(path, model));
        }
        for key in ["nextn_predict_layers", "attention.shared_kv_layers", "embedding_length_out"] {
            header.metadata.values.remove(&format!("{architecture}.{key}"));
        }
        let metadata = Metadata::new(&header, &architecture, &mut stored)?;
        let config = (GEMMA4.from_gguf)(&metadata)?.validated(path)?;
        let output = take(&mut stored, spec::EMBED)?;
        assistant::read(Source::Gguf(&mut stored), config, output, path, &model.config)
    }
}

impl Checkpoint {
    /// Whether its family has assistants, which are published apart.
    pub fn may_have_assistant(&self) -> bool {
        self.family.graph == GEMMA4.graph
    }
}

fn assistant_of_folder(
    folder: &Path,
    model: &Checkpoint,
    remote: Remote<'_>,
) -> Result<DraftHead, Error> {
    let mut outer = Settings::read(&folder.join(hf::CONFIG))?;
    let is_assistant = outer
        .get::<&str>("model_type")?
        .is_some_and(|it| it.starts_with("gemma4") && it.ends_with("_assistant"));
    let text = outer.values.get_mut("text_config").and_then(|it| it.as_object_mut());
    let Some(text) = text.filter(|_| is_assistant && model.may_have_assistant()) else {
        return Err(not_for(folder, model));
    };
    text.remove("num_kv_shared_layers");
    let LanguageModel { settings, config, .. } = LanguageModel::read(&outer)?;
    let shards = Shards::open(folder, remote)?;
    let (embed, output) = hf::tensors::embedding_and_output(&shards, GEMMA4.names, &settings)?;
    let source = Source::folder(&shards, GEMMA4.names, &settings);
    assistant::read(source, config, output.unwrap_or(embed), folder, &model.config)
}

fn not_for(path: &Path, model: &Checkpoint) -> Error {
    Error::NotADraftHead { path: path.into(), family: model.family.name }
}
