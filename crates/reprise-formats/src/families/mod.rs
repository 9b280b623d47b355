//! How each format spells the settings and tensors of each model family.

mod blocks;
mod gemma3;
mod gemma4;
mod gpt_oss;
mod llama;
mod mistral;
mod phi3;
mod qwen;
mod qwen3_5;
mod smollm3;
#[cfg(test)]
mod tests;

use crate::export::Network;
use crate::gguf::Metadata;
use crate::settings::Settings;
use crate::weights::Weights;
use crate::{Config, Error, Layer};

const FAMILIES: &[Family] = &[
    llama::LLAMA,
    mistral::MISTRAL,
    mistral::MIXTRAL,
    qwen::QWEN2,
    qwen::QWEN3,
    qwen::QWEN3_MOE,
    smollm3::SMOLLM3,
    phi3::PHI3,
    qwen3_5::DENSE,
    qwen3_5::MOE,
    gpt_oss::GPT_OSS,
    gemma3::GEMMA3,
    gemma4::GEMMA4,
    gemma4::UNIFIED,
];

/// A family's readers take the settings that it honours; each format then refuses those that were left unread.
pub(crate) struct Family {
    pub name: &'static str,
    /// `model_type` in config.json.
    pub hf: &'static [&'static str],
    /// `general.architecture` in GGUF.
    pub gguf: &'static [&'static str],
    /// The one that its files are given.
    pub written_as: &'static str,
    /// Where its config class in transformers differs from Llama's, as JSON. Nested configs are saved without these.
    pub defaults: &'static str,
    pub from_json: fn(&Settings) -> Result<Config, Error>,
    pub from_gguf: fn(&Metadata) -> Result<Config, Error>,
    /// Writes the keys that not all families have.
    pub to_gguf: fn(&mut Network) -> Result<(), Error>,
    /// Gathers a layer's tensors after its first norm.
    pub layer: fn(&mut Weights, &Layer) -> Result<(), Error>,
    /// Gathers any tensors outside the layers but the embedding, the last norm and the output.
    pub others: fn(&mut Weights) -> Result<(), Error>,
    /// Whether transformers multiplies by one plus a norm's weight.
    pub adds_one_to_norms: bool,
}

impl Family {
    /// The family that a format, whose column is `spellings`, calls `name`.
    pub fn find(
        name: &str,
        spellings: fn(&Family) -> &'static [&'static str],
    ) -> Result<&'static Family, Error> {
        let found = FAMILIES.iter().find(|family| spellings(family).contains(&name));
        found.ok_or_else(|| Error::UnsupportedArchitecture { name: name.into() })
    }
}

pub(crate) fn names() -> String {
    let mut names: Vec<_> = FAMILIES.iter().map(|family| family.name).collect();
    names.dedup();
    names.join(", ")
}

/// Whether layer `n` is the last of each `period`. A period of zero never ends.
fn ends_period(n: usize, period: usize) -> bool {
    (n + 1).is_multiple_of(period)
}
