//! The GGUF format, without regard to any family. `read` and `write` share only the names in `spec`.

pub mod read;
pub mod spec;
pub mod write;
