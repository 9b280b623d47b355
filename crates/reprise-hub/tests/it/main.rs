//! Resolution against a mock hub on loopback.

mod cache;
mod housekeeping;
mod mock;
mod network;
mod selection;
