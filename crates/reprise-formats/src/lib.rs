//! Internal to reprise: model files as one normalised checkpoint.
//!
//! [`Checkpoint::open`] reads a Hugging Face folder or a GGUF file and hides which it was: one [`Config`], one set
//! of tensor names, one row order. It reads headers; weights stay on disk until a [`Tensor`] is asked for its rows.
//!
//! A module imports only from its own row and the rows below, and never in a circle.
//!
//! | modules | their job |
//! | --- | --- |
//! | `export` | turns a model, or its vision encoder, into the contents of a GGUF file |
//! | `vision` | reads a checkpoint's vision encoder, and says how its pictures are cut and laid out |
//! | `adapter` | reads a LoRA adapter of either format, and fits it to a checkpoint |
//! | `open`, `checkpoint` | find a model's format and family, and put its checkpoint together |
//! | `draft_head` | reads the head that drafts a model's next tokens |
//! | `families` | a file for each family: its settings and its tensors' names in both formats |
//! | `tensor_map` | takes the tensors that a family names from either format |
//! | `hf`, `gguf` | the two formats, without regard to any family |
//! | `config`, `activation`, `rope`, `graph`, `pooler`, `weights`, `tensor`, `assets`, `pre_tokenizers`, `sampling` | the parts of a model, whatever its format |
//! | `settings`, `file`, `encoding`, `error`, `dtype` | reading files and values |

mod activation;
mod adapter;
mod assets;
mod checkpoint;
mod config;
mod draft_head;
mod dtype;
mod encoding;
mod error;
pub mod export;
mod families;
mod file;
mod gguf;
mod graph;
mod hf;
mod open;
mod pooler;
mod pre_tokenizers;
mod rope;
mod sampling;
mod settings;
mod tensor;
mod tensor_map;
mod vision;
mod weights;

pub use activation::Activation;
pub use adapter::{AdapterFiles, LowRank, Update};
pub use assets::{GgufVocabulary, SuppressedTokens, TextAssets, TokenKind, Vocabulary};
pub use checkpoint::Checkpoint;
pub use config::{
    Attention, Clamp, Config, Delta, Encoder, Experts, Indexer, Latent, Layer, MAX_EXPERTS, Mamba,
    Mixer, Multipliers, Ngrams, Sigmoid, Streams, Temperature,
};
pub use draft_head::{DraftHead, draft_head_candidates};
pub use dtype::{DType, IQ4_VALUES, MXFP4_VALUES, codebooks};
pub use encoding::{EncodingError, decode_text};
pub use error::Error;
pub use families::family::Family;
pub use file::{ON_DISK, ReadAt, Remote};
pub use graph::Graph;
pub use open::companion::is_model;
pub use pooler::{Pooler, Pooling, Question, Stage, Task};
pub use pre_tokenizers::{GPT2_PATTERN, PreTokenizer};
pub use rope::{Rope, RopeFrequencies};
pub use sampling::SamplingDefaults;
pub use tensor::{Origin, Scales, Tensor};
pub use vision::{
    Axes, BothWays, Merging, Part, Sizing, Tiling, Vision, VisionConfig, VisionRope,
    mmproj_candidates, own_mmproj,
};
pub use weights::Weights;
