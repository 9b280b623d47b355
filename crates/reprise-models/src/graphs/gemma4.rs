//! Gemma 4: Gemma 3's layer, with shared K and V, and with experts beside the MLP or an embedding for each layer.

use std::f32::consts::FRAC_1_SQRT_2;

use reprise_backend::{Activation, Buffer, Linear, Matrix, Norm};
use reprise_formats::Config;

use super::gemma3::Gemma;
use crate::Error;
use crate::blocks::{Attention, Moe};
use crate::layer::{Layer, Output, Step};
use crate::loader::Loader;

pub fn load(loader: &mut Loader<'_>) -> Result<Vec<Box<dyn Layer>>, Error> {
    loader.embedding_scale = Some((loader.config.hidden_size as f32).sqrt());
    let mut layers: Vec<Box<dyn Layer>> = Vec::new();
    let embeddings =
        (loader.config.per_layer_size > 0).then(|| PerLayerEmbeddings::load(loader)).transpose()?;
    let all = embeddings.as_ref().map(|embeddings| embeddings.projection.1);
    layers.extend(embeddings.map(|embeddings| Box::new(embeddings) as _));
    layers.extend(loader.each_layer(|loader| {
        let attention = Attention::load(loader)?.with_value_norm(loader);
        Ok(Box::new(Gemma4 {
            blocks: Gemma::load(loader, attention)?,
            experts: Moe::load(loader, Activation::Gelu)?
                .map(|moe| ParallelMoe::load(loader, moe))
                .transpose()?,
            embedding: all.map(|all| PerLayerInput::load(loader, all)).transpose()?,
            scale: loader.values("scale", &[1])?[0],
        }))
    })?);
    Ok(layers)
}

struct Gemma4 {
    blocks: Gemma,
    experts: Option<ParallelMoe>,
    embedding: Option<PerLayerInput>,
    scale: f32,
}

impl Layer for Gemma4 {
    fn apply(&self, step: &mut Step<'_>) {
        self.blocks.apply_with(step, |step| self.experts.iter().for_each(|e| e.apply(step)));
        self.embedding.iter().for_each(|embedding| embedding.apply(step));
        step.ops.scale(step.x, self.scale);
    }
}

/// Experts that read the stream, and add to the MLP's result in `branch`.
struct ParallelMoe {
    moe: Moe,
    router_norm: Norm,
    pre_norm: Norm,
    post_norm: Norm,
    dense_norm: Norm,
    out: Buffer,
}

impl ParallelMoe {
    fn load(loader: &mut Loader<'_>, moe: Moe) -> Result<Self, Error> {
        let hidden = loader.config.hidden_size;
        let mut weights = loader.values("router_norm", &[hidden])?;
        weights.iter_mut().for_each(|weight| *weight /= (hidden as f32).sqrt());
        Ok(Self {
            moe,
            router_norm: loader.norm_with(&weights),
            pre_norm: loader.norm("experts_norm")?,
            post_norm: loader.norm("experts_post_norm")?,
            dense_norm: loader.norm("dense_post_norm")?,
            out: loader.buffer("experts", hidden),
        })
    }

    fn apply(&self, step: &mut Step<'_>) {
        step.norm(self.router_norm);
        self.moe.route(step);
        step.norm(self.pre_norm);
        self.moe.apply(step, self.out);
        step.ops.rms_norm(self.out, self.post_norm, self.out);
        step.ops.rms_norm(step.branch, self.dense_norm, step.branch);
        step.ops.add(self.out, step.branch);
    }
}

/// Makes every layer's embedding at once, from the token and from its main embedding.
struct PerLayerEmbeddings {
    table: (Matrix, Buffer),
    projection: (Linear, Buffer),
    norm: Norm,
    table_scale: f32,
    projection_scale: f32,
}

impl PerLayerEmbeddings {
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
            table_scale: (per_layer_size as f32).sqrt(),
            projection_scale: 1.0 / (hidden_size as f32).sqrt(),
        })
    }
}

impl Layer for PerLayerEmbeddings {
    fn apply(&self, Step { ops, batch, x, .. }: &mut Step<'_>) {
        let ((table, looked_up), all) = (self.table, self.projection.1);
        ops.embed(batch, table, looked_up);
        ops.scale(looked_up, self.table_scale);
        ops.linear(*x, &[self.projection]);
        ops.scale(all, self.projection_scale);
        ops.rms_norm(all, self.norm, all);
        ops.add(looked_up, all);
        ops.scale(all, FRAC_1_SQRT_2);
    }
}

/// Adds one layer's embedding, as far as the stream lets it in.
struct PerLayerInput {
    /// All the layers' embeddings, side by side.
    all: Buffer,
    first_column: usize,
    gate: (Linear, Buffer),
    output: Output,
    norm: Norm,
}

impl PerLayerInput {
    fn load(loader: &mut Loader<'_>, all: Buffer) -> Result<Self, Error> {
        let Config { hidden_size, per_layer_size: size, .. } = *loader.config;
        Ok(Self {
            all,
            first_column: loader.index() * size,
            gate: (
                loader.linear("per_layer.gate", size, hidden_size)?,
                loader.buffer("per_layer.gate", size),
            ),
            output: Output {
                values: loader.buffer("per_layer", size),
                projection: loader.linear("per_layer.out", hidden_size, size)?,
            },
            norm: loader.norm("per_layer.norm")?,
        })
    }

    fn apply(&self, step: &mut Step<'_>) {
        step.ops.select(step.batch, step.rows, self.all, self.first_column, self.output.values);
        step.ops.linear(step.x, &[self.gate]);
        step.ops.gate(self.output.values, Activation::Gelu, self.gate.1);
        step.set_branch(self.output);
        step.add_branch(Some(self.norm));
    }
}
