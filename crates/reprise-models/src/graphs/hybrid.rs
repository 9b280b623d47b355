//! Any mixer, then an MLP, experts or both: DeepSeek-V3, GLM, Granite, LFM2, LFM3, Muse Glimmer and Nemotron-H. A layer
//! may lack either half, and each half may have a norm after it.

use reprise_backend::{Activation, Batch, Executor, Norm};

use crate::Error;
use crate::blocks::{Mixer, Mlp, Moe};
use crate::layer::{Layer, Output, Step};
use crate::loader::Loader;

struct Hybrid {
    mixer: Option<(Branch, Mixer)>,
    feed_forward: Option<Branch>,
    mlp: Option<Mlp>,
    moe: Option<Moe>,
}

/// What lies between the stream and a block, on the way there and back.
struct Branch {
    norm: Norm,
    post_norm: Option<Norm>,
    scale: Option<f32>,
}

pub fn load(loader: &mut Loader<'_>, activation: Activation) -> Result<Vec<Box<dyn Layer>>, Error> {
    let mut layers = loader.each_layer(|loader| {
        let mixer = match Mixer::load(loader)? {
            Some(mixer) => Some((Branch::load(loader, "attn")?, mixer)),
            None => None,
        };
        let mlp =
            (loader.layer().mlp_size > 0).then(|| Mlp::load(loader, activation)).transpose()?;
        let moe = Moe::load(loader, activation)?;
        let feed_forward =
            (mlp.is_some() || moe.is_some()).then(|| Branch::load(loader, "mlp")).transpose()?;
        Ok(Box::new(Hybrid { mixer, feed_forward, mlp, moe }))
    })?;
    loader.embedding_scale = loader.config.scales.embedding;
    if loader.has("embed_norm") {
        layers.insert(0, Box::new(loader.norm("embed_norm")?));
    }
    Ok(layers)
}

impl Layer for Hybrid {
    fn apply(&self, step: &mut Step<'_>) {
        if let Some((branch, mixer)) = &self.mixer {
            step.norm(branch.norm);
            let mixed = mixer.apply(step);
            branch.add(step, mixed);
        }
        let Some(branch) = &self.feed_forward else { return };
        step.norm(branch.norm);
        match (self.mlp.as_ref().map(|mlp| mlp.apply(step)), &self.moe) {
            (Some(fed), None) => branch.add(step, fed),
            (shared, Some(moe)) => {
                moe.route(step);
                moe.apply(step, step.branch);
                shared.inspect(|it| step.ops.linear_add(it.values, it.projection, step.branch));
                branch.add_result(step);
            }
            (None, None) => {}
        }
    }

    fn replay(&self, ops: &mut dyn Executor, batch: &Batch) {
        self.mixer.iter().for_each(|(_, mixer)| mixer.replay(ops, batch));
    }
}

impl Branch {
    fn load(loader: &mut Loader<'_>, block: &str) -> Result<Self, Error> {
        let (config, name) = (loader.config, format!("{block}_post_norm"));
        let post_norm = loader.has(&name).then(|| loader.norm(&name)).transpose()?;
        Ok(Self {
            norm: loader.norm(&format!("{block}_norm"))?,
            post_norm: post_norm
                .map(|it| Norm { eps: config.post_norm_eps.unwrap_or(it.eps), ..it }),
            scale: config.scales.branches,
        })
    }

    fn add(&self, step: &mut Step<'_>, output: Output) {
        if self.post_norm.is_none() && self.scale.is_none() {
            return step.add(output);
        }
        step.set_branch(output);
        self.add_result(step);
    }

    /// Adds what is in the step's `branch`. No family has both a scale and a norm there.
    fn add_result(&self, step: &mut Step<'_>) {
        self.scale.inspect(|&scale| step.ops.scale(step.branch, scale));
        step.add_branch(self.post_norm);
    }
}
