//! The crate against files written by transformers, llama.cpp's converter and gguf-py.

mod blocks;
mod encoding;
mod export;
mod families;
mod folders;
mod gguf;
mod gguf_writer;
mod mutation;
mod preview;
mod published;
mod rewrite;
mod rope;
mod scales;
mod support;
mod tensors;
mod text;
mod unread;
