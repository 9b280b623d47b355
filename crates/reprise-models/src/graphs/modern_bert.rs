//! ModernBERT: attention and a gated MLP, with a layer norm before each.

use reprise_backend::LayerNorm;

use crate::Error;
use crate::blocks::{Attention, Mlp};
use crate::layer::{Layer, Step};
use crate::loader::Loader;

struct ModernBert {
    /// The first layer has none.
    attention_norm: Option<LayerNorm>,
    attention: Attention,
    mlp_norm: LayerNorm,
    mlp: Mlp,
}

pub fn load(loader: &mut Loader<'_>) -> Result<Vec<Box<dyn Layer>>, Error> {
    let mut layers = loader.each_layer(|loader| {
        Ok(Box::new(ModernBert {
            attention_norm: (loader.index() > 0)
                .then(|| loader.layer_norm("attn_norm"))
                .transpose()?,
            attention: Attention::load(loader)?,
            mlp_norm: loader.layer_norm("mlp_norm")?,
            mlp: Mlp::load(loader, loader.encoder_activation()?)?,
        }))
    })?;
    layers.insert(0, Box::new(loader.layer_norm("embed_norm")?));
    layers.push(Box::new(loader.layer_norm("norm")?));
    Ok(layers)
}

impl Layer for ModernBert {
    fn apply(&self, step: &mut Step<'_>) {
        let attended = match self.attention_norm {
            Some(norm) => {
                step.layer_norm(norm, step.normed);
                self.attention.apply(step)
            }
            None => self.attention.apply(&mut step.without_norm()),
        };
        step.add(attended);

        step.layer_norm(self.mlp_norm, step.normed);
        let fed = self.mlp.apply(step);
        step.add(fed);
    }
}
