//! From the adapters' sources to their weights on a back end.

use std::path::{Path, PathBuf};

use reprise_backend::{Adapter, Backend, Plan};
use reprise_formats::{AdapterFiles, Checkpoint, Error as FileError, LowRank, Update, is_model};
use reprise_hub::{Admit, Error as HubError, Hub, Query};
use reprise_models::Body;
use xxhash_rust::xxh3::Xxh3;

use super::Cancel;
use super::files::Files;
use super::name::Name;
use super::progress::downloading;
use crate::model::Adapters;
use crate::{Error, Result};

/// What [`Loader::adapter`](super::Loader::adapter) was given: names, and where their adapters are.
#[derive(Default)]
pub struct Sources(pub Vec<(String, PathBuf)>);

/// Each name with its adapter's updates, which fit the model.
pub struct Fitted(Vec<(String, Vec<Update>)>);

impl Sources {
    pub fn check_names(&self) -> Result<()> {
        for (index, (name, _)) in self.0.iter().enumerate() {
            let is_new = self.0[..index].iter().all(|earlier| earlier.0 != *name);
            let is_valid = is_new && !name.trim().is_empty();
            Error::check(
                "an adapter's name",
                format_args!("{name:?}"),
                is_valid,
                "neither empty nor another adapter's",
            )?;
        }
        Ok(())
    }

    /// Refuses any adapter, unless they are `allowed`.
    pub fn check(&self, allowed: bool, expected: &str) -> Result<()> {
        let name = self.0.first().map(|(name, _)| name);
        name.map_or(Ok(()), |name| {
            Error::check("adapter", format_args!("{name:?}"), allowed, expected)
        })
    }

    /// Downloads the adapters if it must, and checks their headers against the model.
    pub fn fit(&self, base: &Checkpoint, files: &mut Files<'_>) -> Result<Fitted> {
        self.check(
            base.pooler.is_none(),
            "left out for a model that embeds or reranks; merge it into the model",
        )?;
        let fit = |(name, source): &(String, PathBuf)| {
            let adapter = AdapterFiles::open(&locate(source, base, files)?);
            Ok((name.clone(), adapter.and_then(|it| it.updates(base)).map_err(Error::model)?))
        };
        self.0.iter().map(fit).collect::<Result<_>>().map(Fitted)
    }

    /// Opens the model at `path`, and speaks up about an adapter that is there.
    pub fn open_base(&self, path: &Path, name: &Name) -> Result<Checkpoint> {
        let checkpoint = Checkpoint::open(path).map_err(|error| match error {
            FileError::NotAModel { .. }
            | FileError::MissingFile { .. }
            | FileError::Companion { .. }
                if AdapterFiles::is_at(path) && !has_weights(path) =>
            {
                Error::model(FileError::OnlyAdapter { path: path.into() })
            }
            other => Error::model(other),
        })?;
        if let Some(beside) = adapter_beside(path, name).filter(|it| !self.includes(it)) {
            let beside = beside.display();
            tracing::warn!(
                "{beside} also holds a LoRA adapter, which is not applied; to use it, add it with `--lora` or the loader's option"
            );
        }
        Ok(checkpoint)
    }

    fn includes(&self, adapter: &Path) -> bool {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        let is_it = |source: PathBuf| {
            source == real(adapter) || source.is_file() && source.parent() == Some(&real(adapter))
        };
        self.0.iter().any(|(_, source)| is_it(real(source)))
    }
}

/// The repository or folder of the model called `name`, which was found at `path`, if an adapter is there too. Beside
/// a model that was named by its file, other GGUF files do not count, since people keep many in one folder.
fn adapter_beside(path: &Path, name: &Name) -> Option<PathBuf> {
    // A model that was quantised lies apart from its source.
    let source = name.without_suffix();
    if Hub::from_env().has_adapter(&source) {
        return Some(source.into());
    }
    let files =
        std::fs::read_dir(&source).into_iter().flatten().flatten().map(|entry| entry.path());
    if files
        .filter(|file| file.extension().is_some_and(|it| it == "gguf"))
        .any(|file| AdapterFiles::is_at(&file))
    {
        return Some(source.into());
    }
    let path = std::path::absolute(path).ok()?;
    let folder = if path.is_dir() { &path } else { path.parent()? };
    [Path::new(&source), folder]
        .into_iter()
        .find(|it| AdapterFiles::is_peft_folder(it))
        .map(PathBuf::from)
}

/// Whether a folder has a model's own safetensors, or their index.
fn has_weights(folder: &Path) -> bool {
    ["model.safetensors", "model.safetensors.index.json"].iter().any(|it| folder.join(it).exists())
}

/// An adapter on the hub is judged by its headers, and is not downloaded if it does not fit `base`.
fn locate(source: &Path, base: &Checkpoint, files: &mut Files<'_>) -> Result<PathBuf> {
    let Some(name) = source.to_str() else { return Ok(source.into()) };
    let mut hub = Hub::from_env();
    hub.cancel = files.cancel.0.clone();
    let name = hub.name_of(name).map_err(Error::hub)?;
    let admit: Admit<'_> = &|offer, _, remote| {
        let updates =
            AdapterFiles::preview(&offer.found.path, remote).and_then(|it| it.updates(base));
        let refusal =
            |error| Error::Model(format!("{} was not downloaded: {error}", offer.name).into());
        Ok(updates.map(drop).map_err(refusal)?)
    };
    let query = Query { is_adapter: true, is_model: &is_model, admit, ..Query::new(&name) };
    let found = hub.resolve(query, &mut downloading(&mut files.progress));
    found.map(|found| found.path).map_err(|error| match error {
        HubError::Path { path, cause } => {
            let remedy = "an adapter is a PEFT folder, a .gguf file or a hub id such as owner/repo";
            Error::Download(format!("cannot open '{}': {cause}; {remedy}", path.display()).into())
        }
        other => Error::hub(other),
    })
}

impl Fitted {
    pub fn stored_bytes(&self) -> usize {
        self.0.iter().flat_map(|(_, updates)| updates).map(Update::stored_bytes).sum()
    }

    /// Loads them beside the weights of `body`. Equal adapters are loaded once.
    pub fn load(self, body: &Body, backend: &mut dyn Backend, cancel: &Cancel) -> Result<Adapters> {
        let mut adapters = Adapters::default();
        for (name, updates) in self.0 {
            let read =
                |update: &Update| cancel.check().and_then(|()| update.read().map_err(Error::model));
            let values = updates.iter().map(read).collect::<Result<Vec<_>>>()?;
            let digest = digest(&updates, &values).map_err(Error::model)?;
            let known = adapters.digests.iter().position(|&known| known == digest);
            let adapter = Adapter(known.unwrap_or(adapters.digests.len()));
            if known.is_none() {
                for (Update { target, .. }, values) in updates.iter().zip(&values) {
                    let matrix = body.projection(target).ok_or_else(|| {
                        let problem = format!(
                            "the adapter {name:?} changes {target}, which is not a projection"
                        );
                        Error::Model(format!("{problem}; merge it into its model").into())
                    })?;
                    if let Some(checks) = backend.driver_checks() {
                        let dtypes = [values.a.dtype(), values.b.dtype()];
                        checks.admit(&Plan::default(), &dtypes).map_err(Error::backend)?;
                    }
                    backend.load_update(matrix, adapter, values).map_err(Error::backend)?;
                    adapters.bytes += (values.a.byte_len() + values.b.byte_len()) as u64;
                }
                adapters.digests.push(digest);
            }
            adapters.names.push((name, adapter));
        }
        Ok(adapters)
    }
}

/// A hash of all that an adapter computes with. Neither its name nor its format counts.
fn digest(updates: &[Update], values: &[LowRank]) -> Result<u128, FileError> {
    let mut digest = Xxh3::new();
    for (update, LowRank { a, b, scale }) in updates.iter().zip(values) {
        digest.update(format!("{} {} {}\n", update.target, a.rows(), scale.to_bits()).as_bytes());
        for tensor in [a, b] {
            digest.update(bytemuck::cast_slice(&tensor.to_f32()?));
        }
    }
    Ok(digest.digest128())
}
