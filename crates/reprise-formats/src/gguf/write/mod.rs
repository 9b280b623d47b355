//! Encodes the parts of a GGUF file's header.

pub mod extras;
pub mod header;
pub mod keys;
pub mod metadata;
pub mod pooler;
mod rope;
pub mod sampling;
pub mod text;
