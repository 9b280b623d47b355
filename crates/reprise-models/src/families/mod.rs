//! What a layer does in each family.

mod gemma3;
mod gemma4;
mod llama;
mod mixtral;
mod qwen3_5;

use reprise_backend::{Batch, Executor};

use crate::Error;
use crate::blocks::Step;
use crate::loader::Loader;

/// Loads the layers, and whatever else lies between the embedding and the final norm.
type Load = fn(&mut Loader<'_>) -> Result<Vec<Box<dyn Layer>>, Error>;

/// Every family, by its normalised architecture name.
pub const FAMILIES: &[(&str, Load)] = &[
    ("gemma3", gemma3::load),
    ("gemma4", gemma4::load),
    ("gpt_oss", mixtral::load),
    ("llama", llama::load),
    ("mistral", llama::load),
    ("mixtral", mixtral::load),
    ("phi3", llama::load),
    ("qwen2", llama::load),
    ("qwen3", llama::load),
    ("qwen3_5", qwen3_5::load),
    ("qwen3_5_moe", qwen3_5::load),
    ("qwen3_moe", mixtral::load),
    ("smollm3", llama::load),
];

/// Something that acts on the residual stream.
pub trait Layer: Send + Sync {
    fn apply(&self, step: &mut Step<'_>);

    /// See [`crate::Network::replay`].
    fn replay(&self, _ops: &mut dyn Executor, _guesses: &Batch) {}
}
