//! The model families: a file for each, and the one registry. docs/models.md says how to add one.

mod blocks;
pub mod classifier;
pub mod family;
mod mamba;
mod ngrams;

mod bert;
mod deepseek_v3;
mod embedding_gemma;
mod gemma2;
mod gemma3;
pub mod gemma4;
mod gemma4_unified;
mod glm4_moe;
mod gpt_oss;
mod granite;
mod lfm2;
mod lfm3;
mod llama;
mod ministral3;
mod mistral;
mod mixtral;
mod modern_bert;
mod muse_glimmer;
mod nemotron_h;
mod nomic_bert;
mod phi3;
mod qwen2;
pub mod qwen3;
pub mod qwen3_5;
mod qwen3_5_moe;
mod qwen3_moe;
pub mod qwen3_next;
pub mod qwen3_vl;
pub mod qwen4_exp;
mod smollm3;

use self::family::Family;
use crate::Error;
use crate::settings::Settings;

const FAMILIES: &[Family] = &[
    llama::LLAMA,
    mistral::MISTRAL,
    ministral3::MINISTRAL3,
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
    qwen3_next::QWEN3_NEXT,
    qwen4_exp::QWEN4_EXP,
    gpt_oss::GPT_OSS,
    gemma2::GEMMA2,
    gemma3::GEMMA3,
    gemma4::GEMMA4,
    gemma4_unified::GEMMA4_UNIFIED,
    muse_glimmer::MUSE_GLIMMER,
    granite::GRANITE,
    granite::GRANITE_MOE,
    granite::GRANITE_HYBRID,
    lfm2::LFM2,
    lfm2::LFM2_MOE,
    lfm3::LFM3,
    nemotron_h::NEMOTRON_H,
    nemotron_h::NEMOTRON_H_MOE,
    glm4_moe::GLM4_MOE,
    deepseek_v3::DEEPSEEK_V3,
    deepseek_v3::GLM4_MOE_LITE,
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
    if nemotron_h::has_experts(model_type, settings)? {
        return Ok(&nemotron_h::NEMOTRON_H_MOE);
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
