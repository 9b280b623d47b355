//! Loading a model, and the limits of its contexts and engines.

use std::path::Path;

use reprise::{ContextOptions, EngineOptions, Loader, Model};
use serde_json::{Map, Value, json};

use super::{Error, Keys, Result};
use crate::options::{DiskCacheOptions, Group, LimitOptions, LoadOptions};

impl Keys {
    /// Takes the options for loading `model`.
    pub fn loader<'a>(&mut self, model: impl AsRef<Path>) -> Result<Loader<'a>> {
        let mut loader = LoadOptions::read(self)?.loader(model)?;
        for (name, source) in self.take::<Map<_, _>>("adapters")?.unwrap_or_default() {
            let problem =
                || Error::invalid(format!("the adapter {name:?} must be a path or a hub id"));
            loader = loader.adapter(&name, source.as_str().ok_or_else(problem)?);
        }
        Ok(loader)
    }

    /// Takes a context's limits.
    pub fn context(&mut self) -> Result<ContextOptions> {
        Ok(LimitOptions::read(self)?.into())
    }

    /// Takes an engine's limits and its disk cache.
    pub fn engine(&mut self) -> Result<EngineOptions> {
        let mut options = EngineOptions::default();
        options.context = self.context()?;
        let DiskCacheOptions { disk_cache, disk_cache_size } = DiskCacheOptions::read(self)?;
        options.disk_cache = disk_cache.zip(disk_cache_size);
        Ok(options)
    }
}

/// Facts about a model, under the names of [`reprise::ModelInfo`].
pub fn info(model: &Model) -> Value {
    let info = model.info();
    json!({
        "path": info.path.to_string_lossy(),
        "format": info.format,
        "architecture": info.architecture,
        "generates": info.generates,
        "embedding_size": info.embedding_size,
        "reranks": info.reranks,
        "vision_encoder": info.vision_encoder.as_deref().map(Path::to_string_lossy),
        "parameters": info.parameters,
        "tensor_bytes": info.tensor_bytes,
        "resident_bytes": info.resident_bytes,
        "expert_cache_bytes": info.expert_cache_bytes,
        "draft_head": info.draft_head.as_deref().map(Path::to_string_lossy),
        "adapters": info.adapters,
        "adapter_bytes": info.adapter_bytes,
        "cache_bytes_per_token": info.cache_bytes_per_token,
        "vocab_size": info.vocab_size,
        "max_context": info.max_context,
        "layers": info.layers,
        "hidden_size": info.hidden_size,
        "device": info.device,
        "end_tokens": model.tokenizer().end_tokens(),
    })
}
