//! Gathers a model's tensors under their normalised names, and notes how GGUF stores a folder's.

use std::collections::BTreeMap;

use crate::export::{Layout, Order};
use crate::families::Family;
use crate::hf::Shards;
use crate::settings::Settings;
use crate::{Config, Error, Tensor};

pub(crate) const EMBED: &str = "embed.weight";
pub(crate) const OUTPUT: &str = "output.weight";

/// By GGUF's names.
pub(crate) type Layouts = BTreeMap<String, Layout>;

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
    pub tensors: BTreeMap<String, Tensor>,
    /// Empty unless the source is a folder.
    pub layouts: Layouts,
}

impl<'a> Weights<'a> {
    /// Every tensor but the embedding and the output. Those two may be tied, by rules of each format's own.
    pub fn gather(
        source: Source<'a>,
        family: &'a Family,
        config: &'a Config,
    ) -> Result<Self, Error> {
        let (tensors, layouts) = Default::default();
        let mut this = Self { config, family, source, layer: None, tensors, layouts };
        for (n, layer) in config.layers.iter().enumerate() {
            this.layer = Some(n);
            this.norm("attn_norm", "input_layernorm", "attn_norm")?;
            (family.layer)(&mut this, layer)?;
        }
        this.layer = None;
        this.norm("norm", "norm", "output_norm")?;
        (family.others)(&mut this)?;
        Ok(this)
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
            (Source::Gguf(_), _) => self.gguf_name(name),
        }
    }

    fn gguf_name(&self, name: &str) -> String {
        self.layer.map_or_else(|| name.into(), |n| format!("blk.{n}.{name}"))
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

    /// Notes that GGUF stores the rows of `tensor` under `name`, after any that were noted before.
    pub fn export(&mut self, name: &str, tensor: &Tensor) {
        if !self.is_gguf() {
            self.layouts.entry(self.gguf_name(name)).or_default().parts.push(tensor.clone());
        }
    }

    /// Notes that GGUF stores a tensor that has been exported in another order.
    pub fn reorder(&mut self, name: &str, order: Order) {
        if let Some(layout) = self.layouts.get_mut(&self.gguf_name(name)) {
            layout.order = Some(order);
        }
    }

    /// Puts the `weight` or `bias` of an expert's matrix, which GGUF stacks with the other experts'.
    pub fn put_expert(&mut self, expert: usize, matrix: &str, part: &str, tensor: Tensor) {
        let stack = format!("ffn_{matrix}_exps.{part}");
        self.export(&stack, &tensor);
        self.layouts.entry(self.gguf_name(&stack)).and_modify(|layout| layout.is_stack = true);
        self.put(&format!("experts.{expert}.{matrix}.{part}"), tensor);
    }

    /// Puts a weight that GGUF stores as it is, under a name that is given in full.
    pub fn put_weight(&mut self, ours: &str, gguf: &str, tensor: Tensor) {
        self.export(gguf, &tensor);
        self.put(&format!("{ours}.weight"), tensor);
    }

    /// A weight whose stored names are given in full.
    pub fn parameter(&mut self, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
        let tensor = self.take(self.spelled(hf, gguf))?;
        self.put_weight(ours, gguf, tensor);
        Ok(())
    }

    pub fn weight(&mut self, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
        self.linear(ours, hf, gguf, Bias::Never)
    }

    pub fn linear(&mut self, ours: &str, hf: &str, gguf: &str, bias: Bias) -> Result<(), Error> {
        for (part, tensor) in self.take_linear(self.spelled(hf, gguf), bias)? {
            self.export(&format!("{gguf}.{part}"), &tensor);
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
        self.put_weight(ours, &format!("{gguf}.weight"), tensor);
        Ok(())
    }
}
