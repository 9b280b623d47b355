//! Qwen3.5: mostly Gated DeltaNet, with gated attention between. Its MoE form adds experts to a shared one.

use reprise_backend::{Activation, Batch, Executor, Norm};

use crate::Error;
use crate::blocks::{GatedExperts, Mixer, Mlp};
use crate::layer::{Layer, Step};
use crate::loader::Loader;

struct Qwen {
    mixer_norm: Norm,
    mixer: Mixer,
    mlp_norm: Norm,
    mlp: Mlp,
    /// `mlp` is then the shared expert.
    moe: Option<GatedExperts>,
}

pub fn load(loader: &mut Loader<'_>) -> Result<Vec<Box<dyn Layer>>, Error> {
    loader.each_layer(|loader| {
        let mixer = Mixer::load(loader)?.ok_or(Error::Layers)?;
        let moe = GatedExperts::load(loader)?;
        let (mixer_norm, mlp_norm) = (loader.norm("attn_norm")?, loader.norm("mlp_norm")?);
        let mlp = Mlp::load(loader, Activation::Silu)?;
        Ok(Box::new(Qwen { mixer_norm, mixer, mlp_norm, mlp, moe }))
    })
}

impl Layer for Qwen {
    fn apply(&self, step: &mut Step<'_>) {
        step.norm(self.mixer_norm);
        let mixed = self.mixer.apply(step);
        step.add(mixed);

        step.norm(self.mlp_norm);
        let fed = self.mlp.apply(step);
        if let Some(moe) = &self.moe {
            moe.apply(step, fed);
            step.add_branch(None);
        }
        step.add(fed);
    }

    fn replay(&self, ops: &mut dyn Executor, batch: &Batch) {
        self.mixer.replay(ops, batch);
    }
}
