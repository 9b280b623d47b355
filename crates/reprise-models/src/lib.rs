//! Internal to reprise: networks, as operations on any back end.
//!
//! A checkpoint's family names a graph. Its file in `graphs` builds each layer from the shared `blocks`.
//! One graph in `vision` serves all encoders of pictures.

mod blocks;
mod checks;
mod draft_head;
mod encoder;
mod graphs;
mod layer;
mod layout;
mod loader;
mod network;
mod pooler;
mod rope;
mod stack;
mod vision;

use reprise_backend::{KvType, Matrix, Plan, WeightStore};
use reprise_formats::{Checkpoint, Config};

pub use crate::draft_head::DraftHead;
pub use crate::encoder::Encoder;
pub use crate::network::Network;
pub use crate::pooler::Pooler;
pub use crate::vision::{Encoding, VisionEncoder};

/// Why a checkpoint cannot be loaded.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The config asks for layers that the family does not have, or for no attention at all.
    #[error(
        "the model's layer types do not suit its architecture; check its config, or convert it again"
    )]
    Layers,
    /// A tensor is missing or unreadable.
    #[error(transparent)]
    File(#[from] reprise_formats::Error),
    /// The back end cannot take the weights.
    #[error(transparent)]
    Backend(#[from] reprise_backend::Error),
}

/// A model's layers, whose weights are on a back end.
#[allow(clippy::large_enum_variant, reason = "a model has one")]
pub enum Body {
    /// Each token sees the earlier ones.
    Decoder(Network),
    /// Each token sees its whole text.
    Encoder(Encoder),
}

impl Body {
    /// Loads the checkpoint's weights onto `backend`. Only a decoder keeps K and V.
    pub fn load(
        checkpoint: &Checkpoint,
        backend: &mut dyn WeightStore,
        kv: KvType,
    ) -> Result<Self, Error> {
        match checkpoint.config.encoder {
            Some(_) => Encoder::load(checkpoint, backend).map(Self::Encoder),
            None => Network::load(checkpoint, backend, kv).map(Self::Decoder),
        }
    }

    /// Loads a draft head for this decoder, whose sizes are `config`.
    pub fn load_draft_head(
        &mut self,
        head: &reprise_formats::DraftHead,
        config: &Config,
        backend: &mut dyn WeightStore,
    ) -> Result<(), Error> {
        let Self::Decoder(network) = self else { return Err(Error::Layers) };
        network.load_draft_head(head, config, backend)
    }

    /// The matrix of the tensor with this name, if a decoder projects its rows with it.
    pub fn projection(&self, name: &str) -> Option<Matrix> {
        match self {
            Self::Decoder(network) => network.projection(name),
            Self::Encoder(_) => None,
        }
    }

    /// What an executor must hold.
    pub fn plan(&self) -> &Plan {
        match self {
            Self::Decoder(network) => network.plan(),
            Self::Encoder(encoder) => encoder.plan(),
        }
    }
}
