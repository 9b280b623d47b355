//! The parts that graphs are made of. Each takes its sizes from the config, and its extras, such as biases
//! and QK norms, from the tensors that the checkpoint has.

mod attention;
mod delta;
mod feed_forward;

pub use self::attention::Attention;
pub use self::delta::DeltaNet;
pub use self::feed_forward::{Mlp, Moe};
