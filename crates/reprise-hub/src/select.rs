//! Decides which of a repository's files the engine needs.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde::Deserialize;

use crate::Error;
use crate::cache::Snapshot;
use crate::gguf::{self, Gguf};
use crate::listing::Names;
use crate::model_id::ModelId;

const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const TEMPLATE_FOLDER: &str = "additional_chat_templates/";

/// Optional files that transformers always asks for, so its cache holds them or marks them absent.
const USUAL: [&str; 3] = ["tokenizer_config.json", "chat_template.jinja", "generation_config.json"];
/// Optional files of older layouts.
const LEGACY: [&str; 2] = ["special_tokens_map.json", "chat_template.json"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    Model,
    Text,
}

/// The files that answer a request.
pub(crate) struct Selection<'a> {
    repo: &'a str,
    names: &'a Names,
    kind: Kind<'a>,
}

#[derive(Clone, Copy)]
enum Kind<'a> {
    Text,
    Single,
    Sharded,
    Gguf(Gguf<'a>),
}

impl<'a> Selection<'a> {
    pub fn new(id: ModelId<'a>, need: Need, names: &'a Names) -> Result<Self, Error> {
        let has_safetensors = names.contains(INDEX) || names.contains(WEIGHTS);
        let kind = match need {
            _ if id.tag.is_some() => Kind::Gguf(gguf::choose(id, names)?),
            Need::Text if has_safetensors || names.contains(TOKENIZER) => Kind::Text,
            Need::Model if names.contains(INDEX) => Kind::Sharded,
            Need::Model if has_safetensors => Kind::Single,
            _ => Kind::Gguf(gguf::choose(id, names)?),
        };
        Ok(Self { repo: id.repo, names, kind })
    }

    /// Has `provide` put each file in `snapshot`, small ones first, and returns the path to open.
    pub fn gather(
        &self,
        snapshot: &Snapshot<'_>,
        mut provide: impl FnMut(&str) -> Result<(), Error>,
    ) -> Result<PathBuf, Error> {
        let mut provide_all = |files: Vec<String>| {
            if let Some(file) = files.iter().find(|file| !self.names.contains(*file)) {
                let file = file.escape_debug().to_string();
                return Err(Error::MissingFile { repo: self.repo.into(), file });
            }
            files.iter().try_for_each(|file| provide(file))
        };
        match self.kind {
            Kind::Text => provide_all(self.text_files_and(&[]))?,
            Kind::Single => provide_all(self.text_files_and(&[CONFIG, WEIGHTS]))?,
            Kind::Sharded => {
                provide_all(self.text_files_and(&[CONFIG, INDEX]))?;
                provide_all(shards(snapshot.file(INDEX))?)?;
            }
            Kind::Gguf(gguf) => {
                provide_all(gguf.files())?;
                return Ok(snapshot.file(&gguf.file(1)));
            }
        }
        Ok(snapshot.folder())
    }

    /// For a selection made from a snapshot's own files: what only the hub's listing can settle.
    pub fn doubt(&self, id: ModelId<'_>, snapshot: &Snapshot<'_>) -> Option<&'static str> {
        match self.kind {
            Kind::Gguf(gguf) => (id.tag.is_none() && !gguf.is_default()).then_some("other models"),
            _ => {
                USUAL.into_iter().find(|f| !self.names.contains(*f) && !snapshot.is_known_absent(f))
            }
        }
    }

    fn text_files_and(&self, required: &[&str]) -> Vec<String> {
        let optional = self.names.iter().map(String::as_str).filter(|name| {
            (*name == CONFIG && !required.contains(name))
                || USUAL.contains(name)
                || LEGACY.contains(name)
                || (name.starts_with(TEMPLATE_FOLDER) && name.ends_with(".jinja"))
        });
        optional.chain([TOKENIZER]).chain(required.iter().copied()).map(String::from).collect()
    }
}

/// The files that the index at `path` names.
fn shards(path: PathBuf) -> Result<Vec<String>, Error> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let bad = |reason: String| Error::BadIndex { path: path.clone(), reason };
    let json = fs::read(&path).map_err(|error| bad(error.to_string()))?;
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json);
    let index: Index = serde_json::from_slice(json).map_err(|error| bad(error.to_string()))?;
    Ok(index.weight_map.into_values().collect::<Names>().into_iter().collect())
}
