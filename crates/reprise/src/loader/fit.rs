//! Whether a model's weights fit in memory, and what would.

use std::ffi::OsString;
use std::path::Path;

use reprise_formats::{Checkpoint, DType};
use reprise_quantize::Scheme;
use serde_json::Value;

use super::name::Name;
use crate::error::DeviceError;
use crate::memory::{self, Size};
use crate::{Error, Result};

const LIMIT_VARIABLE: &str = "REPRISE_MAX_WEIGHTS";
/// What is left of safetensors files at worst, without image encoders and second embeddings.
const LEAST_USED_SHARE: f64 = 0.75;
/// A scheme or a file is advised only if this much more fits: its finer tensors, and a cache.
const HEADROOM: f64 = 1.25;
/// What loading takes beside the weights: a small tokenizer, buffers for packing, and the ends of huge pages.
const LOADING_BYTES: u64 = 12 << 20;

/// The size of a model's weights, in bytes.
pub struct WeightSize {
    stored: f64,
    /// What quantising leaves as it is.
    fixed: f64,
    /// How many values it shrinks.
    values: f64,
    /// The share of all this that is sure to be loaded.
    used: f64,
    /// Whether it is quantised already, so that no scheme can be advised.
    is_quantised: bool,
}

impl WeightSize {
    pub fn of(checkpoint: &Checkpoint) -> Self {
        let is_quantised = checkpoint.quantised_type().is_some();
        let mut weights = Self { stored: 0.0, fixed: 0.0, values: 0.0, used: 1.0, is_quantised };
        for tensor in checkpoint.tensors() {
            weights.stored += tensor.byte_len() as f64;
            match tensor.dtype().is_quantised() {
                false => weights.values += (tensor.rows() * tensor.cols()) as f64,
                true => weights.fixed += tensor.byte_len() as f64,
            }
        }
        weights
    }

    pub fn with_adapters(self, bytes: usize) -> Self {
        Self { stored: self.stored + bytes as f64, fixed: self.fixed + bytes as f64, ..self }
    }

    /// From the size of the safetensors files that are to be downloaded to `folder`.
    pub fn listed(folder: &Path, bytes: u64) -> Self {
        let stored = bytes as f64;
        let (fixed, values) =
            value_bytes(folder).map_or((stored, 0.0), |size| (0.0, stored / size));
        Self { stored, fixed, values, used: LEAST_USED_SHARE, is_quantised: false }
    }

    /// The least that they take in `scheme`.
    fn size(&self, scheme: Option<Scheme>) -> f64 {
        let dtype = match scheme {
            None => return self.stored,
            Some(Scheme::Q8_0) => DType::Q8_0,
            Some(Scheme::Q6_K) => DType::Q6K,
            Some(Scheme::Q5_K_M) => DType::Q5K,
            Some(Scheme::Q4_K_M | Scheme::Q4_0) => DType::Q4K,
        };
        self.fixed + self.values * dtype.block_bytes() as f64 / dtype.block_len() as f64
    }

    /// Refuses weights that would not fit as they are, or in `scheme`.
    pub fn check(&self, name: &Name, scheme: Option<Scheme>) -> Result<()> {
        let Some((room, whose)) = room()? else { return Ok(()) };
        let (room, needed) = (room as f64, self.size(scheme) * self.used);
        if needed <= room {
            return Ok(());
        }
        let advised = [Scheme::Q8_0, Scheme::Q6_K, Scheme::Q5_K_M, Scheme::Q4_K_M]
            .into_iter()
            .filter(|&scheme| {
                !self.is_quantised && name.split().is_none_or(|(_, asked)| asked != scheme)
            })
            .find(|&scheme| self.size(Some(scheme)) * HEADROOM <= room);
        let remedy = advised.map_or("use a smaller model or quantisation".into(), |scheme| {
            let size = Size(self.size(Some(scheme)));
            format!("use {}:{}, which takes about {size}", name.without_suffix(), scheme.name())
        });
        let (model, needed, room) = (name.to_string(), Size(needed), Size(room));
        Err(DeviceError::WeightsTooLarge { model, needed, limit: whose, room, remedy }.into())
    }
}

/// Whether a file of this size would leave enough room to be of use.
pub fn is_advisable(bytes: u64) -> bool {
    room().ok().flatten().is_none_or(|(room, _)| bytes as f64 * HEADROOM <= room as f64)
}

pub fn stated_limit() -> Option<OsString> {
    std::env::var_os(LIMIT_VARIABLE).filter(|text| !text.is_empty())
}

/// The most bytes that weights may take, if that is known, and what says so.
fn room() -> Result<Option<(u64, &'static str)>> {
    let Some(text) = stated_limit() else {
        let room = memory::measured().map(|bytes| bytes.saturating_sub(LOADING_BYTES));
        return Ok(room.map(|bytes| (bytes, "the memory at hand for them")));
    };
    let text = text.to_string_lossy();
    let bytes = parse_size::Config::new().with_binary().parse_size(&*text).ok();
    Error::check(LIMIT_VARIABLE, text, bytes.is_some(), "a size like 64G")?;
    Ok(bytes.map(|bytes| (bytes, "the limit")))
}

/// The bytes of a value, by a folder's config. `None` if it is quantised.
fn value_bytes(folder: &Path) -> Option<f64> {
    let config = std::fs::read(folder.join("config.json")).unwrap_or_default();
    let config: Value = serde_json::from_slice(&config).unwrap_or_default();
    let is_f32 = ["dtype", "torch_dtype"].iter().any(|key| config[key] == "float32");
    config["quantization_config"].is_null().then_some(if is_f32 { 4.0 } else { 2.0 })
}
