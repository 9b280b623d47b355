//! The parts that graphs are made of. Each takes its sizes from the config, and its extras, such as biases
//! and QK norms, from the tensors that the checkpoint has.

mod attention;
mod convolution;
mod delta;
mod feed_forward;
mod group_norm;
mod indexer;
mod latent;
mod mamba;
mod mixer;
mod mixture;
mod ngrams;

pub use self::attention::Attention;
pub use self::feed_forward::{GatedExperts, Mlp, Moe};
pub use self::group_norm::GroupNorm;
pub use self::mixer::Mixer;
pub use self::mixture::{Connection, Mixture};
pub use self::ngrams::NgramEmbedding;
