//! Resolution against a mock hub on loopback.

mod cache;
mod mock;
mod network;
mod selection;
