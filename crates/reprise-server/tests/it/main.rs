//! The server on loopback, over a real engine and the tiny Llama.

mod cancellation;
mod completions;
mod draining;
mod errors;
mod guards;
mod logprobs;
mod metrics;
mod sampling;
mod slow_clients;
mod support;
