//! Attention and a SwiGLU: Llama, Mistral, Phi-3, Qwen2, Qwen3 and SmolLM.

use reprise_backend::{Activation, Norm};

use crate::Error;
use crate::blocks::{Attention, Mlp};
use crate::layer::{Layer, Step};
use crate::loader::Loader;

pub struct Llama {
    attention_norm: Norm,
    attention: Attention,
    mlp_norm: Norm,
    mlp: Mlp,
}

pub fn load(loader: &mut Loader<'_>) -> Result<Vec<Box<dyn Layer>>, Error> {
    loader.each_layer(layer)
}

pub fn layer(loader: &mut Loader<'_>) -> Result<Box<dyn Layer>, Error> {
    Ok(Box::new(Llama {
        attention_norm: loader.norm("attn_norm")?,
        attention: Attention::load(loader)?,
        mlp_norm: loader.norm("mlp_norm")?,
        mlp: Mlp::load(loader, Activation::Silu)?,
    }))
}

impl Layer for Llama {
    fn apply(&self, step: &mut Step<'_>) {
        step.norm(self.attention_norm);
        let attended = self.attention.apply(step);
        step.add(attended);

        step.norm(self.mlp_norm);
        let fed = self.mlp.apply(step);
        step.add(fed);
    }
}
