//! Resolution against a mock hub on loopback.

mod addresses;
mod cache;
mod companions;
mod headers;
mod housekeeping;
mod mock;
mod network;
mod ollama;
mod selection;
