//! API keys, and the scope that each stands for.

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;

use crate::error::{Error, Result};
use crate::scope::Scope;

/// Digests are compared, so the time that it takes tells nothing of a key, not even its length.
pub struct Keys(Vec<Digest>);

impl Keys {
    pub fn new(keys: &[String]) -> Self {
        Self(keys.iter().map(|key| hash(key)).collect())
    }

    /// Some clients fill both headers, one with a placeholder, so either may hold the key.
    pub fn scope(&self, headers: &HeaderMap) -> Result<Scope> {
        if self.0.is_empty() {
            return Ok(Scope::default());
        }
        let text = |name: &str| headers.get(name)?.to_str().ok();
        let bearer = text(AUTHORIZATION.as_str()).and_then(|value| {
            let (scheme, key) = value.split_once(' ')?;
            scheme.eq_ignore_ascii_case("bearer").then_some(key.trim())
        });
        let mut offered = bearer.into_iter().chain(text("x-api-key")).map(hash);
        offered.find(|offer| self.has(offer)).as_ref().map(Scope::of).ok_or(Error::Unauthorized)
    }

    fn has(&self, offer: &Digest) -> bool {
        self.0.iter().fold(0, |found, key| found | key.as_ref().ct_eq(offer.as_ref()).unwrap_u8())
            == 1
    }
}

fn hash(key: &str) -> Digest {
    digest(&SHA256, key.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_is_the_start_of_the_keys_sha256() {
        assert_eq!(Scope::of(&hash("abc")), Scope(0xba78_16bf_8f01_cfea));
    }
}
