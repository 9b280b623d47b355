//! The model families: a file for each, and the one registry. docs/models.md says how to add one.

mod blocks;
pub mod classifier;
pub mod family;

mod bert;
mod embedding_gemma;
mod gemma3;
mod gemma4;
mod gemma4_unified;
mod gpt_oss;
mod llama;
mod mistral;
mod mixtral;
mod modern_bert;
mod nomic_bert;
mod phi3;
mod qwen2;
pub mod qwen3;
pub mod qwen3_5;
mod qwen3_5_moe;
mod qwen3_moe;
pub mod qwen3_vl;
mod smollm3;

use self::family::Family;
use crate::Error;
use crate::settings::Settings;

const FAMILIES: &[Family] = &[
    llama::LLAMA,
    mistral::MISTRAL,
    mixtral::MIXTRAL,
    qwen2::QWEN2,
    qwen3::QWEN3,
    qwen3_moe::QWEN3_MOE,
    qwen3_vl::QWEN3_VL,
    qwen3_vl::QWEN3_VL_MOE,
    smollm3::SMOLLM3,
    phi3::PHI3,
    qwen3_5::QWEN3_5,
    qwen3_5_moe::QWEN3_5_MOE,
    gpt_oss::GPT_OSS,
    gemma3::GEMMA3,
    gemma4::GEMMA4,
    gemma4_unified::GEMMA4_UNIFIED,
    bert::BERT,
    bert::ROBERTA,
    nomic_bert::NOMIC_BERT,
    modern_bert::MODERN_BERT,
    embedding_gemma::EMBEDDING_GEMMA,
];

/// The family of a folder with this config.json.
pub(crate) fn of_config(settings: &Settings) -> Result<&'static Family, Error> {
    let model_type = settings.require("model_type")?;
    if embedding_gemma::is_stored_as_gemma3(model_type, settings)? {
        return Ok(&embedding_gemma::EMBEDDING_GEMMA);
    }
    let found = FAMILIES.iter().find(|family| family.model_types.contains(&model_type));
    found.ok_or_else(|| unsupported(model_type))
}

/// The family of a GGUF file with this `general.architecture`.
pub(crate) fn of_gguf(architecture: &str, metadata: &Settings) -> Result<&'static Family, Error> {
    let name =
        if mixtral::is_stored_as_llama(architecture, metadata)? { "mixtral" } else { architecture };
    let found = FAMILIES.iter().find(|family| family.gguf_architectures.contains(&name));
    found.ok_or_else(|| unsupported(architecture))
}

fn unsupported(name: &str) -> Error {
    let mut names: Vec<_> = FAMILIES.iter().map(|family| family.name).collect();
    names.dedup();
    Error::UnsupportedArchitecture { name: name.into(), supported: names.join(", ") }
}
