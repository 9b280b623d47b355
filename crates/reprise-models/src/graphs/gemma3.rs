//! Gemma 3: a scaled embedding, a GELU, and a norm after each block as well as before it.

use reprise_backend::{Activation, Norm};

use crate::Error;
use crate::blocks::{Attention, Mlp};
use crate::layer::{Layer, Step};
use crate::loader::Loader;

pub struct Gemma {
    attention_norm: Norm,
    attention: Attention,
    post_attention_norm: Norm,
    mlp_norm: Norm,
    mlp: Mlp,
    post_mlp_norm: Norm,
}

pub fn load(loader: &mut Loader<'_>) -> Result<Vec<Box<dyn Layer>>, Error> {
    let mut layers = loader.each_layer(|loader| {
        let attention = Attention::load(loader)?;
        Ok(Box::new(Gemma::load(loader, attention)?))
    })?;
    loader.embedding_scale = Some((loader.config.hidden_size as f32).sqrt());
    if loader.config.encoder.is_some() {
        layers.push(Box::new(loader.norm("norm")?));
    }
    Ok(layers)
}

impl Gemma {
    pub fn load(loader: &mut Loader<'_>, attention: Attention) -> Result<Self, Error> {
        Ok(Self {
            attention_norm: loader.norm("attn_norm")?,
            attention,
            post_attention_norm: loader.norm("attn_post_norm")?,
            mlp_norm: loader.norm("mlp_norm")?,
            post_mlp_norm: loader.norm("mlp_post_norm")?,
            mlp: Mlp::load(loader, Activation::Gelu)?,
        })
    }

    /// `beside` may add to the MLP's result in `branch`.
    pub fn apply_with(&self, step: &mut Step<'_>, beside: impl FnOnce(&mut Step<'_>)) {
        step.norm(self.attention_norm);
        let attended = self.attention.apply(step);
        step.set_branch(attended);
        step.add_branch(Some(self.post_attention_norm));

        step.norm(self.mlp_norm);
        let fed = self.mlp.apply(step);
        step.set_branch(fed);
        beside(step);
        step.add_branch(Some(self.post_mlp_norm));
    }
}

impl Layer for Gemma {
    fn apply(&self, step: &mut Step<'_>) {
        self.apply_with(step, |_| ());
    }
}
