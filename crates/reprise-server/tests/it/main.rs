//! The server on loopback, over a real engine and the tiny Llama.

mod cancellation;
mod completions;
mod errors;
mod logprobs;
mod sampling;
mod support;
