//! LoRA adapters, from PEFT's folders and llama.cpp's GGUF files. Either kind fits either kind of checkpoint.

mod gguf;
mod peft;
mod peft_config;
mod update;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use self::peft_config::PeftConfig;
pub use self::update::{LowRank, Update};
use crate::file::{ON_DISK, Remote};
use crate::hf::tensors::ROOTS;
use crate::tensor_map::Source;
use crate::{Checkpoint, Error, Family, Tensor};

/// Published adapters go up to a few hundred.
const MAX_RANK: usize = 1024;

/// An adapter whose headers have been read.
pub struct AdapterFiles {
    path: PathBuf,
    format: Format,
    /// By the stored name of the module that they add to.
    pairs: BTreeMap<String, Pair>,
}

enum Format {
    Peft(Box<PeftConfig>),
    Gguf { family: &'static Family, alpha: f32 },
}

/// A is `[rank, inputs]`, and B is `[outputs, rank]`.
struct Pair {
    a: Tensor,
    b: Tensor,
}

impl AdapterFiles {
    /// Opens a PEFT folder or one of its two files, a GGUF adapter, or a folder that holds one.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::preview(path, ON_DISK)
    }

    /// The same for one whose weights are yet to be downloaded.
    pub fn preview(path: &Path, remote: Remote<'_>) -> Result<Self, Error> {
        match peft::folder(path) {
            Some(folder) => peft::open(folder, remote),
            None => gguf::open(path, remote),
        }
    }

    /// Whether `path` is or holds an adapter, be it supported or not.
    pub fn is_at(path: &Path) -> bool {
        peft::folder(path).is_some() || gguf::find(path, ON_DISK).is_ok()
    }

    /// Whether `folder` has PEFT's config.
    pub fn is_peft_folder(folder: &Path) -> bool {
        folder.join(peft::CONFIG).exists()
    }

    /// Pairs the tensors by their `endings`, which are those of A and B. No other tensor may be there.
    fn new(
        path: &Path,
        format: Format,
        mut tensors: BTreeMap<String, Tensor>,
        endings: [&str; 2],
    ) -> Result<Self, Error> {
        let mut pairs = BTreeMap::new();
        while let Some(name) = tensors.keys().next().cloned() {
            let module = endings.iter().find_map(|ending| name.strip_suffix(ending));
            let Some(module) = module.filter(|it| unsupported_part(it).is_none()) else {
                return Err(refuse_tensor(path, &name));
            };
            let [a, b] = endings.map(|ending| {
                let missing =
                    || Error::malformed(path, format!("it has {name} without {module}{ending}"));
                tensors.remove(&format!("{module}{ending}")).ok_or_else(missing)
            });
            let (a, b) = (a?, b?);
            if a.shape().len() != 2 || b.shape().len() != 2 || a.rows() != b.cols() {
                return Err(Error::malformed(path, format!("{a:?} and {b:?} are not of one rank")));
            }
            if a.rows() > MAX_RANK {
                return Err(unsupported(path, format!("a rank above {MAX_RANK} ({a:?})")));
            }
            pairs.insert(module.into(), Pair { a, b });
        }
        if pairs.is_empty() {
            return Err(Error::malformed(path, "it has no tensors"));
        }
        Ok(Self { path: path.into(), format, pairs })
    }

    /// What it adds to the matrices of `base`, in the order of their names. All of its tensors must find their place.
    pub fn updates(&self, base: &Checkpoint) -> Result<Vec<Update>, Error> {
        let layers = base.family.names.layers;
        let root = match self.format {
            Format::Peft(_) => {
                let has_layers = |root: &&str| {
                    self.pairs.keys().any(|it| it.starts_with(&format!("{root}{layers}.")))
                };
                Some(ROOTS.into_iter().find(has_layers).unwrap_or(ROOTS[0]))
            }
            Format::Gguf { family, .. } if family.exported_as == base.family.exported_as => None,
            Format::Gguf { family, .. } => {
                return Err(self.mismatch(format!(
                    "it is for {}, and the model is {}",
                    family.name, base.family.name
                )));
            }
        };
        // B has the rows of its weight, so the family cuts and orders it in the same way.
        let as_weight = |(module, pair): (&String, &Pair)| {
            (format!("{module}.weight"), pair.b.clone().renamed(module.clone()))
        };
        let mut stored = self.pairs.iter().map(as_weight).collect();
        let source = Source::Adapter { stored: &mut stored, root, layers };
        let named = base.family.tensors(source, &base.config).map_err(|error| match error {
            Error::WrongShape { name, expected, actual } => self.mismatch(format!(
                "its {name} has {} outputs, and the model's has {}",
                actual[0], expected[0]
            )),
            Error::InvalidTensor { name, problem } => {
                self.mismatch(format!("in its {name}, {problem}"))
            }
            other => other,
        })?;
        if let Some(b) = stored.values().next() {
            return Err(self.lacks(b.name()));
        }
        named.into_iter().map(|(target, b)| self.update(base, target, b)).collect()
    }

    /// `b` has the name of its module, and may be only a part of that module's B.
    fn update(&self, base: &Checkpoint, target: String, b: Tensor) -> Result<Update, Error> {
        let (module, a) = (b.name(), self.pairs[b.name()].a.clone());
        let shape = base.find_tensor(&target).ok_or_else(|| self.lacks(module))?.shape();
        if shape != [b.rows(), a.cols()] {
            let own = [b.rows(), a.cols()];
            return Err(self.mismatch(format!(
                "its {module} is for a matrix of {own:?}, and the model has {shape:?}"
            )));
        }
        let scale = match &self.format {
            Format::Peft(config) => config.scale(module, a.rows())?,
            // As in llama.cpp, a file without an alpha is not scaled.
            Format::Gguf { alpha: 0.0, .. } => 1.0,
            Format::Gguf { alpha, .. } => (f64::from(*alpha) / a.rows() as f64) as f32,
        };
        let is_gguf = matches!(self.format, Format::Gguf { .. });
        Ok(Update::new(&self.path, target, LowRank { a, b, scale }, base, is_gguf))
    }

    fn lacks(&self, module: &str) -> Error {
        self.mismatch(format!("the model has no {module}"))
    }

    fn mismatch(&self, problem: String) -> Error {
        Error::AdapterMismatch { path: self.path.clone(), problem }
    }
}

/// What a tensor belongs to, if that is a part of a model that takes no update.
fn unsupported_part(name: &str) -> Option<&'static str> {
    name.split('.').find_map(|word| match word {
        "embed_tokens" | "embed_tokens_per_layer" | "token_embd" | "per_layer_token_embd" => {
            Some("a changed embedding")
        }
        "lm_head" | "output" => Some("a changed output head"),
        _ if word == "experts" || word.ends_with("_exps") => Some("changed experts"),
        "vision_tower" | "visual" | "audio_tower" | "multi_modal_projector" => {
            Some("a changed encoder of images or sound")
        }
        _ => None,
    })
}

fn refuse_tensor(path: &Path, name: &str) -> Error {
    let what = unsupported_part(name).unwrap_or("a tensor beside LoRA's A and B");
    unsupported(path, format!("{what} ({name})"))
}

fn unsupported(path: &Path, feature: String) -> Error {
    Error::UnsupportedAdapter { path: path.into(), feature }
}
