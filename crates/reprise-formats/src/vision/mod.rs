//! A model's vision encoder, from its own folder or from an mmproj file, as one config and one tensor naming.

mod config;
mod families;
mod find;
mod folder;
mod mmproj;
mod ollama;
mod sizing;
mod tensor_map;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

pub use self::config::{Axes, BothWays, Merging, VisionConfig, VisionRope};
use self::families::VisionFamily;
pub use self::find::{mmproj_candidates, own_mmproj};
pub(crate) use self::mmproj::ROW_BREAK;
pub use self::sizing::{Sizing, Tiling};
use crate::file::{ON_DISK, Remote};
use crate::open::location::Location;
use crate::open::ollama::OllamaModel;
use crate::tensor_map::layout::Layouts;
use crate::{Checkpoint, Error, Tensor, Vocabulary};

/// A vision encoder's settings and tensors. Its weights stay on disk until they are asked for.
///
/// Each name below is followed by `.weight`, and by `.bias` where the encoder has one. A norm with a bias is a layer norm,
/// and any other an RMS norm. A tensor exists only if the encoder computes with it.
///
/// | where | names, in the order of their use |
/// | --- | --- |
/// | at the top | `pixel_norm`, `patch` and `second_frame`, `patch_norm`, `places` or `rows` and `columns`, `embed_norm` |
/// | under `layers.N.` | `attn_norm`, `attn.{q,k,v,q_norm,k_norm,v_norm,out}`, `attn_post_norm`, `mlp_norm`, `mlp.{gate,up,down}`, `mlp_post_norm` |
/// | beside a matrix that is clipped | `.{input,output}_{min,max}` |
/// | under `projector.`, and `deepstack.N.` | `patch_norm`, `shift` and `scale`, `norm`, `merger`, `up`, `out` |
pub struct Vision {
    /// Its sizes.
    pub config: VisionConfig,
    /// The folder or the mmproj file that it is in.
    pub path: PathBuf,
    pub(crate) family: &'static VisionFamily,
    pub(crate) origin: Origin,
    /// How an mmproj file stores the tensors, unless they come from one.
    pub(crate) layouts: Layouts,
    tensors: BTreeMap<String, Tensor>,
}

/// What an encoder was read from.
pub(crate) enum Origin {
    /// With all of config.json, and the image processor's settings.
    Folder {
        config: Map<String, Value>,
        processor: Map<String, Value>,
    },
    Mmproj,
    /// A model's own file, as Ollama's converter wrote it.
    Ollama,
}

/// A part of what stands for a picture in a prompt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// Text, which may spell special tokens.
    Markup(String),
    /// Some of a tile's tokens.
    Tokens {
        /// Its number among those that [`Tiling::cut`] gives.
        tile: usize,
        /// Counted row after row.
        tokens: Range<usize>,
    },
}

impl Vision {
    /// The encoder of the model at `path`, which has been opened as `model`. It is the `mmproj` file if one is given.
    /// Otherwise it is a folder's own, the projector in Ollama's manifest, or the one in or beside a GGUF file. Only
    /// headers are read.
    pub fn open(
        path: &Path,
        model: &Checkpoint,
        mmproj: Option<&Path>,
    ) -> Result<Option<Self>, Error> {
        if let Some(file) = mmproj {
            return Self::preview(path, model, file, ON_DISK).map(Some);
        }
        let (location, projector) = locate(path)?;
        let files = match (&location, projector) {
            _ if model.pooler.is_some() => return Ok(None),
            (Location::Folder(folder), _) => return folder::open(folder, model),
            (_, Some(projector)) => vec![projector?],
            (Location::Gguf(file), None) => {
                let mut files = find::beside(file);
                if model.holds_vision_encoder {
                    // Only the file that was written for this model is surer to be its own.
                    files.insert(usize::from(own_mmproj(file).exists()), file.clone());
                }
                files
            }
        };
        let mut first_failure = None;
        for file in files {
            match mmproj::open(&file, ON_DISK, model, &location) {
                Ok(vision) => return Ok(Some(vision)),
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        first_failure.map_or(Ok(None), Err)
    }

    /// As [`open`](Self::open), for an `mmproj` file that may yet have to be downloaded.
    pub fn preview(
        path: &Path,
        model: &Checkpoint,
        mmproj: &Path,
        remote: Remote<'_>,
    ) -> Result<Self, Error> {
        mmproj::open(mmproj, remote, model, &locate(path)?.0)
    }

    /// The files beside those of the model at `path` that decide its encoder, some of which may be missing. A model
    /// that reads only text has none. No header is read.
    pub fn files_beside(path: &Path) -> Vec<PathBuf> {
        match locate(path) {
            Ok((Location::Folder(folder), _)) => folder::processor_files(&folder),
            Ok((_, Some(projector))) => Vec::from_iter(projector),
            Ok((Location::Gguf(file), None)) => find::beside(&file),
            Err(_) => Vec::new(),
        }
    }

    /// Whether the model at `path` has a place for an encoder: by its config, or else by its family and its tokens.
    pub fn may_exist(path: &Path) -> bool {
        if path.is_dir() {
            return !Self::files_beside(path).is_empty();
        }
        Checkpoint::open(path).is_ok_and(|model| {
            let mut tokens = families::tokens_for_pictures(model.family.name);
            match &model.text.vocabulary {
                Vocabulary::Gguf(lists) => {
                    tokens.any(|it| lists.tokens.iter().any(|own| own == it))
                }
                Vocabulary::Json { tokenizer, .. } => tokens.any(|it| tokenizer.contains(it)),
            }
        })
    }

    /// What a chat template writes for a picture.
    pub fn marker(&self) -> &'static str {
        self.family.marker
    }

    /// The token that transformers puts in each of a picture's positions.
    pub fn placeholder(&self) -> &'static str {
        self.family.placeholder
    }

    /// What takes the marker's place.
    pub fn layout(&self, tiling: &Tiling) -> Vec<Part> {
        (self.family.layout)(tiling, self.config.token_grid(tiling.tile_size()))
    }

    /// Fails if its files have been written to since their headers were read, which may be long ago.
    pub fn check_unchanged(&self) -> Result<(), Error> {
        self.tensors.values().try_for_each(Tensor::check_unchanged)
    }

    /// The size of its weights.
    pub fn bytes(&self) -> u64 {
        self.tensors.values().map(|tensor| tensor.byte_len() as u64).sum()
    }

    /// The tensor of this name, whatever its shape.
    pub fn find_tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }

    /// The tensor of this name, which must exist and have this shape.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<&Tensor, Error> {
        self.find_tensor(name)
            .ok_or_else(|| Error::MissingTensor { name: name.into() })?
            .expect_shape(shape)
    }
}

/// Where the language model is, and the projector if `path` is a manifest in Ollama's store that lists one.
fn locate(path: &Path) -> Result<(Location, Option<Result<PathBuf, Error>>), Error> {
    let location = Location::of(path, ON_DISK)?;
    Ok(match &location {
        Location::Gguf(file) => match OllamaModel::at(file)? {
            Some(model) => (Location::Gguf(model.weights), model.projector),
            None => (location, None),
        },
        Location::Folder(_) => (location, None),
    })
}
