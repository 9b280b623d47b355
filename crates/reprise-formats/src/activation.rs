//! The activations that a model's files choose by name.

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::settings::Settings;

/// A function of each value alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    /// `x`.
    Identity,
    /// `x` times the normal distribution function at `x`.
    Gelu,
    /// GELU's approximation by `tanh`.
    GeluTanh,
    /// `max(x, 0)`.
    Relu,
    /// `x * sigmoid(x)`.
    Silu,
    /// `tanh(x)`.
    Tanh,
}

impl Activation {
    /// The one that `key` names, in transformers' words or as a class of PyTorch.
    pub(crate) fn read(settings: &Settings, key: &str, default: Self) -> Result<Self, Error> {
        let Some(name) = settings.get::<&str>(key)? else { return Ok(default) };
        let class = name.strip_prefix("torch.").and_then(|path| path.rsplit('.').next());
        Ok(match &*class.unwrap_or(name).to_lowercase() {
            "identity" | "linear" => Self::Identity,
            "gelu" => Self::Gelu,
            "gelu_new" | "gelu_pytorch_tanh" => Self::GeluTanh,
            "relu" => Self::Relu,
            "silu" | "swish" => Self::Silu,
            "tanh" => Self::Tanh,
            _ => return Err(settings.unsupported(key)),
        })
    }

    /// The same inside a layer, where the kernels have only some of them.
    pub(crate) fn of_mlp(settings: &Settings, key: &str, default: Self) -> Result<Self, Error> {
        match Self::read(settings, key, default)? {
            known @ (Self::Gelu | Self::GeluTanh | Self::Silu) => Ok(known),
            _ => Err(settings.unsupported(key)),
        }
    }
}
