//! From transformers' tensor names to the normalised ones.

use std::collections::BTreeMap;

use super::shards::Shards;
use crate::families::Family;
use crate::settings::Settings;
use crate::weights::{EMBED, OUTPUT, Source, Weights};
use crate::{Config, Error, Tensor};

/// Where the language model sits: alone, or inside a model with several parts.
const ROOTS: [&str; 5] =
    ["model.", "language_model.model.", "model.language_model.", "model.text_model.", ""];
const HEADS: [&str; 2] = ["lm_head.weight", "language_model.lm_head.weight"];

pub(super) fn root(shards: &Shards) -> &'static str {
    let found = ROOTS.into_iter().find(|root| shards.contains(&format!("{root}norm.weight")));
    found.unwrap_or(ROOTS[0])
}

/// Takes the tensors that the config calls for.
pub(super) fn normalise(
    shards: &Shards,
    family: &Family,
    config: &Config,
    settings: &Settings,
) -> Result<BTreeMap<String, Tensor>, Error> {
    let root = root(shards);
    let head = HEADS.into_iter().find(|name| shards.contains(name)).unwrap_or(HEADS[0]);
    let tied = settings.get("tie_word_embeddings")?.unwrap_or(false);
    let (embed, output) =
        embedding_and_output(shards, &format!("{root}embed_tokens.weight"), head, tied)?;

    let mut tensors =
        Weights::gather(Source::Folder { shards, root, settings }, family, config)?.tensors;
    tensors.insert(EMBED.into(), embed.renamed(EMBED.into()));
    tensors.extend(output.map(|output| (OUTPUT.into(), output.renamed(OUTPUT.into()))));
    Ok(tensors)
}

/// When tied, either tensor may stand for both; but if both are stored and differ, transformers keeps both.
fn embedding_and_output(
    shards: &Shards,
    embed: &str,
    output: &str,
    tied: bool,
) -> Result<(Tensor, Option<Tensor>), Error> {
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
