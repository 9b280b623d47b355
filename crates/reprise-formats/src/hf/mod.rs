//! Reads the files of a Hugging Face folder, without regard to any family.

pub mod config;
pub mod modules;
pub mod rope;
pub mod shards;
pub mod suppression;
pub mod tensors;
pub mod text;
pub mod unread;

pub const CONFIG: &str = "config.json";
pub const GENERATION_CONFIG: &str = "generation_config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const WEIGHTS: &str = "model.safetensors";
pub const INDEX: &str = "model.safetensors.index.json";
