//! Takes a vision encoder's tensors from either format, and gives them their normalised names.

use std::collections::BTreeMap;

use super::VisionConfig;
use crate::hf::shards::Shards;
use crate::tensor_map::layout::{Layout, Layouts, Permutation};
use crate::{DType, Error, Tensor, gguf};

/// The stored tensors.
pub(crate) enum Source<'a> {
    Folder(&'a Shards),
    /// Tensors are taken out, so that any left over can be refused.
    Mmproj(&'a mut BTreeMap<String, Tensor>),
}

/// A family calls this once for each tensor, with its three names: ours, transformers' and GGUF's. So one description
/// serves for reading either format, and for writing a folder's encoder as an mmproj file.
pub(crate) struct VisionMap<'a> {
    pub config: &'a VisionConfig,
    /// What has been taken so far, by our names.
    pub tensors: BTreeMap<String, Tensor>,
    /// How GGUF stores them.
    pub layouts: Layouts,
    /// Whether Ollama's converter wrote them, which rearranges less than llama.cpp's.
    pub is_ollamas: bool,
    source: Source<'a>,
    /// What each of the three names starts with.
    prefixes: [String; 3],
}

impl<'a> VisionMap<'a> {
    pub fn new(source: Source<'a>, config: &'a VisionConfig) -> Self {
        let (tensors, layouts, prefixes) = Default::default();
        Self { config, tensors, layouts, is_ollamas: false, source, prefixes }
    }

    pub fn is_gguf(&self) -> bool {
        matches!(self.source, Source::Mmproj(_))
    }

    /// Names the next tensors under these prefixes.
    pub fn enter(&mut self, ours: &str, hf: &str, gguf: &str) {
        self.prefixes = [ours, hf, gguf].map(Into::into);
    }

    /// Names the tensors of each layer, which a folder keeps in the list `hf`.
    pub fn each_layer(
        &mut self,
        hf: &str,
        name: impl Fn(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        (0..self.config.layers).try_for_each(|n| {
            self.enter(&format!("layers.{n}."), &format!("{hf}.{n}."), &format!("v.blk.{n}."));
            name(self)
        })
    }

    /// Some folders have `model.` before every name, and others do not.
    fn stored_name(&self, hf: &str, gguf: &str) -> String {
        let Source::Folder(shards) = &self.source else {
            return format!("{}{gguf}", self.prefixes[2]);
        };
        let name = format!("{}{hf}", self.prefixes[1]);
        if shards.contains(&name) { name } else { format!("model.{name}") }
    }

    /// This and the next two take whole names, with any `.weight`.
    pub fn has(&self, hf: &str, gguf: &str) -> bool {
        let name = self.stored_name(hf, gguf);
        match &self.source {
            Source::Folder(shards) => shards.contains(&name),
            Source::Mmproj(stored) => stored.contains_key(&name),
        }
    }

    pub fn take(&mut self, hf: &str, gguf: &str) -> Result<Tensor, Error> {
        let name = self.stored_name(hf, gguf);
        match &mut self.source {
            Source::Folder(shards) => shards.tensor(&name),
            Source::Mmproj(stored) => gguf::read::tensors::take(stored, &name),
        }
    }

    /// A tensor that both formats store as we take it.
    pub fn parameter(&mut self, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
        let tensor = self.take(hf, gguf)?;
        self.gguf_stores(gguf, Layout::of(tensor.clone()));
        self.put(ours, tensor);
        Ok(())
    }

    pub fn put(&mut self, ours: &str, tensor: Tensor) {
        self.tensors.insert(format!("{}{ours}", self.prefixes[0]), tensor);
    }

    pub fn gguf_stores(&mut self, gguf: &str, layout: Layout) {
        self.layouts.insert(format!("{}{gguf}", self.prefixes[2]), layout);
    }

    /// Notes that GGUF stores a tensor that has been named in another order.
    pub fn gguf_permutes(&mut self, gguf: &str, permutation: Permutation) {
        if let Some(layout) = self.layouts.get_mut(&format!("{}{gguf}", self.prefixes[2])) {
            layout.permutation = Some(permutation);
        }
    }

    /// One `part` of a module, such as its bias.
    pub fn part(&mut self, part: &str, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
        self.parameter(
            &format!("{ours}.{part}"),
            &format!("{hf}.{part}"),
            &format!("{gguf}.{part}"),
        )
    }

    /// A module with only a weight.
    pub fn plain(&mut self, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
        self.part("weight", ours, hf, gguf)
    }

    /// A module with a weight and a bias.
    pub fn biased(&mut self, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
        self.plain(ours, hf, gguf)?;
        self.part("bias", ours, hf, gguf)
    }

    /// The matrix for patches, which GGUF stores as the kernel of a convolution.
    pub fn kernel(&mut self, ours: &str, gguf: &str, tensor: &Tensor) -> Result<(), Error> {
        let VisionConfig { hidden_size, patch, .. } = *self.config;
        let matrix = tensor.as_matrix(hidden_size)?;
        let shape = Some(vec![hidden_size, 3, patch, patch]);
        self.gguf_stores(gguf, Layout { shape, ..Layout::of(matrix.clone()) });
        self.put(ours, matrix);
        Ok(())
    }

    /// An RMS norm that has no weights of its own.
    pub fn unweighted_norm(&mut self, ours: &str, len: usize) -> Result<(), Error> {
        let ones = Tensor::from_bytes(ours, DType::F32, &[len], 1f32.to_le_bytes().repeat(len))?;
        self.put(&format!("{ours}.weight"), ones);
        Ok(())
    }
}
