//! A model's LoRA adapters, by name.

use reprise_backend::Adapter;

use crate::{Error, Model, Result};

/// Those that a model was loaded with.
#[derive(Default)]
pub struct Adapters {
    /// In the order in which they were given. Names for the same contents have the same adapter.
    pub names: Vec<(String, Adapter)>,
    /// By adapter, a hash of all its updates.
    pub digests: Vec<u128>,
    /// The most that their weights take in memory.
    pub bytes: u64,
}

impl Model {
    /// The adapter with this name, or none for the base model.
    pub(crate) fn adapter(&self, name: Option<&str>) -> Result<Option<Adapter>> {
        let Some(name) = name else { return Ok(None) };
        if let Some(known) = self.0.adapters.names.iter().find(|known| known.0 == name) {
            return Ok(Some(known.1));
        }
        let expected = match self.info().adapters.join(", ") {
            none if none.is_empty() => {
                "left out, since the model was loaded without adapters".into()
            }
            names => format!("left out or one of {names}"),
        };
        Err(Error::Setting { name: "adapter", value: format!("{name:?}"), expected })
    }

    /// Everything that a sequence can run with: no adapter, or one of them.
    pub(crate) fn variants(&self) -> impl Iterator<Item = Option<Adapter>> {
        std::iter::once(None).chain((0..self.0.adapters.digests.len()).map(Adapter).map(Some))
    }

    /// What a `fingerprint` of the base model becomes with an adapter.
    pub(crate) fn adapted(&self, fingerprint: u128, adapter: Option<Adapter>) -> u128 {
        adapter.map_or(fingerprint, |adapter| {
            super::fingerprint::adapted(fingerprint, self.0.adapters.digests[adapter.0])
        })
    }
}
