//! A local LLM engine that never computes a token twice, and never lets that change the answer.
//!
//! A [`Model`] holds the weights. A [`Context`] is one conversation on the caller's thread, and an
//! [`Engine`] serves many requests together. Both keep what they have computed, and reuse it to the token. With
//! a model for retrieval, an engine [embeds](Engine::embed) or [reranks](Engine::rerank).
//!
//! ```no_run
//! use reprise::{ChatEvent, ChatRequest, Delta, Message, Model};
//!
//! let model = Model::load("HuggingFaceTB/SmolLM2-360M-Instruct")?;
//! let request = ChatRequest::new([Message::user("Why is the sky blue?")]);
//! for event in model.context()?.chat(&request)? {
//!     if let ChatEvent::Delta { delta: Delta::Text(text), .. } = event? {
//!         print!("{text}");
//!     }
//! }
//! # Ok::<(), reprise::Error>(())
//! ```

mod cache;
mod chat;
mod context;
mod device;
mod engine;
mod error;
mod generation;
mod grammar;
mod loader;
mod memory;
mod model;
mod options;
mod receipt;
mod retrieval;
mod runtime;
mod sampling;
mod scheduler;
mod storage;
mod vision;

#[doc(hidden)]
pub use crate::cache::{Miss, MissCause, Misses};
#[doc(hidden)]
pub use crate::chat::{Outline, Place, Section, may_hold_text};
#[doc(hidden)]
pub use crate::memory::{Size, at_hand as memory_at_hand};
#[doc(hidden)]
pub use crate::options::Share;
#[doc(hidden)]
pub use crate::receipt::BuiltInStage;
pub use reprise_backend::KvType;
#[doc(hidden)]
pub use reprise_text::replace_lone_surrogates;
pub use reprise_text::{Chat, Error as TextError, Message, Tokenizer};

pub use crate::chat::{
    ChatEvent, ChatFinish, ChatGeneration, ChatReply, ChatRequest, Delta, Thinking, Tool,
    ToolChoice,
};
pub use crate::context::{Context, Generation, Usage};
pub use crate::device::Device;
pub use crate::engine::{Engine, EngineOptions, Event, Reply, Request, Stats};
pub use crate::error::{Error, Result};
pub use crate::generation::{DraftCounts, Finish, GenerateOptions, Guidance, Token};
pub use crate::grammar::Grammar;
pub use crate::loader::{Activity, Loader, Progress};
pub use crate::model::{Model, ModelInfo};
pub use crate::options::{ContextOptions, Speculation};
pub use crate::receipt::{Receipt, Verdict};
pub use crate::retrieval::{
    EmbedRequest, Embeddings, Input, InputUsage, Pending, Ranked, Ranking, RerankRequest,
};
pub use crate::sampling::{Dry, Logprob, Mirostat, Sampler, Sampling, Score, Scratch, Stage, Xtc};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
struct Manual;

// The unit tests share the integration tests' helpers, which use the public API.
#[cfg(test)]
extern crate self as reprise;
#[cfg(test)]
#[allow(dead_code)]
#[path = "../tests/it/support.rs"]
mod support;
