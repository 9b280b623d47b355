//! The server on loopback, over a real engine and the tiny Llama.

mod actor;
mod agents;
mod cancellation;
mod chat;
mod clients;
mod completions;
mod draining;
mod errors;
mod guards;
mod histories;
mod infill;
mod logprobs;
mod messages;
mod metrics;
mod ollama;
mod pictures;
mod residency;
mod responses;
mod retrieval;
mod sampling;
mod slow_clients;
mod structured;
mod support;
mod tokenizer;
