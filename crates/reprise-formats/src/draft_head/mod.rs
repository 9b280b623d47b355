//! Draft heads: small networks that guess a model's next tokens from its hidden vectors.

pub(crate) mod assistant;
pub(crate) mod mtp;
mod names;

use std::collections::BTreeMap;

pub use self::names::draft_head_candidates;
use crate::{Config, Error, Family, Tensor, Weights};

/// A head for multi-token prediction (MTP), or Gemma 4's assistant.
///
/// Its layers and its last norm are named as a model's. Its other tensors are these:
///
/// | in | names |
/// | --- | --- |
/// | MTP | `head.{embed_norm,hidden_norm,join}`; with several streams `head.{embed,hidden}` stand for the join |
/// | an assistant | `head.{join,back}`, and `output` |
#[derive(Clone, Debug)]
pub struct DraftHead {
    /// An assistant's layers read the model's own keys and values, and their `kv_from` is a layer of the model.
    pub is_assistant: bool,
    family: &'static Family,
    config: Config,
    tensors: BTreeMap<String, Tensor>,
}

impl DraftHead {
    /// Reads all its values, and fails if one is not a finite number.
    pub(crate) fn check_values(&self) -> Result<(), Error> {
        self.tensors.values().try_for_each(|tensor| {
            match tensor.to_f32()?.iter().all(|it| it.is_finite()) {
                true => Ok(()),
                false => Err(tensor.invalid("it holds NaN or infinity".into())),
            }
        })
    }

    /// Its sizes and tensors.
    pub fn weights(&self) -> Weights<'_> {
        Weights { graph: self.family.graph, config: &self.config, tensors: &self.tensors }
    }
}
