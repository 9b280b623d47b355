//! Gathers a model's tensors under their normalised names.

use std::collections::BTreeMap;

use crate::families::Family;
use crate::hf::Shards;
use crate::settings::Settings;
use crate::{Config, Error, Tensor};

pub(crate) const EMBED: &str = "embed.weight";
pub(crate) const OUTPUT: &str = "output.weight";

/// The stored tensors.
pub(crate) enum Source<'a> {
    /// Like transformers, we leave alone any tensors that the config does not call for.
    Folder { shards: &'a Shards, root: &'a str, settings: &'a Settings },
    /// Tensors are taken out, so that any left over can be refused.
    Gguf(&'a mut BTreeMap<String, Tensor>),
}

/// Whether a matrix has a bias.
#[derive(Clone, Copy)]
pub(crate) enum Bias {
    Never,
    Always,
    /// If this key of config.json is true, or the GGUF file has the tensor.
    If(&'static str),
}

/// Names are relative to the current layer, if there is one. Where three are given, they are ours, transformers'
/// and GGUF's, without `.weight` and `.bias`.
pub(crate) struct Weights<'a> {
    pub config: &'a Config,
    family: &'a Family,
    source: Source<'a>,
    layer: Option<usize>,
    tensors: BTreeMap<String, Tensor>,
}

impl<'a> Weights<'a> {
    /// Every tensor but the embedding and the output. Those two may be tied, by rules of each format's own.
    pub fn gather(
        source: Source<'a>,
        family: &'a Family,
        config: &'a Config,
    ) -> Result<BTreeMap<String, Tensor>, Error> {
        let mut this = Self { config, family, source, layer: None, tensors: BTreeMap::new() };
        for (n, layer) in config.layers.iter().enumerate() {
            this.layer = Some(n);
            this.norm("attn_norm", "input_layernorm", "attn_norm")?;
            (family.layer)(&mut this, layer)?;
        }
        this.layer = None;
        this.norm("norm", "norm", "output_norm")?;
        (family.others)(&mut this)?;
        Ok(this.tensors)
    }

    pub fn is_gguf(&self) -> bool {
        matches!(self.source, Source::Gguf(_))
    }

    /// The name in the format at hand.
    pub fn spelled<'n>(&self, hf: &'n str, gguf: &'n str) -> &'n str {
        if self.is_gguf() { gguf } else { hf }
    }

    fn stored_name(&self, name: &str) -> String {
        match (&self.source, self.layer) {
            (Source::Folder { root, .. }, Some(n)) => format!("{root}layers.{n}.{name}"),
            (Source::Folder { root, .. }, None) => format!("{root}{name}"),
            (Source::Gguf(_), Some(n)) => format!("blk.{n}.{name}"),
            (Source::Gguf(_), None) => name.into(),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        match &self.source {
            Source::Folder { shards, .. } => shards.contains(&self.stored_name(name)),
            Source::Gguf(stored) => stored.contains_key(&self.stored_name(name)),
        }
    }

    /// A key of config.json, or nothing for GGUF.
    pub fn flag(&self, key: &str) -> Result<Option<bool>, Error> {
        match &self.source {
            Source::Folder { settings, .. } => Ok(Some(settings.get(key)? == Some(true))),
            Source::Gguf(_) => Ok(None),
        }
    }

    pub fn take(&mut self, name: &str) -> Result<Tensor, Error> {
        let name = self.stored_name(name);
        match &mut self.source {
            Source::Folder { shards, .. } => shards.tensor(&name),
            Source::Gguf(stored) => stored.remove(&name).ok_or(Error::MissingTensor { name }),
        }
    }

    /// Drops a tensor that may be stored although the model never uses it.
    pub fn skip(&mut self, name: &str) {
        let name = self.stored_name(name);
        if let Source::Gguf(stored) = &mut self.source {
            stored.remove(&name);
        }
    }

    pub fn put(&mut self, name: &str, tensor: Tensor) {
        let name = self.layer.map_or_else(|| name.into(), |n| format!("layers.{n}.{name}"));
        self.tensors.insert(name.clone(), tensor.renamed(name));
    }

    /// A weight whose stored names are given in full.
    pub fn parameter(&mut self, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
        let tensor = self.take(self.spelled(hf, gguf))?;
        self.put(&format!("{ours}.weight"), tensor);
        Ok(())
    }

    pub fn weight(&mut self, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
        self.linear(ours, hf, gguf, Bias::Never)
    }

    pub fn linear(&mut self, ours: &str, hf: &str, gguf: &str, bias: Bias) -> Result<(), Error> {
        for (part, tensor) in self.take_linear(self.spelled(hf, gguf), bias)? {
            self.put(&format!("{ours}.{part}"), tensor);
        }
        Ok(())
    }

    /// The `weight` of a module, and its `bias` if it has one.
    pub fn take_linear(
        &mut self,
        name: &str,
        bias: Bias,
    ) -> Result<Vec<(&'static str, Tensor)>, Error> {
        let has_bias = match bias {
            Bias::Never => false,
            Bias::Always => true,
            Bias::If(key) => self.flag(key)?.unwrap_or_else(|| self.has(&format!("{name}.bias"))),
        };
        let parts = if has_bias { &["weight", "bias"][..] } else { &["weight"] };
        parts.iter().map(|&part| Ok((part, self.take(&format!("{name}.{part}"))?))).collect()
    }

    /// A norm over the residual stream.
    pub fn norm(&mut self, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
        self.norm_of(self.config.hidden_size, ours, hf, gguf)
    }

    pub fn norm_of(&mut self, size: usize, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
        let mut tensor = self.take(&format!("{}.weight", self.spelled(hf, gguf)))?;
        // The converter has added it already.
        if self.family.adds_one_to_norms && !self.is_gguf() {
            tensor = tensor.mapped(size, |value| value + 1.0)?;
        }
        self.put(&format!("{ours}.weight"), tensor);
        Ok(())
    }
}
