//! The parts of the cache that share nothing.

use reprise_backend::Adapter;

/// Sequences share work only within one partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Partition {
    /// Keeps clients from learning of each other's prompts.
    pub scope: u64,
    /// Each gives other numbers for the same tokens.
    pub adapter: Option<Adapter>,
    /// Its work is dropped with its last sequence, and never reaches the disk.
    pub is_transient: bool,
}

impl Partition {
    /// That of the base model in a scope.
    pub fn base(scope: u64) -> Self {
        Self { scope, ..Self::default() }
    }

    /// Makes hashes of the same text differ between partitions.
    pub fn seed(self) -> u64 {
        self.scope ^ self.adapter.map_or(0, |adapter| (adapter.0 as u64 + 1) << 32)
    }
}
