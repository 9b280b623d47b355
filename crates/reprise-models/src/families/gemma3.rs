//! Gemma 3: a scaled embedding, a GELU, and a norm after each block as well as before it.

use reprise_backend::{Activation, Norm};

use super::Layer;
use crate::Error;
use crate::blocks::{Attention, Mlp, Step};
use crate::loader::Loader;

pub struct Gemma {
    attention_norms: [Norm; 2],
    attention: Attention,
    mlp_norms: [Norm; 2],
    mlp: Mlp,
}

/// Multiplies the stream.
pub struct Scale(pub f32);

pub fn load(loader: &mut Loader<'_>) -> Result<Vec<Box<dyn Layer>>, Error> {
    let mut layers = loader.each_layer(|loader| {
        let attention = Attention::load(loader)?;
        Ok(Box::new(Gemma::load(loader, attention)?))
    })?;
    layers.insert(0, Box::new(Scale((loader.config.hidden_size as f32).sqrt())));
    Ok(layers)
}

impl Gemma {
    pub fn load(loader: &mut Loader<'_>, attention: Attention) -> Result<Self, Error> {
        Ok(Self {
            attention_norms: [loader.norm("attn_norm")?, loader.norm("attn_post_norm")?],
            attention,
            mlp_norms: [loader.norm("mlp_norm")?, loader.norm("mlp_post_norm")?],
            mlp: Mlp::load(loader, Activation::Gelu)?,
        })
    }

    /// `beside` may add to the MLP's result in `branch`.
    pub fn apply_with(&self, step: &mut Step<'_>, beside: impl FnOnce(&mut Step<'_>)) {
        step.norm(self.attention_norms[0]);
        let attended = self.attention.apply(step);
        step.branch(attended);
        step.join(Some(self.attention_norms[1]));

        step.norm(self.mlp_norms[0]);
        let fed = self.mlp.apply(step);
        step.branch(fed);
        beside(step);
        step.join(Some(self.mlp_norms[1]));
    }
}

impl Layer for Gemma {
    fn apply(&self, step: &mut Step<'_>) {
        self.apply_with(step, |_| ());
    }
}

impl Layer for Scale {
    fn apply(&self, step: &mut Step<'_>) {
        step.ops.scale(step.x, self.0);
    }
}
