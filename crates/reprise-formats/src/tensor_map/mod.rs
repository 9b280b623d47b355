//! Takes a model's tensors from its files and gives them their normalised names.

pub mod layout;

use std::collections::BTreeMap;

use self::layout::{Layout, Layouts, Permutation};
use crate::hf::shards::Shards;
use crate::hf::tensors::Names;
use crate::settings::{Setting, Settings};
use crate::{Config, Error, Tensor, gguf};

pub(crate) const EMBED: &str = "embed.weight";
pub(crate) const OUTPUT: &str = "output.weight";

/// The stored tensors.
pub(crate) enum Source<'a> {
    /// The shards note which tensors are read, so that the others can be judged.
    Folder { shards: &'a Shards, root: &'a str, layers: &'a str, settings: &'a Settings },
    /// Tensors are taken out, so that any left over can be refused.
    Gguf(&'a mut BTreeMap<String, Tensor>),
    /// An adapter's B matrices, under the names of the weights that they add to, whose rows they have. They are
    /// taken out too, but any may be missing, and they keep their own names. `root` is `None` for GGUF.
    Adapter { stored: &'a mut BTreeMap<String, Tensor>, root: Option<&'a str>, layers: &'a str },
}

impl<'a> Source<'a> {
    pub fn folder(shards: &'a Shards, names: Names, settings: &'a Settings) -> Self {
        Self::Folder { shards, root: names.root(shards), layers: names.layers, settings }
    }
}

/// Whether a matrix has a bias.
#[derive(Clone, Copy)]
pub(crate) enum Bias {
    Never,
    Always,
    /// If this key of config.json is true, or the GGUF file has the tensor.
    If(&'static str),
}

/// A family calls this once for each tensor, with its three names: ours, transformers' and GGUF's. So one
/// description serves for reading either format and for converting a folder to GGUF.
///
/// Names are relative to the current layer, if there is one, and mostly leave out `.weight` and `.bias`.
pub(crate) struct TensorMap<'a> {
    pub config: &'a Config,
    /// The layer whose tensors are being named.
    pub layer: Option<usize>,
    /// The number that a folder gives the first layer. Only a draft head's is not 0.
    pub first_in_folder: usize,
    /// The same for GGUF.
    pub first_in_gguf: usize,
    /// What has been taken so far, by our names.
    pub tensors: BTreeMap<String, Tensor>,
    /// Given only by an export, which needs to know how GGUF stores each tensor.
    pub layouts: Option<Layouts>,
    source: Source<'a>,
    adds_one_to_norms: bool,
}

impl<'a> TensorMap<'a> {
    pub fn new(source: Source<'a>, config: &'a Config, adds_one_to_norms: bool) -> Self {
        let tensors = BTreeMap::new();
        Self {
            config,
            layer: None,
            first_in_folder: 0,
            first_in_gguf: 0,
            tensors,
            layouts: None,
            source,
            adds_one_to_norms,
        }
    }

    pub fn is_gguf(&self) -> bool {
        matches!(self.source, Source::Gguf(_) | Source::Adapter { root: None, .. })
    }

    /// An adapter has only some of the plain matrices, so a family leaves out what it would [`take`](Self::take) itself.
    pub fn is_adapter(&self) -> bool {
        matches!(self.source, Source::Adapter { .. })
    }

    /// The name in the format at hand.
    pub fn by_format<'n>(&self, hf: &'n str, gguf: &'n str) -> &'n str {
        if self.is_gguf() { gguf } else { hf }
    }

    fn stored_name(&self, name: &str) -> String {
        let (Source::Folder { root, layers, .. }
        | Source::Adapter { root: Some(root), layers, .. }) = &self.source
        else {
            return self.gguf_name(name);
        };
        let layer = self.layer.map(|n| self.first_in_folder + n);
        layer.map_or_else(|| format!("{root}{name}"), |n| format!("{root}{layers}.{n}.{name}"))
    }

    fn gguf_name(&self, name: &str) -> String {
        self.layer.map_or_else(|| name.into(), |n| format!("blk.{}.{name}", self.first_in_gguf + n))
    }

    pub fn has(&self, name: &str) -> bool {
        match &self.source {
            Source::Folder { shards, .. } => shards.contains(&self.stored_name(name)),
            Source::Gguf(stored) | Source::Adapter { stored, .. } => {
                stored.contains_key(&self.stored_name(name))
            }
        }
    }

    /// A key of config.json, or nothing for GGUF.
    pub fn setting<T: Setting<'a>>(&self, key: &str) -> Result<Option<T>, Error> {
        match self.source {
            Source::Folder { settings, .. } => settings.get(key),
            Source::Gguf(_) | Source::Adapter { .. } => Ok(None),
        }
    }

    /// Whether a key of config.json is true, or nothing for GGUF.
    pub fn flag(&self, key: &str) -> Result<Option<bool>, Error> {
        Ok((!self.is_gguf()).then_some(self.setting(key)? == Some(true)))
    }

    pub fn take(&mut self, name: &str) -> Result<Tensor, Error> {
        let name = self.stored_name(name);
        match &mut self.source {
            Source::Folder { shards, .. } => shards.tensor(&name),
            Source::Gguf(stored) | Source::Adapter { stored, .. } => {
                gguf::read::tensors::take(stored, &name)
            }
        }
    }

    /// A tensor that a folder keeps outside the network's root.
    pub fn take_outside(&mut self, hf: &str, gguf: &str) -> Result<Tensor, Error> {
        match &self.source {
            Source::Folder { shards, .. } => shards.tensor(hf),
            _ => self.take(gguf),
        }
    }

    /// The weight of a table that a folder may cut into parts.
    pub fn take_sharded(&mut self, module: &str) -> Result<Tensor, Error> {
        match &self.source {
            Source::Folder { shards, .. } => shards.sharded(&self.stored_name(module)),
            _ => self.take(&format!("{module}.weight")),
        }
    }

    /// Refuses a folder whose tensor of this name holds other numbers.
    pub fn expect_integers(&self, name: &str, expected: &[u64]) -> Result<(), Error> {
        let Source::Folder { shards, .. } = &self.source else { return Ok(()) };
        shards.expect_integers(&self.stored_name(name), expected)
    }

    /// Drops a tensor that may be stored although the model never uses it.
    pub fn skip(&mut self, name: &str) {
        let name = self.stored_name(name);
        match &mut self.source {
            Source::Folder { shards, .. } => shards.accept(&name),
            Source::Gguf(stored) | Source::Adapter { stored, .. } => drop(stored.remove(&name)),
        }
    }

    pub fn put(&mut self, name: &str, tensor: Tensor) {
        let name = self.layer.map_or_else(|| name.into(), |n| format!("layers.{n}.{name}"));
        let tensor = if self.is_adapter() { tensor } else { tensor.renamed(name.clone()) };
        self.tensors.insert(name, tensor);
    }

    /// Notes that GGUF stores the rows of `tensor` under `name`, after any that were noted before.
    pub fn gguf_stores(&mut self, name: &str, tensor: &Tensor) {
        if let Some(layout) = self.layout(name) {
            layout.parts.push(tensor.clone());
        }
    }

    /// Notes that each row of GGUF's tensor `name` is a row of the first matrix, and then that of the second.
    pub fn gguf_stores_side_by_side(
        &mut self,
        name: &str,
        halves: &[Tensor; 2],
    ) -> Result<(), Error> {
        let rows = halves[0].rows();
        let in_turn = (0..rows).flat_map(|row| halves.iter().map(move |half| half.row(row)));
        let whole = Tensor::joined(&in_turn.collect::<Result<Vec<_>, _>>()?)?.as_matrix(rows)?;
        match halves.iter().find(|half| half.scales().is_some()) {
            Some(scaled) => Err(Error::InvalidTensor {
                name: scaled.name().into(),
                problem: "it cannot have scales".into(),
            }),
            None => {
                self.gguf_stores(name, &whole);
                Ok(())
            }
        }
    }

    /// Notes that GGUF stores the tensor `name` in another order, if it stores it at all.
    pub fn gguf_permutes(&mut self, name: &str, permutation: Permutation) {
        let name = self.gguf_name(name);
        if let Some(layout) = self.layouts.as_mut().and_then(|layouts| layouts.get_mut(&name)) {
            layout.permutation = Some(permutation);
        }
    }

    /// Notes that GGUF stacks `tensor` under `name`, after any that were noted before.
    pub fn gguf_stacks(&mut self, name: &str, tensor: &Tensor) {
        if let Some(stack) = self.layout(name) {
            stack.parts.push(tensor.clone());
            stack.is_stack = true;
        }
    }

    fn layout(&mut self, name: &str) -> Option<&mut Layout> {
        let name = self.gguf_name(name);
        Some(self.layouts.as_mut()?.entry(name).or_default())
    }

    /// Puts the `weight` or `bias` of an expert's matrix, which GGUF stacks with the other experts'.
    pub fn put_expert(&mut self, expert: usize, matrix: &str, part: &str, tensor: Tensor) {
        self.gguf_stacks(&format!("ffn_{matrix}_exps.{part}"), &tensor);
        self.put(&format!("experts.{expert}.{matrix}.{part}"), tensor);
    }

    /// Puts a weight that GGUF stores as it is, under a name that is given in full.
    pub fn put_weight(&mut self, ours: &str, gguf: &str, tensor: Tensor) {
        self.gguf_stores(gguf, &tensor);
        self.put(&format!("{ours}.weight"), tensor);
    }

    /// A weight whose stored names are given in full.
    pub fn parameter(&mut self, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
        if self.is_adapter() {
            return Ok(());
        }
        let tensor = self.take(self.by_format(hf, gguf))?;
        self.put_weight(ours, gguf, tensor);
        Ok(())
    }

    pub fn weight(&mut self, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
        self.linear(ours, hf, gguf, Bias::Never)
    }

    pub fn linear(&mut self, ours: &str, hf: &str, gguf: &str, bias: Bias) -> Result<(), Error> {
        for (part, tensor) in self.take_linear(self.by_format(hf, gguf), bias)? {
            self.gguf_stores(&format!("{gguf}.{part}"), &tensor);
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
        let parts: &[_] = match self.is_adapter() {
            true if !self.has(&format!("{name}.weight")) => &[],
            false if has_bias => &["weight", "bias"],
            _ => &["weight"],
        };
        parts.iter().map(|&part| Ok((part, self.take(&format!("{name}.{part}"))?))).collect()
    }

    /// A layer norm, with a bias if one is stored. The first BERT models have TensorFlow's names for the two.
    pub fn layer_norm(&mut self, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
        let module = self.by_format(hf, gguf);
        let is_old = self.has(&format!("{module}.gamma"));
        for (part, old) in [("weight", "gamma"), ("bias", "beta")] {
            let stored = format!("{module}.{}", if is_old { old } else { part });
            if part == "weight" || self.has(&stored) {
                let tensor = self.take(&stored)?;
                self.gguf_stores(&format!("{gguf}.{part}"), &tensor);
                self.put(&format!("{ours}.{part}"), tensor);
            }
        }
        Ok(())
    }

    /// A norm over the residual stream.
    pub fn norm(&mut self, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
        self.norm_of(self.config.hidden_size, ours, hf, gguf)
    }

    pub fn norm_of(&mut self, size: usize, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
        if self.is_adapter() {
            return Ok(());
        }
        let mut tensor = self.take(&format!("{}.weight", self.by_format(hf, gguf)))?;
        // The converter has added it already.
        if self.adds_one_to_norms && !self.is_gguf() {
            tensor = tensor.mapped(size, |value| value + 1.0)?;
        }
        self.put_weight(ours, &format!("{gguf}.weight"), tensor);
        Ok(())
    }
}
