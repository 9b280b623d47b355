//! Attention and an MLP, with a layer norm of the stream after each: BERT, RoBERTa and nomic-bert.

use reprise_backend::{LayerNorm, Lookup, Vector};

use crate::Error;
use crate::blocks::{Attention, Mlp};
use crate::layer::{Layer, Step};
use crate::loader::Loader;

struct Bert {
    attention: Attention,
    attention_norm: LayerNorm,
    mlp: Mlp,
    mlp_norm: LayerNorm,
}

/// Adds to each token's embedding its row of a table.
struct Table(Lookup, Vector);

pub fn load(loader: &mut Loader<'_>) -> Result<Vec<Box<dyn Layer>>, Error> {
    let mut layers: Vec<Box<dyn Layer>> =
        vec![Box::new(Table(Lookup::TokenType, token_types(loader)?))];
    if loader.has("positions") {
        let rows =
            loader.values("positions", &[loader.config.max_context, loader.config.hidden_size])?;
        layers.push(Box::new(Table(Lookup::Position, loader.backend.load_vector(&rows))));
    }
    layers.push(Box::new(loader.layer_norm("embed_norm")?));
    layers.extend(loader.each_layer(|loader| {
        Ok(Box::new(Bert {
            attention: Attention::load(loader)?,
            attention_norm: loader.layer_norm("attn_post_norm")?,
            mlp: Mlp::load(loader, loader.encoder_activation()?)?,
            mlp_norm: loader.layer_norm("mlp_post_norm")?,
        }))
    })?);
    Ok(layers)
}

/// A row for each text of a pair. RoBERTa has one, which serves for both.
fn token_types(loader: &mut Loader<'_>) -> Result<Vector, Error> {
    let rows = loader.rows("token_types")?;
    let both: Vec<_> = rows.iter().cycle().take(2 * loader.config.hidden_size).copied().collect();
    Ok(loader.backend.load_vector(&both))
}

impl Layer for Bert {
    fn apply(&self, step: &mut Step<'_>) {
        let step = &mut step.without_norm();
        let attended = self.attention.apply(step);
        step.add(attended);
        self.attention_norm.apply(step);

        let fed = self.mlp.apply(step);
        step.add(fed);
        self.mlp_norm.apply(step);
    }
}

impl Layer for Table {
    fn apply(&self, step: &mut Step<'_>) {
        let Step { batch, x, .. } = *step;
        step.ops.add_rows(batch, self.0, self.1, x);
    }
}
