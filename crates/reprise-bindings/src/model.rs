//! Loading a model, and the limits of its contexts and engines.

use std::path::Path;

use reprise::{ContextOptions, EngineOptions, KvType, Loader, Model, Speculation};
use serde_json::{Value, json};

use crate::{Error, Options, Result};

impl Options {
    /// Takes `device`, `threads`, `kv` and `chat_template`.
    pub fn loader<'a>(&mut self, model: impl AsRef<Path>) -> Result<Loader<'a>> {
        let mut loader = Model::loader(model);
        if let Some(name) = self.take::<String>("device")? {
            loader = loader.device(name.parse()?);
        }
        if let Some(threads) = self.take("threads")? {
            loader = loader.threads(threads);
        }
        if let Some(name) = self.take::<String>("kv")? {
            let is_named = |kv: &KvType| kv.name().eq_ignore_ascii_case(&name);
            let unknown = || Error::invalid(format!("kv is {name}, but must be f16 or q8_0"));
            let kv = [KvType::F16, KvType::Q8_0].into_iter().find(is_named);
            loader = loader.kv(kv.ok_or_else(unknown)?);
        }
        if let Some(source) = self.take::<String>("chat_template")? {
            loader = loader.chat_template(source);
        }
        Ok(loader)
    }

    /// Takes `context`, `cache_size`, `batch_size` and the switch `speculation`.
    pub fn context(&mut self) -> Result<ContextOptions> {
        let mut options = ContextOptions::default();
        options.context = self.take("context")?;
        options.cache_size = self.take("cache_size")?;
        options.batch_size = self.take("batch_size")?;
        if self.take("speculation")? == Some(false) {
            options.speculation = Speculation::Off;
        }
        Ok(options)
    }

    /// Takes a context's options, the folder `disk_cache` and its `disk_cache_size`.
    pub fn engine(&mut self) -> Result<EngineOptions> {
        let mut options = EngineOptions::default();
        options.context = self.context()?;
        options.disk_cache = match (self.take("disk_cache")?, self.take("disk_cache_size")?) {
            (Some(folder), Some(size)) => Some((folder, size)),
            (None, None) => None,
            _ => return Err(Error::invalid("give disk_cache and disk_cache_size together")),
        };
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
        "parameters": info.parameters,
        "tensor_bytes": info.tensor_bytes,
        "cache_bytes_per_token": info.cache_bytes_per_token,
        "vocab_size": info.vocab_size,
        "max_context": info.max_context,
        "layers": info.layers,
        "hidden_size": info.hidden_size,
        "device": info.device,
        "end_tokens": model.tokenizer().end_tokens(),
    })
}
