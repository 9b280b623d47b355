//! What each family's file must say.

use std::collections::BTreeMap;
use std::fmt;

use super::classifier::Classifier;
use crate::gguf::read::metadata::Metadata;
use crate::gguf::write::metadata::MetadataWriter;
use crate::hf::tensors::Names;
use crate::settings::Settings;
use crate::tensor_map::layout::Layouts;
use crate::tensor_map::{Source, TensorMap};
use crate::{Config, DType, Error, Graph, Layer, Tensor};

type DescribeClassifier = fn(&Settings) -> Result<Classifier, Error>;

/// Models that share their settings and their tensors' names.
///
/// A family reads the settings that it honours. Each format then refuses any others that would change the numbers.
pub struct Family {
    /// The name that users see, such as `llama`.
    pub name: &'static str,
    /// What its layers compute.
    pub graph: Graph,
    /// A quantised type that it was trained in. Tensors of that type have lost nothing to quantisation.
    pub native_type: Option<DType>,

    /// The values of `model_type` in config.json.
    pub(crate) model_types: &'static [&'static str],
    /// Where its config class in transformers differs from Llama's, as JSON. Nested configs are saved without these.
    pub(crate) defaults: &'static str,
    pub(crate) from_json: fn(&Settings) -> Result<Config, Error>,

    /// The values of `general.architecture` in GGUF.
    pub(crate) gguf_architectures: &'static [&'static str],
    /// Puts right the keys that published files lack or have wrong, before they are read.
    pub(crate) correct_gguf: fn(&mut Metadata),
    pub(crate) from_gguf: fn(&Metadata) -> Result<Config, Error>,

    /// What a folder calls its embedding and its layers.
    pub(crate) names: Names,
    /// Whether each layer begins with Llama's norm, and one follows the last. Otherwise it names all norms itself.
    pub(crate) has_rms_norms: bool,
    /// Names a layer's tensors after its first norm.
    pub(crate) layer_tensors: fn(&mut TensorMap, &Layer) -> Result<(), Error>,
    /// Names any tensors outside the layers but the embedding, the last norm and the output.
    pub(crate) other_tensors: fn(&mut TensorMap) -> Result<(), Error>,
    /// Whether transformers multiplies by one plus a norm's weight.
    pub(crate) adds_one_to_norms: bool,
    /// Describes the head of its cross-encoders, from config.json or from GGUF's keys.
    pub(crate) classifier: Option<DescribeClassifier>,
    /// The dense layers that follow the pooling in all its embedders, by GGUF's names.
    pub(crate) dense_layers: &'static [&'static str],

    /// The `general.architecture` that an export gives it.
    pub(crate) exported_as: &'static str,
    /// Adds its own keys to an export.
    pub(crate) to_gguf: fn(&mut MetadataWriter) -> Result<(), Error>,
}

impl Family {
    /// Every tensor but the embedding and the output, by our names. Those two may be tied, by each format's own rules.
    pub(crate) fn tensors(
        &self,
        source: Source,
        config: &Config,
    ) -> Result<BTreeMap<String, Tensor>, Error> {
        let mut map = TensorMap::new(source, config, self.adds_one_to_norms);
        self.name_tensors(&mut map)?;
        Ok(map.tensors)
    }

    /// How GGUF stores the same tensors of a folder.
    pub(crate) fn gguf_layouts(&self, source: Source, config: &Config) -> Result<Layouts, Error> {
        let mut map = TensorMap::new(source, config, self.adds_one_to_norms);
        map.layouts = Some(Layouts::new());
        self.name_tensors(&mut map)?;
        Ok(map.layouts.unwrap_or_default())
    }

    fn name_tensors(&self, map: &mut TensorMap) -> Result<(), Error> {
        self.name_layers(map)?;
        if self.has_rms_norms {
            map.norm("norm", "norm", "output_norm")?;
        }
        (self.other_tensors)(map)
    }

    pub(crate) fn name_layers(&self, map: &mut TensorMap) -> Result<(), Error> {
        for (n, layer) in map.config.layers.iter().enumerate() {
            map.layer = Some(n);
            if self.has_rms_norms {
                map.norm("attn_norm", "input_layernorm", "attn_norm")?;
            }
            (self.layer_tensors)(map, layer)?;
        }
        map.layer = None;
        Ok(())
    }
}

impl fmt::Debug for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
