//! Llama, which the other families are written as changes to.

use super::Family;
use super::blocks::{self, BIASED, Heads};
use crate::gguf::Metadata;
use crate::hf::config as json;
use crate::settings::Settings;
use crate::weights::{Bias, Weights};
use crate::{Config, Error, Layer};

pub(super) const LLAMA: Family = Family {
    name: "llama",
    hf: &["llama"],
    gguf: &["llama"],
    written_as: "llama",
    defaults: "{}",
    from_json,
    from_gguf,
    to_gguf: |_| Ok(()),
    layer,
    others: |_| Ok(()),
    adds_one_to_norms: false,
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

fn layer(w: &mut Weights, layer: &Layer) -> Result<(), Error> {
    blocks::attention(w, layer, Heads { is_interleaved: true, ..BIASED })?;
    blocks::mlp_norm(w)?;
    blocks::mlp(w, Bias::If("mlp_bias"))
}
