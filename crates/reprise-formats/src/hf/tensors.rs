//! Where a folder keeps its language model's tensors.

use std::path::Path;

use super::shards::Shards;
use crate::settings::Settings;
use crate::{Error, Tensor};

/// Where the language model sits: alone, or inside a model with several parts.
const ROOTS: [&str; 5] =
    ["model.", "language_model.model.", "model.language_model.", "model.text_model.", ""];
const HEADS: [&str; 2] = ["lm_head.weight", "language_model.lm_head.weight"];
/// Parts of the names of tensors that no number depends on: angles that follow from the config, scales for another
/// engine's 8-bit cache, and a trainer's notes.
const LEFTOVERS: [&str; 5] = [".rotary_emb.", ".k_scale", ".v_scale", ".kv_scale", "._extra_state"];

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

/// Refuses a tensor that was not read although it belongs to a part that runs, such as a bias or a scale. Those of
/// other parts, such as an image encoder or a draft layer after the last of the `layers`, do not matter.
pub(crate) fn refuse_unread(shards: &Shards, layers: usize, folder: &Path) -> Result<(), Error> {
    let root = root(shards);
    for name in shards.unread() {
        let matters = is_in_a_part_that_runs(name, root, layers)
            && !LEFTOVERS.iter().any(|part| name.contains(part));
        if matters && !(name.ends_with(".bias") && shards.may_be_all_zeros(name)) {
            return Err(Error::unsupported(folder, format!("the extra tensor {name}")));
        }
    }
    Ok(())
}

fn is_in_a_part_that_runs(name: &str, root: &str, layers: usize) -> bool {
    let mut parts = name.strip_prefix(root).unwrap_or_default().split('.');
    match parts.next() {
        Some("layers") => parts.next().is_some_and(|n| n.parse().is_ok_and(|n: usize| n < layers)),
        Some("embed_tokens" | "norm") => true,
        _ => HEADS.iter().any(|head| name.starts_with(head.trim_end_matches("weight"))),
    }
}
