//! Llama, which the other families are written as changes to.

use super::blocks::{self, AttentionLayout, BIASED};
use super::family::Family;
use crate::gguf::read::metadata::Metadata;
use crate::hf::config as json;
use crate::hf::tensors::Names;
use crate::settings::Settings;
use crate::tensor_map::{Bias, TensorMap};
use crate::{Config, Error, Graph, Layer};

pub(super) const LLAMA: Family = Family {
    name: "llama",
    graph: Graph::Llama,
    native_type: None,
    model_types: &["llama"],
    gguf_architectures: &["llama"],
    exported_as: "llama",
    defaults: "{}",
    from_json,
    correct_gguf: |_| (),
    from_gguf,
    to_gguf: |_| Ok(()),
    names: Names::USUAL,
    has_rms_norms: true,
    layer_tensors,
    other_tensors: |_| Ok(()),
    adds_one_to_norms: false,
    classifier: None,
    dense_layers: &[],
};

fn from_json(s: &Settings) -> Result<Config, Error> {
    json::dense(s, &json::attention(s)?)
}

/// Mistral's files say `llama` too, so a window holds for every layer.
fn from_gguf(m: &Metadata) -> Result<Config, Error> {
    let layer = Layer::dense(
        m.attention()?.with_window(m.window()?),
        m.keys.require("feed_forward_length")?,
    );
    m.config(|_| Ok(layer.clone()))
}

fn layer_tensors(map: &mut TensorMap, layer: &Layer) -> Result<(), Error> {
    blocks::attention(map, layer, AttentionLayout { is_interleaved: true, ..BIASED })?;
    blocks::mlp_norm(map)?;
    blocks::mlp(map, Bias::If("mlp_bias"))
}
