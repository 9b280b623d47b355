//! Qwen3.8-Flash-Next: Qwen3.5's blocks on several residual streams, to which one layer adds embeddings of n-grams.

use reprise_backend::{Activation, Batch, Executor};

use crate::Error;
use crate::blocks::{Connection, GatedExperts, Mixer, Mlp, NgramEmbedding};
use crate::layer::{Layer, Step};
use crate::loader::Loader;

struct Qwen4 {
    ngrams: Option<NgramEmbedding>,
    mixer_connection: Connection,
    mixer: Mixer,
    mlp_connection: Connection,
    mlp: Mlp,
    moe: GatedExperts,
}

pub fn load(loader: &mut Loader<'_>) -> Result<Vec<Box<dyn Layer>>, Error> {
    let config = loader.config;
    let shares = loader.own_buffer(config.streams.ok_or(Error::Layers)?.count);
    loader.carried.push(shares);
    loader.each_layer(|loader| {
        let ngrams = config.ngrams.as_ref().filter(|it| it.layer == loader.index());
        Ok(Box::new(Qwen4 {
            ngrams: ngrams.map(|it| NgramEmbedding::load(loader, it)).transpose()?,
            mixer_connection: Connection::load(loader, "attn_mixture", shares)?,
            mixer: Mixer::load(loader)?.ok_or(Error::Layers)?,
            mlp_connection: Connection::load(loader, "mlp_mixture", shares)?,
            mlp: Mlp::load(loader, Activation::Silu)?,
            moe: GatedExperts::load(loader)?.ok_or(Error::Layers)?,
        }))
    })
}

impl Layer for Qwen4 {
    fn apply(&self, step: &mut Step<'_>) {
        self.ngrams.iter().for_each(|ngrams| ngrams.apply(step));

        self.mixer_connection.read(step);
        let mixed = self.mixer.apply(step);
        step.set_branch(mixed);
        self.mixer_connection.write(step);

        self.mlp_connection.read(step);
        let fed = self.mlp.apply(step);
        self.moe.apply(step, fed);
        step.ops.linear_add(fed.values, fed.projection, step.branch);
        self.mlp_connection.write(step);
    }

    fn replay(&self, ops: &mut dyn Executor, batch: &Batch) {
        self.ngrams.iter().for_each(|ngrams| ngrams.replay(ops, batch));
        self.mixer.replay(ops, batch);
    }
}
