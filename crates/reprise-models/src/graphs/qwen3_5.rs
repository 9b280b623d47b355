//! Qwen3.5: mostly Gated DeltaNet, with gated attention between. Its MoE form adds experts to a shared one.

use reprise_backend::{Activation, Batch, Buffer, Executor, Linear, Norm};
use reprise_formats as formats;

use crate::Error;
use crate::blocks::{Attention, DeltaNet, Mlp, Moe};
use crate::layer::{Layer, Step};
use crate::loader::Loader;

struct Qwen {
    mixer_norm: Norm,
    mixer: Mixer,
    mlp_norm: Norm,
    mlp: Mlp,
    /// With the gate of `mlp`, which is then the shared expert.
    moe: Option<(Moe, (Linear, Buffer))>,
}

enum Mixer {
    Attention(Attention),
    Delta(DeltaNet),
}

pub fn load(loader: &mut Loader<'_>) -> Result<Vec<Box<dyn Layer>>, Error> {
    loader.each_layer(|loader| {
        let mixer = match loader.layer().mixer {
            formats::Mixer::Attention(_) => Mixer::Attention(Attention::load(loader)?),
            formats::Mixer::Delta(_) => Mixer::Delta(DeltaNet::load(loader)?),
        };
        let moe = match Moe::load(loader, Activation::Silu)? {
            Some(moe) => {
                let share = loader.linear("mlp.share", 1, loader.config.hidden_size)?;
                Some((moe, (share, loader.buffer("share", 1))))
            }
            None => None,
        };
        let (mixer_norm, mlp_norm) = (loader.norm("attn_norm")?, loader.norm("mlp_norm")?);
        let mlp = Mlp::load(loader, Activation::Silu)?;
        Ok(Box::new(Qwen { mixer_norm, mixer, mlp_norm, mlp, moe }))
    })
}

impl Layer for Qwen {
    fn apply(&self, step: &mut Step<'_>) {
        step.norm(self.mixer_norm);
        let mixed = match &self.mixer {
            Mixer::Attention(attention) => attention.apply(step),
            Mixer::Delta(delta) => delta.apply(step),
        };
        step.add(mixed);

        step.norm(self.mlp_norm);
        let fed = self.mlp.apply(step);
        if let Some((moe, share)) = &self.moe {
            step.ops.linear(step.normed, &[*share]);
            step.ops.gate(fed.values, Activation::Sigmoid, share.1);
            moe.route(step);
            moe.apply(step, step.branch);
            step.add_branch(None);
        }
        step.add(fed);
    }

    fn replay(&self, ops: &mut dyn Executor, batch: &Batch) {
        if let Mixer::Delta(delta) = &self.mixer {
            delta.replay(ops, batch);
        }
    }
}
