//! Decides which of a repository's files the engine needs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::cache::{Snapshot, children};
use crate::catalog::Catalog;
use crate::choose::Choice;
use crate::gguf::Gguf;
use crate::listing::Names;
use crate::model_id::ModelId;
use crate::{Error, Found, Query};

const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
pub(crate) const ADAPTER_CONFIG: &str = "adapter_config.json";
const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";
const ADAPTER_PICKLE: &str = "adapter_model.bin";
const TEMPLATE_FOLDER: &str = "additional_chat_templates/";

/// Optional files that transformers always asks for, so its cache holds them or marks them absent.
const USUAL: [&str; 3] = ["tokenizer_config.json", "chat_template.jinja", "generation_config.json"];
/// Where transformers 4 keeps the chat template of a model that sees.
pub(crate) const PROCESSOR_TEMPLATE: &str = "chat_template.json";
/// Optional files of older layouts.
const LEGACY: [&str; 2] = ["special_tokens_map.json", PROCESSOR_TEMPLATE];
/// The files of sentence-transformers, beside those in its modules' folders. The first lists the modules.
const POOLING: [&str; 3] =
    ["modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"];

/// The doubt about a snapshot that may lack some of those.
pub(crate) const POOLING_DOUBT: &str = "files for pooling";

/// Whether it is a module's folder, which has a name like `1_Pooling`.
fn is_module(folder: &str) -> bool {
    folder.split_once('_').is_some_and(|(number, _)| number.parse::<u8>().is_ok())
}

/// Whether a file of a model's folder says how it pools.
fn is_for_pooling(file: &str) -> bool {
    let in_module = |(folder, name)| is_module(folder) && [CONFIG, WEIGHTS].contains(&name);
    POOLING.contains(&file) || file.split_once('/').is_some_and(in_module)
}

/// The files that answer a query.
#[derive(Clone, Copy)]
pub(crate) struct Selection<'a> {
    repo: &'a str,
    /// Where its safetensors and small files are. It is empty, or ends with a slash.
    folder: &'a str,
    names: &'a Names,
    kind: Kind<'a>,
    is_source: bool,
}

#[derive(Clone, Copy)]
enum Kind<'a> {
    Text,
    Single,
    Sharded,
    Gguf(Gguf<'a>),
    /// An adapter as PEFT saves it.
    Peft,
}

impl<'a> Kind<'a> {
    /// `Ok(None)` if nothing has that name.
    fn new(id: ModelId<'_>, text_only: bool, catalog: &Catalog<'a>) -> Result<Option<Self>, Error> {
        let has = |file: &str| catalog.names.contains(&format!("{}{file}", id.folder));
        Ok(Some(match id.tag {
            None if text_only && (has(INDEX) || has(WEIGHTS) || has(TOKENIZER)) => Self::Text,
            None if has(INDEX) => Self::Sharded,
            None if has(WEIGHTS) => Self::Single,
            _ => match catalog.choose(id) {
                Choice::None => return Ok(None),
                Choice::One(gguf) => Self::Gguf(gguf),
                Choice::Several(_) => return Err(catalog.explain(id)),
            },
        }))
    }

    fn of_adapter(id: ModelId<'_>, catalog: &Catalog<'a>) -> Result<Self, Error> {
        let has = |file: &str| catalog.names.contains(&format!("{}{file}", id.folder));
        if id.tag.is_some() || !has(ADAPTER_CONFIG) {
            return catalog.adapter(id).map(Self::Gguf);
        }
        if has(ADAPTER_PICKLE) && !has(ADAPTER_WEIGHTS) {
            return Err(Error::PickledAdapter { repo: id.to_string() });
        }
        Ok(Self::Peft)
    }
}

pub(crate) fn has_safetensors(names: &Names, folder: &str) -> bool {
    [INDEX, WEIGHTS].iter().any(|file| names.contains(&format!("{folder}{file}")))
}

/// The folders that have safetensors weights, each empty or with a slash at its end.
pub(crate) fn safetensors_folders(names: &Names) -> BTreeSet<&str> {
    let folders = names.iter().filter_map(|it| it.strip_suffix(INDEX).or(it.strip_suffix(WEIGHTS)));
    folders.filter(|folder| folder.is_empty() || folder.ends_with('/')).collect()
}

impl<'a> Selection<'a> {
    pub fn new(query: Query<'_>, id: ModelId<'a>, catalog: &Catalog<'a>) -> Result<Self, Error> {
        let (names, kind_of) = (catalog.names, |id| Kind::new(id, query.text_only, catalog));
        if query.is_adapter {
            let kind = Kind::of_adapter(id, catalog)?;
            return Ok(Self { repo: id.repo, folder: id.folder, names, kind, is_source: false });
        }
        let (kind, is_source) = match (kind_of(id)?, query.source.and_then(ModelId::parse)) {
            (Some(kind), _) => (kind, false),
            (None, Some(source)) if source.tag.is_some() || has_safetensors(names, id.folder) => {
                (kind_of(source)?.ok_or_else(|| catalog.explain(source))?, true)
            }
            (None, source) => {
                let gguf = source.and_then(|source| catalog.unquantised(source));
                (Kind::Gguf(gguf.ok_or_else(|| catalog.explain(id))?), true)
            }
        };
        Ok(Self { repo: id.repo, folder: id.folder, names, kind, is_source })
    }

    /// Has `provide` put the small files in `snapshot`, and then the weights, which it is told.
    pub fn gather(
        &self,
        snapshot: &Snapshot<'_>,
        mut provide: impl FnMut(&[String], bool) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut provide_all = |files: Vec<String>, are_weights| {
            if let Some(file) = files.iter().find(|file| !self.names.contains(*file)) {
                let file = file.escape_debug().to_string();
                return Err(Error::MissingFile { repo: self.repo.into(), file });
            }
            if files.is_empty() { Ok(()) } else { provide(&files, are_weights) }
        };
        provide_all(self.small_files(), false)?;
        provide_all(self.weights(&snapshot.folder())?, true)
    }

    /// All of its files, less the shards if `snapshot` lacks their index.
    pub fn files(&self, snapshot: &Snapshot<'_>) -> Vec<String> {
        self.files_in(&snapshot.folder())
    }

    /// Its GGUF model, if it is one.
    pub fn gguf(&self) -> Option<Gguf<'a>> {
        match self.kind {
            Kind::Gguf(gguf) => Some(gguf),
            _ => None,
        }
    }

    pub fn found(&self, snapshot: &Snapshot<'_>) -> Found {
        let path = match self.kind {
            Kind::Gguf(gguf) => snapshot.file(&gguf.file(1)),
            _ => {
                self.folder.split_terminator('/').fold(snapshot.folder(), |path, it| path.join(it))
            }
        };
        Found { path, is_source: self.is_source }
    }

    /// For a selection made from a snapshot's own files: what only the hub's listing can settle.
    pub fn doubt(&self, id: ModelId<'_>, snapshot: &Snapshot<'_>) -> Option<&'static str> {
        let is_unknown = |file: &str| {
            let file = self.in_folder(file);
            !self.names.contains(&file) && !snapshot.is_known_absent(&file)
        };
        let lacks_modules = self.pooling_files().any(|file| file == POOLING[0])
            && !self.pooling_files().any(|file| file.contains('/'));
        match self.kind {
            Kind::Single | Kind::Sharded
                if lacks_modules || is_unknown(POOLING[0]) && self.may_pool(snapshot) =>
            {
                Some(POOLING_DOUBT)
            }
            Kind::Peft => None,
            _ if self.is_source => Some("a file with that suffix"),
            Kind::Gguf(gguf) => {
                (id.tag.is_none() && !gguf.is_first_default()).then_some("other models")
            }
            _ => USUAL.into_iter().find(|file| is_unknown(file)),
        }
    }

    /// Whether `file` is one that a model can be opened without, if it only has to generate.
    pub fn is_for_pooling(&self, file: &str) -> bool {
        file.strip_prefix(self.folder).is_some_and(is_for_pooling)
    }

    /// transformers never asks for the files of sentence-transformers. Asking the hub about those of every chat model
    /// in its cache would be a waste, so this guesses.
    fn may_pool(&self, snapshot: &Snapshot<'_>) -> bool {
        let config = fs::read_to_string(snapshot.file(&self.in_folder(CONFIG))).unwrap_or_default();
        let (name, config) = (self.repo.to_lowercase(), config.to_lowercase());
        name.contains("embed") || name.contains("rerank") || config.contains("bert")
    }

    /// By their names within the folder.
    fn pooling_files(&self) -> impl Iterator<Item = &str> {
        let is_wanted = !matches!(self.kind, Kind::Text);
        let here = self.names.iter().filter_map(|name| name.strip_prefix(self.folder));
        here.filter(move |name| is_wanted && is_for_pooling(name))
    }

    fn files_in(&self, root: &Path) -> Vec<String> {
        [self.small_files(), self.weights(root).unwrap_or_default()].concat()
    }

    fn in_folder(&self, file: &str) -> String {
        format!("{}{file}", self.folder)
    }

    fn small_files(&self) -> Vec<String> {
        match self.kind {
            Kind::Text => self.text_files_and(&[]),
            Kind::Single => self.text_files_and(&[CONFIG]),
            Kind::Sharded => self.text_files_and(&[CONFIG, INDEX]),
            Kind::Gguf(_) => Vec::new(),
            Kind::Peft => vec![self.in_folder(ADAPTER_CONFIG)],
        }
    }

    fn weights(&self, root: &Path) -> Result<Vec<String>, Error> {
        match self.kind {
            Kind::Text => Ok(Vec::new()),
            Kind::Single => Ok(vec![self.in_folder(WEIGHTS)]),
            Kind::Sharded => {
                let shards = shards(root.join(self.in_folder(INDEX)))?;
                Ok(shards.iter().map(|shard| self.in_folder(shard)).collect())
            }
            Kind::Gguf(gguf) => Ok(gguf.files()),
            Kind::Peft => Ok(vec![self.in_folder(ADAPTER_WEIGHTS)]),
        }
    }

    fn text_files_and(&self, required: &[&str]) -> Vec<String> {
        let here = self.names.iter().filter_map(|name| name.strip_prefix(self.folder));
        let optional = here.filter(|name| {
            (*name == CONFIG && !required.contains(name))
                || USUAL.contains(name)
                || LEGACY.contains(name)
                || (name.starts_with(TEMPLATE_FOLDER) && name.ends_with(".jinja"))
        });
        let files =
            optional.chain(self.pooling_files()).chain([TOKENIZER]).chain(required.iter().copied());
        files.map(|file| self.in_folder(file)).collect()
    }
}

/// The files that make up the model at `path`, a folder or a GGUF file.
pub fn files_of(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return match path.file_name().and_then(|name| Gguf::parse(name.to_str()?)) {
            Some(gguf) => gguf.files().iter().map(|part| path.with_file_name(part)).collect(),
            None => vec![path.into()],
        };
    }
    let names_under = |prefix: String| {
        children(&path.join(&prefix))
            .map(move |child| format!("{prefix}{}", child.file_name().to_string_lossy()))
    };
    let modules = names_under(String::new()).filter(|name| is_module(name)).map(|name| name + "/");
    let folders = [String::new(), TEMPLATE_FOLDER.into()].into_iter().chain(modules);
    let names: Names = folders.flat_map(names_under).collect();
    let files = if has_safetensors(&names, "") {
        let kind = if names.contains(INDEX) { Kind::Sharded } else { Kind::Single };
        Selection { repo: "", folder: "", names: &names, kind, is_source: false }.files_in(path)
    } else {
        let (aids, others): (Vec<_>, _) =
            Gguf::all(&names).into_iter().partition(|gguf| gguf.is_named_as_aid());
        if others.is_empty() { aids } else { others }.into_iter().flat_map(Gguf::files).collect()
    };
    files.iter().map(|file| path.join(file)).collect()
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
