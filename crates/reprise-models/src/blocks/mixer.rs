//! Whichever block lets a layer's tokens see the earlier ones.

use reprise_backend::{Batch, Executor};
use reprise_formats as formats;

use super::Attention;
use super::convolution::ShortConvolution;
use super::delta::DeltaNet;
use super::latent::LatentAttention;
use super::mamba::Mamba;
use crate::Error;
use crate::layer::{Output, Step};
use crate::loader::Loader;

pub enum Mixer {
    Attention(Attention),
    Latent(LatentAttention),
    Delta(DeltaNet),
    Mamba(Mamba),
    Convolution(ShortConvolution),
}

impl Mixer {
    /// `None` if the layer has none.
    pub fn load(loader: &mut Loader<'_>) -> Result<Option<Self>, Error> {
        Ok(Some(match &loader.layer().mixer {
            formats::Mixer::Attention(it) if it.latent.is_some() => {
                Self::Latent(LatentAttention::load(loader)?)
            }
            formats::Mixer::Attention(_) => Self::Attention(Attention::load(loader)?),
            formats::Mixer::Delta(_) => Self::Delta(DeltaNet::load(loader)?),
            formats::Mixer::Mamba(_) => Self::Mamba(Mamba::load(loader)?),
            formats::Mixer::Convolution { .. } => {
                Self::Convolution(ShortConvolution::load(loader)?)
            }
            formats::Mixer::None => return Ok(None),
        }))
    }

    /// Reads `normed`.
    pub fn apply(&self, step: &mut Step<'_>) -> Output {
        match self {
            Self::Attention(it) => it.apply(step),
            Self::Latent(it) => it.apply(step),
            Self::Delta(it) => it.apply(step),
            Self::Mamba(it) => it.apply(step),
            Self::Convolution(it) => it.apply(step),
        }
    }

    /// See [`crate::Network::replay`].
    pub fn replay(&self, ops: &mut dyn Executor, batch: &Batch) {
        match self {
            Self::Attention(_) | Self::Latent(_) => {}
            Self::Delta(it) => it.replay(ops, batch),
            Self::Mamba(it) => it.replay(ops, batch),
            Self::Convolution(it) => it.replay(ops, batch),
        }
    }
}
