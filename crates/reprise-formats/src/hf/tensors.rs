//! Where a folder keeps its language model's tensors.

use std::path::Path;

use super::shards::Shards;
use crate::settings::Settings;
use crate::{Error, Tensor};

/// Where the network sits: alone, or inside a model with several parts.
#[rustfmt::skip]
pub(crate) const ROOTS: [&str; 9] = [
    "model.", "language_model.model.", "model.language_model.", "model.text_model.", "",
    "bert.", "roberta.", "nomic_bert.", "backbone.",
];
const HEADS: [&str; 2] = ["lm_head.weight", "language_model.lm_head.weight"];
/// Parts of the names of tensors that no number depends on: angles and ids that follow from the config, scales for
/// another engine's 8-bit cache, and a trainer's notes.
#[rustfmt::skip]
const LEFTOVERS: [&str; 7] = [
    ".rotary_emb.", ".position_ids", ".token_type_ids", ".k_scale", ".v_scale", ".kv_scale", "._extra_state",
];

/// What a family calls the parts of its network.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Names {
    pub embed: &'static str,
    pub layers: &'static str,
}

impl Names {
    pub const USUAL: Self = Self { embed: "embed_tokens", layers: "layers" };

    /// What the names of the network's tensors start with.
    pub fn root(self, shards: &Shards) -> &'static str {
        // A language model may store its embedding only as its output head.
        let mark = if self == Self::USUAL { "norm" } else { self.embed };
        let find =
            |mark| ROOTS.into_iter().find(|root| shards.contains(&format!("{root}{mark}.weight")));
        find(mark).or_else(|| find(self.embed)).unwrap_or(ROOTS[0])
    }

    /// The embedding's whole name.
    pub fn embedding(self, shards: &Shards) -> String {
        format!("{}{}.weight", self.root(shards), self.embed)
    }
}

/// When tied, either tensor may stand for both; but if both are stored and differ, transformers keeps both.
pub(crate) fn embedding_and_output(
    shards: &Shards,
    names: Names,
    settings: &Settings,
) -> Result<(Tensor, Option<Tensor>), Error> {
    let embed = &names.embedding(shards);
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
pub(crate) fn refuse_unread(
    shards: &Shards,
    names: Names,
    layers: usize,
    folder: &Path,
) -> Result<(), Error> {
    let root = names.root(shards);
    for name in shards.unread() {
        let matters = is_in_a_part_that_runs(name, root, names, layers)
            && !LEFTOVERS.iter().any(|part| name.contains(part));
        if matters && !(name.ends_with(".bias") && shards.may_be_all_zeros(name)) {
            return Err(Error::unsupported(folder, format!("the extra tensor {name}")));
        }
    }
    Ok(())
}

fn is_in_a_part_that_runs(name: &str, root: &str, names: Names, layers: usize) -> bool {
    let inner = name.strip_prefix(root).unwrap_or_default();
    if let Some(numbered) = inner.strip_prefix(names.layers).and_then(|it| it.strip_prefix('.')) {
        return numbered
            .split('.')
            .next()
            .is_some_and(|n| n.parse().is_ok_and(|n: usize| n < layers));
    }
    matches!(inner.split('.').next(), Some("embed_tokens" | "embeddings" | "norm"))
        || names == Names::USUAL
            && HEADS.iter().any(|head| name.starts_with(head.trim_end_matches("weight")))
}
