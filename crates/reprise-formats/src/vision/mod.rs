//! A model's vision encoder, from its own folder or from an mmproj file, as one config and one tensor naming.

mod config;
mod families;
mod find;
mod folder;
mod mmproj;
mod sizing;
mod tensor_map;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

pub use self::config::{Axes, BothWays, Merging, VisionConfig, VisionRope};
use self::families::VisionFamily;
pub use self::sizing::{Sizing, Tiling};
use crate::file::ON_DISK;
use crate::open::location::Location;
use crate::{Checkpoint, Error, Tensor};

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
    family: &'static VisionFamily,
    tensors: BTreeMap<String, Tensor>,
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
    /// The encoder of the model at `path`, which has been opened as `model`. It is the `mmproj` file if one is given, and
    /// otherwise a folder's own, or the mmproj file beside a GGUF file. Only headers are read.
    pub fn open(
        path: &Path,
        model: &Checkpoint,
        mmproj: Option<&Path>,
    ) -> Result<Option<Self>, Error> {
        let location = Location::of(path, ON_DISK)?;
        match (mmproj, &location) {
            (Some(file), _) => mmproj::open(file, model, &location).map(Some),
            _ if model.pooler.is_some() => Ok(None),
            (None, Location::Folder(folder)) => folder::open(folder, model),
            (None, Location::Gguf(file)) => {
                find::beside(file, |it| mmproj::open(it, model, &location))
            }
        }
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
