//! Groups of flags that mean the same in every command.

mod model;
pub mod parse;
mod sampling;
mod stopping;

pub use self::model::{Limits, ModelFlags, Runtime};
pub use self::sampling::SamplingFlags;
pub use self::stopping::Stopping;
