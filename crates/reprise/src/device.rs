//! What a model runs on.

use std::fmt;
use std::str::FromStr;

use crate::loader::adapters;
use crate::{Error, Result};

const VARIABLE: &str = "REPRISE_DEVICE";

/// What a model runs on. It is written `cpu`, `gpu` or `gpu:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The CPU.
    #[default]
    Cpu,
    /// A GPU, by its number in [`Device::gpus`].
    Gpu(usize),
}

impl Device {
    /// The GPUs at hand and their names, likely fastest first. There are none without a driver, or
    /// without the Cargo feature `gpu`.
    pub fn gpus() -> Vec<(Self, String)> {
        (0..).map(Self::Gpu).zip(adapters()).collect()
    }

    /// The one that `REPRISE_DEVICE` names, or the CPU.
    #[doc(hidden)]
    pub fn from_environment() -> Result<Self> {
        let name = std::env::var_os(VARIABLE).filter(|name| !name.is_empty());
        name.map_or(Ok(Self::Cpu), |name| Self::parse(VARIABLE, &name.to_string_lossy()))
    }

    fn parse(setting: &'static str, name: &str) -> Result<Self> {
        let device = match name.trim().to_ascii_lowercase().as_str() {
            "cpu" => Some(Self::Cpu),
            "gpu" => Some(Self::Gpu(0)),
            other => other.strip_prefix("gpu:").and_then(|index| index.parse().ok()).map(Self::Gpu),
        };
        Error::check(setting, format_args!("{name:?}"), device.is_some(), "cpu, gpu or gpu:N")?;
        Ok(device.unwrap_or_default())
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::parse("device", name)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Gpu(index) => write!(f, "gpu:{index}"),
        }
    }
}
