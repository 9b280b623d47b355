//! Why a model could not be read.

use std::path::{Path, PathBuf};

use crate::DType;

/// Why a model could not be read. Each message names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum Error {
    #[error("cannot read {path}: {cause}")]
    Io { path: PathBuf, cause: std::io::Error },

    #[error("{path} is missing; {remedy}")]
    MissingFile { path: PathBuf, remedy: &'static str },

    #[error(
        "{path} is not a model; give a .gguf file, or a folder with config.json and safetensors weights"
    )]
    NotAModel { path: PathBuf },

    #[error("{path} is {what}, and cannot run alone; use the model that it belongs to")]
    Companion { path: PathBuf, what: String },

    #[error(
        "{path} is a LoRA adapter, and cannot run alone; name the model that it was trained on, and add the \
         adapter with `--lora` or the loader's option"
    )]
    OnlyAdapter { path: PathBuf },

    #[error(
        "{path} is not an adapter; give a folder with adapter_config.json and adapter_model.safetensors, or a \
         .gguf file from llama.cpp's convert_lora_to_gguf.py"
    )]
    NotAnAdapter { path: PathBuf },

    #[error(
        "{path} uses {feature}, which is not supported in an adapter; merge the adapter into its model, as PEFT's \
         merge_and_unload does, and load the result"
    )]
    UnsupportedAdapter { path: PathBuf, feature: String },

    #[error(
        "{path} does not fit this model: {problem}; use it with the model that it was trained on"
    )]
    AdapterMismatch { path: PathBuf, problem: String },

    #[error("{path} has changed since the model was loaded; load the model again")]
    Changed { path: PathBuf },
    #[error(
        "{path} has changed since the model was loaded, if only in its name, links or permissions; load the model again"
    )]
    StampChanged { path: PathBuf },
    #[error(
        "{path} is not a draft head for the family {family}; give the model's own MTP file or assistant"
    )]
    NotADraftHead { path: PathBuf, family: &'static str },
    #[error("{path} is not a vision encoder; give the GGUF file that has mmproj in its name")]
    NotAnEncoder { path: PathBuf },

    #[error(
        "{path} is another model's vision encoder: {problem}; use this model's own mmproj file"
    )]
    OtherEncoder { path: PathBuf, problem: String },

    #[error(
        "the encoder lies in the model's file in a form of Ollama's that cannot be read ({cause}); get the model's \
         mmproj file from the hub, and name it with --mmproj"
    )]
    OllamasEncoder { cause: Box<Error> },

    #[error("{folder} holds several GGUF models ({}); give the path of one", names.join(", "))]
    SeveralModels { folder: PathBuf, names: Vec<String> },

    #[error("{path} is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder")]
    LfsPointer { path: PathBuf },

    #[error(
        "{path} is cut off: it has {actual} bytes and needs at least {needed}; download it again"
    )]
    Truncated { path: PathBuf, needed: u64, actual: u64 },

    #[error("{path} is not valid: {problem}; download or convert it again")]
    Malformed { path: PathBuf, problem: String },

    #[error("the architecture `{name}` is not supported; use a model of one of these: {supported}")]
    UnsupportedArchitecture { name: String, supported: String },

    #[error(
        "tensor {tensor} has the type {dtype}, which is not supported; use a file of this model with only \
         these types: {}",
        DType::ALL.map(DType::name).join(", ")
    )]
    UnsupportedTensorType { tensor: String, dtype: String },

    #[error("{path} uses {feature}, which is not supported; use a model or a file without it")]
    Unsupported { path: PathBuf, feature: String },

    #[error("GGUF cannot describe {what}; run this model from its folder, without quantising it")]
    NotForGguf { what: String },

    #[error(
        "the model has no tensor {name}; its weights are incomplete or do not belong to its config"
    )]
    MissingTensor { name: String },

    #[error(
        "the model's head lacks the tensor {name}, so its results would be wrong; llama.cpp's converter leaves some \
         out, so use the model's safetensors, with a suffix like :Q8_0 for a smaller file"
    )]
    IncompleteHead { name: String },

    #[error(
        "tensor {name} has the shape {actual:?}, but the config implies {expected:?}; they do not belong together"
    )]
    WrongShape { name: String, expected: Vec<usize>, actual: Vec<usize> },

    #[error("tensor {name}: {problem}")]
    InvalidTensor { name: String, problem: String },
}

impl Error {
    pub(crate) fn io(path: &Path, cause: std::io::Error) -> Self {
        Self::Io { path: path.into(), cause }
    }

    pub(crate) fn malformed(path: &Path, problem: impl ToString) -> Self {
        Self::Malformed { path: path.into(), problem: problem.to_string() }
    }

    pub(crate) fn unsupported(path: &Path, feature: impl Into<String>) -> Self {
        Self::Unsupported { path: path.into(), feature: feature.into() }
    }
}
