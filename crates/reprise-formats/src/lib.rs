//! Internal to reprise: model files as one normalised checkpoint.
//!
//! [`Checkpoint::open`] reads a Hugging Face folder or a GGUF file and hides which it was: one [`Config`], one set
//! of tensor names, one row order. It reads headers; weights stay on disk until a [`Tensor`] is asked for its rows.

mod assets;
mod checkpoint;
mod config;
mod dtype;
mod encoding;
mod error;
pub mod export;
mod families;
mod file;
mod gguf;
mod hf;
mod locate;
mod pre_tokenizers;
mod rope;
mod sampling;
mod settings;
mod tensor;
mod weights;

pub use assets::{GgufVocabulary, TextAssets, TokenKind, Vocabulary};
pub use checkpoint::Checkpoint;
pub use config::{Attention, Config, Delta, Experts, Layer, Mixer};
pub use dtype::{DType, IQ4_VALUES, MXFP4_VALUES};
pub use encoding::{EncodingError, decode_text};
pub use error::Error;
pub use pre_tokenizers::{GPT2_PATTERN, PreTokenizer};
pub use rope::Rope;
pub use sampling::SamplingDefaults;
pub use tensor::Tensor;
