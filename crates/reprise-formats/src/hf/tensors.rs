//! Where a folder keeps its language model's tensors.

use super::shards::Shards;
use crate::settings::Settings;
use crate::{Error, Tensor};

/// Where the language model sits: alone, or inside a model with several parts.
const ROOTS: [&str; 5] =
    ["model.", "language_model.model.", "model.language_model.", "model.text_model.", ""];
const HEADS: [&str; 2] = ["lm_head.weight", "language_model.lm_head.weight"];

/// What the names of the language model's tensors start with.
pub(crate) fn root(shards: &Shards) -> &'static str {
    let found = ROOTS.into_iter().find(|root| shards.contains(&format!("{root}norm.weight")));
    found.unwrap_or(ROOTS[0])
}

/// When tied, either tensor may stand for both; but if both are stored and differ, transformers keeps both.
pub(crate) fn embedding_and_output(
    shards: &Shards,
    settings: &Settings,
) -> Result<(Tensor, Option<Tensor>), Error> {
    let embed = &format!("{}embed_tokens.weight", root(shards));
    let output = HEADS.into_iter().find(|name| shards.contains(name)).unwrap_or(HEADS[0]);
    let tied = settings.get("tie_word_embeddings")?.unwrap_or(false);
    if tied && !shards.contains(output) {
        return Ok((shards.tensor(embed)?, None));
    }
    if tied && !shards.contains(embed) {
        return Ok((shards.tensor(output)?, None));
    }
    let (embed, output) = (shards.tensor(embed)?, shards.tensor(output)?);
    let redundant = tied && output.is_copy_of(&embed)?;
    Ok((embed, (!redundant).then_some(output)))
}
