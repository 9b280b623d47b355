//! Reads the parts of a GGUF file.

pub mod extras;
pub mod header;
pub mod metadata;
pub mod ollama;
mod rope;
pub mod split;
pub mod tensors;
pub mod text;
mod unread;
