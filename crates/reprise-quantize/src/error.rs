//! Why a model could not be quantised.

use std::io;
use std::path::PathBuf;

use reprise_formats::DType;

use crate::blocks::LIMIT;

/// Why a model could not be quantised. Each message names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum Error {
    #[error(transparent)]
    Source(#[from] reprise_formats::Error),

    #[error(
        "{path} is already quantised (it has {dtype} tensors), and a second rounding would add to its error; \
         use it as it is, or start from the model's 16-bit safetensors or 16-bit GGUF file"
    )]
    AlreadyQuantized { path: PathBuf, dtype: DType },

    #[error(
        "tensor {tensor} holds {value} in row {row}, so the model is damaged; download or convert it again"
    )]
    NotFinite { tensor: String, row: usize, value: f32 },

    #[error(
        "tensor {tensor} holds {value:e} in row {row}, and only weights within ±{LIMIT} can be quantised; \
         use the model as it is"
    )]
    TooLarge { tensor: String, row: usize, value: f32 },

    #[error("cannot write the quantised model: {0}")]
    Write(io::Error),

    #[error("cannot start a thread: {0}; use fewer threads")]
    Thread(io::Error),
}
