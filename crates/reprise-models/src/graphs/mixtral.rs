//! Attention and routed experts: Mixtral, Qwen3-MoE and gpt-oss.

use reprise_backend::{Activation, Norm};

use super::llama;
use crate::Error;
use crate::blocks::{Attention, Moe};
use crate::layer::{Layer, Step};
use crate::loader::Loader;

struct Mixtral {
    attention_norm: Norm,
    attention: Attention,
    moe_norm: Norm,
    moe: Moe,
}

pub fn load(loader: &mut Loader<'_>) -> Result<Vec<Box<dyn Layer>>, Error> {
    loader.each_layer(|loader| {
        let Some(moe) = Moe::load(loader, Activation::Silu)? else { return llama::layer(loader) };
        Ok(Box::new(Mixtral {
            attention_norm: loader.norm("attn_norm")?,
            attention: Attention::load(loader)?,
            moe_norm: loader.norm("mlp_norm")?,
            moe,
        }))
    })
}

impl Layer for Mixtral {
    fn apply(&self, step: &mut Step<'_>) {
        step.norm(self.attention_norm);
        let attended = self.attention.apply(step);
        step.add(attended);

        step.norm(self.moe_norm);
        self.moe.route(step);
        self.moe.apply(step, step.branch);
        step.add_branch(None);
    }
}
