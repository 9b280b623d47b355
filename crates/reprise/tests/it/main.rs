//! Tests of the public API, on real models.

mod adapters;
mod chat;
mod disk_cache;
mod draft_heads;
mod exact;
mod faithful;
mod files;
mod generation;
mod gpu;
mod grammar;
mod identity;
mod loader;
mod misses;
mod misuse;
mod pictures;
mod post_sampling;
mod receipts;
mod replicas;
mod retrieval;
mod reuse;
mod snapshots;
mod speculation;
mod state;
mod streaming;
mod support;
mod suppression;
