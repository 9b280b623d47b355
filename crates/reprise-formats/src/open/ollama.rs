//! A model in Ollama's store: a manifest that lists a GGUF file and the parts of its Modelfile, each a blob.

use std::path::{self, Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::gguf;
use crate::file::{self, ModelFile, ON_DISK};
use crate::settings::Settings;
use crate::{Checkpoint, Error, SamplingDefaults, TextAssets};

const LAYER_TYPE: &str = "application/vnd.ollama.image.";
const PULL_AGAIN: &str = "get the model again with `ollama pull` or `ollama create`";
/// It stands in for a template that only Ollama can run. Without one, the model would pass for a base model.
const NO_JINJA: &str = "{{ raise_exception('this model has its chat format only in a form that Ollama runs, and \
    none in Jinja; give it a template with --chat-template, or use its GGUF file from the hub') }}";
/// Ollama's files of Gemma 3 have no template. The format has no tools, and its system text opens the first turn.
const GEMMA: &str = "{{ bos_token }}
{%- set has_system = messages and messages[0].role == 'system' %}
{%- for message in (messages[1:] if has_system else messages) %}
{%- if message.role != loop.cycle('user', 'assistant') %}
{{- raise_exception('the user and the assistant must take turns') }}
{%- endif %}
{{- '<start_of_turn>' ~ loop.cycle('user', 'model') ~ '\\n' }}
{%- if has_system and loop.first %}{{ messages[0].content ~ '\\n\\n' }}{% endif %}
{{- message.content | trim ~ '<end_of_turn>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<start_of_turn>model\\n' }}{% endif %}";

#[derive(Deserialize)]
struct Manifest {
    config: Option<Layer>,
    layers: Option<Vec<Layer>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
    size: u64,
}

/// What a manifest's blobs hold.
pub(crate) struct OllamaModel {
    pub weights: PathBuf,
    /// Its mmproj file. A fault in that costs only the pictures.
    pub projector: Option<Result<PathBuf, Error>>,
    parameters: Settings,
    system: Option<String>,
    messages: Vec<Map<String, Value>>,
    /// In Go's template language.
    template: Option<String>,
    /// Whether Ollama formats its chats with code of its own.
    has_renderer: bool,
    licenses: Vec<String>,
    /// The layers that have no effect here.
    unused: Vec<String>,
}

impl OllamaModel {
    /// `None` unless `path` is a manifest, which is known by its place.
    pub fn at(path: &Path) -> Result<Option<Self>, Error> {
        let Some(store) = store_of(path) else { return Ok(None) };
        let manifest: Manifest = serde_json::from_str(&file::read_text(path)?)
            .map_err(|cause| Error::malformed(path, cause))?;
        Self::read(manifest, &Blobs { folder: store.join("blobs"), manifest: path }).map(Some)
    }

    fn read(Manifest { config, layers }: Manifest, blobs: &Blobs<'_>) -> Result<Self, Error> {
        let path = blobs.manifest;
        let config = match config.filter(|config| !config.digest.is_empty()) {
            Some(config) => Settings::read(&blobs.path(&config)?)?,
            None => Settings::new(path, Map::new()),
        };
        let is_set =
            |key| Ok::<_, Error>(config.get::<&str>(key)?.is_some_and(|it| !it.is_empty()));
        if is_set("remote_host")? {
            return Err(Error::unsupported(
                path,
                "a cloud model, whose weights are on another host",
            ));
        }
        let mut model = Self {
            weights: PathBuf::new(),
            projector: None,
            parameters: Settings::new(path, Map::new()),
            system: None,
            messages: Vec::new(),
            template: None,
            has_renderer: is_set("renderer")?,
            licenses: Vec::new(),
            unused: Vec::new(),
        };
        let (mut weights, mut adapters) = (Vec::new(), Vec::new());
        for layer in &layers.unwrap_or_default() {
            match layer.media_type.strip_prefix(LAYER_TYPE).unwrap_or_default() {
                "model" => weights.push(blobs.path(layer)?),
                "adapter" => adapters.push(blobs.path(layer)?),
                "params" => model.parameters = Settings::read(&blobs.path(layer)?)?,
                "system" => model.system = Some(blobs.text(layer)?).filter(|it| !it.is_empty()),
                "messages" => model.messages = messages(&blobs.text(layer)?, path)?,
                "template" | "prompt" => model.template = Some(blobs.text(layer)?),
                "license" => model.licenses.push(blobs.text(layer)?),
                "projector" if model.projector.is_none() => {
                    model.projector = Some(blobs.path(layer))
                }
                "projector" => model.unused.push("a second projector".into()),
                "draft" => model.unused.push("the draft model".into()),
                // Ollama no longer reads this either.
                "embed" => model.unused.push("the EMBED layer".into()),
                "tensor" | "json" => {
                    return Err(Error::unsupported(
                        path,
                        "safetensors layers for Ollama's MLX engine",
                    ));
                }
                _ => {
                    let feature = format!("a layer of the type `{:.80}`", layer.media_type);
                    return Err(Error::unsupported(path, feature));
                }
            }
        }
        model.weights = match (&weights[..], adapters.first()) {
            ([], _) => return Err(Error::malformed(path, "it lists no weights")),
            ([weights], None) => weights.clone(),
            ([weights], Some(adapter)) => {
                let (weights, adapter) = (weights.display(), adapter.display());
                let remedy = format!("run the model {weights} with --lora NAME={adapter}");
                return Err(Error::unsupported(path, format!("an ADAPTER layer ({remedy})")));
            }
            _ => return Err(Error::unsupported(path, "several layers of weights")),
        };
        Ok(model)
    }

    pub fn open(&self) -> Result<Checkpoint, Error> {
        let mut checkpoint = gguf::open(&self.weights, ON_DISK)?;
        checkpoint.sampling = checkpoint.sampling.under_ollamas(&self.parameters)?;
        self.add_to(&mut checkpoint.text)?;
        Ok(checkpoint)
    }

    pub fn open_text(&self) -> Result<TextAssets, Error> {
        let mut text = gguf::open_text(&self.weights)?;
        SamplingDefaults::default().under_ollamas(&self.parameters)?;
        self.add_to(&mut text)?;
        Ok(text)
    }

    /// The sampling parameters must have been read, or they count as unused.
    fn add_to(&self, text: &mut TextAssets) -> Result<(), Error> {
        if text.chat_template.is_none() && self.has_chat_format() {
            let is_gemmas = self.template.as_ref().is_some_and(|it| it.contains("<start_of_turn>"));
            text.chat_template =
                Some(if is_gemmas && !self.has_renderer { GEMMA } else { NO_JINJA }.into());
        }
        let parameters = &self.parameters;
        // Zero and less stand for no limit.
        let limit = |key| Ok::<_, Error>(parameters.get::<i64>(key)?.filter(|&limit| limit > 0));
        let (max_tokens, context) = (limit("num_predict")?, limit("num_ctx")?);
        let stop = parameters.list::<&str>("stop")?.unwrap_or_default();
        let unread = parameters.values.keys().filter(|key| parameters.is_unread(key));
        let unread = unread.map(|key| format!("the parameter {key:.64}"));
        let modelfile = json!({
            "weights": self.weights.to_string_lossy(),
            "system": self.system,
            "messages": self.messages,
            "stop": stop,
            "max_tokens": max_tokens,
            "context": context,
            "parameters": parameters.values,
            "template": self.template,
            "licenses": self.licenses,
            "unused": Vec::from_iter(self.unused.iter().cloned().chain(unread)),
        });
        text.modelfile = Some(modelfile);
        Ok(())
    }

    /// A base model's template passes the prompt on as it is, except perhaps for infill.
    fn has_chat_format(&self) -> bool {
        let template: String = self.template.iter().flat_map(|it| it.split_whitespace()).collect();
        let names_turns = [".Messages", ".System"].iter().any(|field| template.contains(field));
        let is_bare = ["", "{{.Prompt}}"].contains(&&*template.replace('-', ""));
        self.has_renderer || names_turns || !(is_bare || template.contains(".Suffix"))
    }
}

impl Checkpoint {
    /// The GGUF file that `path` lists, if that is a manifest in Ollama's store.
    pub fn weights_of_manifest(path: &Path) -> Result<Option<PathBuf>, Error> {
        Ok(OllamaModel::at(path)?.map(|model| model.weights))
    }
}

/// The store in which `path` is `manifests/HOST/NAMESPACE/MODEL/TAG`, unless it is a GGUF file.
fn store_of(path: &Path) -> Option<PathBuf> {
    let path = path::absolute(path).ok()?;
    let manifests = path.ancestors().nth(4).filter(|folder| folder.ends_with("manifests"))?;
    let mut start = [0; 4];
    let _ = ModelFile::open(&path, ON_DISK).ok()?.read_at(0, &mut start);
    manifests.parent().filter(|_| start != *b"GGUF").map(Path::to_owned)
}

/// The turns of a Modelfile or of a saved chat, with their fields named as chat templates know them.
fn messages(json: &str, manifest: &Path) -> Result<Vec<Map<String, Value>>, Error> {
    let invalid = |cause: &dyn ToString| {
        Error::malformed(manifest, format!("in its MESSAGE layer, {}", cause.to_string()))
    };
    let messages: Option<Vec<Map<_, _>>> = serde_json::from_str(json).map_err(|it| invalid(&it))?;
    let mut messages = messages.unwrap_or_default();
    for message in &mut messages {
        let role = message.get("role").and_then(Value::as_str);
        let role = role.ok_or_else(|| invalid(&"a message has no role"))?.to_lowercase();
        message.insert("role".into(), role.into());
        if message.remove("images").is_some_and(|images| !images[0].is_null()) {
            return Err(Error::unsupported(manifest, "a MESSAGE with pictures"));
        }
        for (theirs, usual) in [("thinking", "reasoning_content"), ("tool_name", "name")] {
            let value = message.remove(theirs);
            message.extend(value.map(|value| (usual.into(), value)));
        }
    }
    Ok(messages)
}

struct Blobs<'a> {
    folder: PathBuf,
    manifest: &'a Path,
}

impl Blobs<'_> {
    /// The layer's file, which must be whole. Only a digest of the exact shape becomes a file's name.
    fn path(&self, Layer { digest, size, .. }: &Layer) -> Result<PathBuf, Error> {
        let hash = digest.strip_prefix("sha256").and_then(|rest| rest.strip_prefix([':', '-']));
        let hash = hash.filter(|it| it.len() == 64 && it.bytes().all(|c| c.is_ascii_hexdigit()));
        let hash = hash.ok_or_else(|| {
            let shown: String = digest.chars().take(80).collect();
            Error::malformed(self.manifest, format!("{shown:?} is not a SHA-256 digest"))
        })?;
        let path = self.folder.join(format!("sha256-{hash}"));
        ModelFile::open_required(&path, ON_DISK, PULL_AGAIN)?.check_range(0, *size)?;
        Ok(path)
    }

    /// Lossy, as Go's strings are: a stray byte in a licence is no reason to refuse a model.
    fn text(&self, layer: &Layer) -> Result<String, Error> {
        let file = ModelFile::open(&self.path(layer)?, ON_DISK)?;
        Ok(String::from_utf8_lossy(&file.read_metadata(0, file.len)?).into_owned())
    }
}
