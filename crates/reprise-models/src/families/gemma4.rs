//! Gemma 4: Gemma 3's layer, with shared K and V, and with experts beside the MLP or an embedding for each layer.

use std::f32::consts::FRAC_1_SQRT_2;

use reprise_backend::{Activation, Buffer, Linear, Matrix, Norm};
use reprise_formats::Config;

use super::Layer;
use super::gemma3::{Gemma, Scale};
use crate::Error;
use crate::blocks::{Attention, Moe, Step};
use crate::loader::Loader;

pub fn load(loader: &mut Loader<'_>) -> Result<Vec<Box<dyn Layer>>, Error> {
    let mut layers: Vec<Box<dyn Layer>> =
        vec![Box::new(Scale((loader.config.hidden_size as f32).sqrt()))];
    let embeddings =
        (loader.config.per_layer_size > 0).then(|| Embeddings::load(loader)).transpose()?;
    let all = embeddings.as_ref().map(|embeddings| embeddings.projection.1);
    layers.extend(embeddings.map(|embeddings| Box::new(embeddings) as _));
    layers.extend(loader.each_layer(|loader| {
        let attention = Attention::load(loader)?.with_value_norm(loader);
        Ok(Box::new(Gemma4 {
            blocks: Gemma::load(loader, attention)?,
            experts: Moe::load(loader, Activation::Gelu)?
                .map(|moe| Beside::load(loader, moe))
                .transpose()?,
            embedding: all.map(|all| Embedding::load(loader, all)).transpose()?,
            scale: Scale(loader.values("scale", &[1])?[0]),
        }))
    })?);
    Ok(layers)
}

struct Gemma4 {
    blocks: Gemma,
    experts: Option<Beside>,
    embedding: Option<Embedding>,
    scale: Scale,
}

impl Layer for Gemma4 {
    fn apply(&self, step: &mut Step<'_>) {
        self.blocks.apply_with(step, |step| self.experts.iter().for_each(|e| e.apply(step)));
        self.embedding.iter().for_each(|embedding| embedding.apply(step));
        self.scale.apply(step);
    }
}

/// Experts that read the stream, and add to the MLP's result in `branch`.
struct Beside {
    moe: Moe,
    router_norm: Norm,
    norms: [Norm; 2],
    dense_norm: Norm,
    out: Buffer,
}

impl Beside {
    fn load(loader: &mut Loader<'_>, moe: Moe) -> Result<Self, Error> {
        let hidden = loader.config.hidden_size;
        let mut weights = loader.values("router_norm", &[hidden])?;
        weights.iter_mut().for_each(|weight| *weight /= (hidden as f32).sqrt());
        Ok(Self {
            moe,
            router_norm: loader.norm_with(&weights),
            norms: [loader.norm("experts_norm")?, loader.norm("experts_post_norm")?],
            dense_norm: loader.norm("dense_post_norm")?,
            out: loader.buffer("experts", hidden),
        })
    }

    fn apply(&self, step: &mut Step<'_>) {
        step.norm(self.router_norm);
        self.moe.route(step);
        step.norm(self.norms[0]);
        self.moe.apply(step, self.out);
        step.ops.rms_norm(self.out, self.norms[1], self.out);
        step.ops.rms_norm(step.branch, self.dense_norm, step.branch);
        step.ops.add(self.out, step.branch);
    }
}

/// Makes every layer's embedding at once, from the token and from its main embedding.
struct Embeddings {
    table: (Matrix, Buffer),
    projection: (Linear, Buffer),
    norm: Norm,
    /// Of the table and of the projection.
    scales: [f32; 2],
}

impl Embeddings {
    fn load(loader: &mut Loader<'_>) -> Result<Self, Error> {
        let Config { vocab_size, hidden_size, per_layer_size, ref layers, .. } = *loader.config;
        let width = layers.len() * per_layer_size;
        Ok(Self {
            table: (loader.table("per_layer.embed", vocab_size, width)?, loader.own_buffer(width)),
            projection: (
                loader.linear("per_layer.projection", width, hidden_size)?,
                loader.own_buffer(width),
            ),
            norm: loader.norm_of("per_layer.norm", per_layer_size)?,
            scales: [(per_layer_size as f32).sqrt(), 1.0 / (hidden_size as f32).sqrt()],
        })
    }
}

impl Layer for Embeddings {
    fn apply(&self, Step { ops, batch, x, .. }: &mut Step<'_>) {
        let ((table, looked_up), all) = (self.table, self.projection.1);
        ops.embed(batch, table, looked_up);
        ops.scale(looked_up, self.scales[0]);
        ops.linear(*x, &[self.projection]);
        ops.scale(all, self.scales[1]);
        ops.rms_norm(all, self.norm, all);
        ops.add(looked_up, all);
        ops.scale(all, FRAC_1_SQRT_2);
    }
}

/// Adds one layer's embedding, as far as the stream lets it in.
struct Embedding {
    /// All the layers' embeddings, and this one's first column there.
    source: (Buffer, usize),
    gate: (Linear, Buffer),
    output: (Buffer, Linear),
    norm: Norm,
}

impl Embedding {
    fn load(loader: &mut Loader<'_>, all: Buffer) -> Result<Self, Error> {
        let Config { hidden_size, per_layer_size: size, .. } = *loader.config;
        Ok(Self {
            source: (all, loader.index() * size),
            gate: (
                loader.linear("per_layer.gate", size, hidden_size)?,
                loader.buffer("per_layer.gate", size),
            ),
            output: (
                loader.buffer("per_layer", size),
                loader.linear("per_layer.out", hidden_size, size)?,
            ),
            norm: loader.norm("per_layer.norm")?,
        })
    }

    fn apply(&self, step: &mut Step<'_>) {
        step.ops.select(step.batch, step.rows, self.source.0, self.source.1, self.output.0);
        step.ops.linear(step.x, &[self.gate]);
        step.ops.gate(self.output.0, Activation::Gelu, self.gate.1);
        step.branch(self.output);
        step.join(Some(self.norm));
    }
}
