//! The fingerprint as a receipt has it: in parts, so that a difference can be named.

use reprise_backend::Adapter;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::VERSION;
use crate::{Model, Result};

/// The characters of a receipt's value that a verdict repeats.
const SHOWN: usize = 200;

/// An earlier part may show in a later one's value, so they are compared in this order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FingerprintParts {
    arithmetic: String,
    architecture: String,
    weights: String,
    /// With the tokens that end an answer, and those that are never chosen.
    vocabulary: String,
    kv: String,
    /// `long` if the context limit chooses a model's other RoPE factors.
    rope: String,
    adapter: Option<String>,
    /// That of the encoder, if the prompt has pictures.
    vision: Option<String>,
}

fn hex(digest: u128) -> String {
    format!("{digest:032x}")
}

impl FingerprintParts {
    pub fn has_vision(&self) -> bool {
        self.vision.is_some()
    }

    /// The name of the first part that differs, with this one's value and the other's.
    pub fn first_difference(&self, other: &Self) -> Option<(&'static str, String, String)> {
        let shown =
            |value: Option<&String>| value.map_or("none".into(), |it| format!("{it:.SHOWN$}"));
        let mut pairs = self.listed().into_iter().zip(other.listed());
        let ((name, own), (_, others)) = pairs.find(|(own, others)| own != others)?;
        Some((name, shown(own), shown(others)))
    }

    fn listed(&self) -> [(&'static str, Option<&String>); 8] {
        let Self { arithmetic, architecture, weights, vocabulary, kv, rope, adapter, vision } =
            self;
        [
            ("arithmetic", Some(arithmetic)),
            ("architecture", Some(architecture)),
            ("weights", Some(weights)),
            ("vocabulary", Some(vocabulary)),
            ("kv", Some(kv)),
            ("rope", Some(rope)),
            ("adapter", adapter.as_ref()),
            ("vision", vision.as_ref()),
        ]
    }
}

impl Model {
    /// For a context of this `limit`. With pictures it loads the vision encoder, if the model has one.
    pub(crate) fn fingerprint_parts(
        &self,
        limit: usize,
        adapter: Option<Adapter>,
        has_pictures: bool,
    ) -> Result<FingerprintParts> {
        let (loaded, tokenizer) = (&self.0, self.tokenizer());
        let vocabulary = format!(
            "{} {:?} {:?} {:?}",
            self.vocabulary_digest(),
            tokenizer.end_tokens(),
            tokenizer.suppressed_tokens(),
            tokenizer.suppressed_first_tokens()
        );
        let encoder = (has_pictures && self.sight().is_ok()).then(|| self.vision_encoder());
        Ok(FingerprintParts {
            arithmetic: format!("{}, graphs {VERSION}", loaded.backend.arithmetic()),
            architecture: format!("{} {}", self.info().architecture, hex(loaded.architecture)),
            weights: hex(loaded.weights),
            vocabulary: hex(xxh3_128(vocabulary.as_bytes())),
            kv: loaded.kv.name().into(),
            rope: if self.network().is_long(limit) { "long" } else { "usual" }.into(),
            adapter: adapter.map(|adapter| hex(loaded.adapters.digests[adapter.0])),
            vision: encoder.transpose()?.map(|encoder| hex(encoder.catalogue.fingerprint())),
        })
    }

    /// The name of the adapter that these parts have, or failing that of any, so that a verdict shows how it differs.
    pub(crate) fn adapter_in(&self, parts: &FingerprintParts) -> Option<&str> {
        let (wanted, adapters) = (parts.adapter.as_ref()?, &self.0.adapters);
        let same = adapters.names.iter().find(|(_, it)| hex(adapters.digests[it.0]) == *wanted);
        same.or(adapters.names.first()).map(|(name, _)| &**name)
    }
}
