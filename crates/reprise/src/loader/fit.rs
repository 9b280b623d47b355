//! Whether a model's weights fit in memory, and what would.

use std::ffi::OsString;
use std::path::Path;

use reprise_backend::Backend;
use reprise_formats::{Checkpoint, DType, Tensor};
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

/// Experts stay on disk if the weights would take more than this share of the memory, and so leave no room for a context.
const FULLEST_SHARE: f64 = 0.95;
/// The share that the weights then get, with the cache of experts. The rest is for K and V, and for reading ahead.
const STREAMING_SHARE: f64 = 0.8;

/// About what a step takes, and what each token of the vocabulary adds in the tokenizer, the logits and the samplers.
const STEP_BYTES: u64 = 64 << 20;
const TOKEN_BYTES: u64 = 600;

/// How much of a model's weights is in memory.
#[derive(Clone, Copy, Default)]
pub struct Residency {
    /// With the cache of experts, if there is one.
    pub bytes: u64,
    /// The size of that cache, if the experts stay on disk.
    pub expert_cache: Option<u64>,
    /// The bytes that further weights may take.
    pub spare: u64,
    /// About the memory that is left for K and V, after the weights, the tokenizer and a step.
    pub for_contexts: u64,
}

impl Residency {
    /// `beside` the weights, so many bytes are loaded. A `budget` stands for the memory at hand.
    pub fn plan(
        checkpoint: &Checkpoint,
        beside: usize,
        can_stream: bool,
        budget: Option<u64>,
    ) -> Result<Self> {
        let stated = stated_bytes()?;
        let memory = if stated.is_some() { budget } else { budget.or_else(memory_for_weights) };
        let allowed = |share: f64| {
            let of_memory = memory.map(|bytes| (bytes as f64 * share) as u64);
            stated
                .into_iter()
                .chain(of_memory)
                .min()
                .unwrap_or(u64::MAX)
                .saturating_sub(beside as u64)
        };
        let whole = WeightSize::of(checkpoint, false).stored as u64;
        let streaming = Self::streaming(checkpoint, 0);
        let working = STEP_BYTES + TOKEN_BYTES * checkpoint.config.vocab_size as u64;
        if whole <= allowed(FULLEST_SHARE) || whole == streaming.bytes || !can_stream {
            return Ok(Self {
                bytes: whole,
                expert_cache: None,
                spare: allowed(FULLEST_SHARE).saturating_sub(whole),
                for_contexts: memory
                    .unwrap_or(u64::MAX)
                    .saturating_sub(whole + beside as u64 + working),
            });
        }
        let others = streaming.bytes - streaming.expert_cache.unwrap_or(0);
        Ok(Self::streaming(checkpoint, allowed(STREAMING_SHARE).saturating_sub(others)))
    }

    /// With a `cache` of experts, which holds one at least.
    pub fn streaming(checkpoint: &Checkpoint, cache: u64) -> Self {
        let one_expert = first_expert(checkpoint).map(Tensor::byte_len).sum::<usize>() as u64;
        let (others, cache) =
            (WeightSize::of(checkpoint, true).stored as u64 - one_expert, cache.max(one_expert));
        Self { bytes: others + cache, expert_cache: Some(cache), ..Self::default() }
    }
}

/// Whether the host's memory says nothing of what fits. Only a device with memory of its own is sure to refuse what it cannot hold.
pub fn is_unlimited(backend: &dyn Backend) -> bool {
    backend.has_own_memory() && stated_limit().is_none()
}

/// The matrices of one routed expert.
fn first_expert(checkpoint: &Checkpoint) -> impl Iterator<Item = &Tensor> {
    checkpoint.tensors().filter(|tensor| tensor.is_expert()).take(3)
}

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
    /// Those that must be in memory. Of experts that are `streamed`, that is one.
    pub fn of(checkpoint: &Checkpoint, streamed: bool) -> Self {
        let is_quantised = checkpoint.quantised_type().is_some();
        let mut weights = Self { stored: 0.0, fixed: 0.0, values: 0.0, used: 1.0, is_quantised };
        let is_loaded =
            |tensor: &&Tensor| !(tensor.stays_on_disk() || streamed && tensor.is_expert());
        for tensor in checkpoint
            .tensors()
            .filter(is_loaded)
            .chain(first_expert(checkpoint).filter(|_| streamed))
        {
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

fn stated_bytes() -> Result<Option<u64>> {
    let Some(text) = stated_limit() else { return Ok(None) };
    let text = text.to_string_lossy();
    let bytes = parse_size::Config::new().with_binary().parse_size(&*text).ok();
    Error::check(LIMIT_VARIABLE, text, bytes.is_some(), "a size like 64G")?;
    Ok(bytes)
}

fn memory_for_weights() -> Option<u64> {
    memory::measured().map(|bytes| bytes.saturating_sub(LOADING_BYTES))
}

/// The most bytes that weights may take, if that is known, and what says so.
fn room() -> Result<Option<(u64, &'static str)>> {
    let at_hand = || memory_for_weights().map(|bytes| (bytes, "the memory at hand for them"));
    Ok(stated_bytes()?.map(|bytes| (bytes, "the limit")).or_else(at_hand))
}

/// The bytes of a value, by a folder's config. `None` if it is quantised.
fn value_bytes(folder: &Path) -> Option<f64> {
    let config = std::fs::read(folder.join("config.json")).unwrap_or_default();
    let config: Value = serde_json::from_slice(&config).unwrap_or_default();
    let is_f32 = ["dtype", "torch_dtype"].iter().any(|key| config[key] == "float32");
    config["quantization_config"].is_null().then_some(if is_f32 { 4.0 } else { 2.0 })
}
