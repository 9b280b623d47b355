//! Whose request this is, and with whom it shares cached work.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use ring::digest::{Digest, SHA256, digest};

use crate::error::{Error, Result};
use crate::fields::Fields;

/// Stands for an API key. Requests share cached work and stored responses only within a scope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope(pub u64);

impl Scope {
    /// The disk cache depends on this staying the same. 0 is the scope of a server without keys.
    pub fn of(digest: &Digest) -> Self {
        let first = digest.as_ref().first_chunk().expect("a digest has 32 bytes");
        Self(u64::from_be_bytes(*first).max(1))
    }
}

impl<S: Sync> FromRequestParts<S> for Scope {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(parts.extensions.get().copied().unwrap_or_default())
    }
}

/// The part of every cache that a request uses.
#[derive(Clone, Copy)]
pub struct Caching {
    /// The engine's scope.
    pub scope: u64,
    /// No other request has that scope, so nothing is kept for it.
    pub is_off: bool,
}

impl Caching {
    /// `cache_salt` divides a key's part further, and `cache_prompt` can switch it off.
    pub fn read(key: Scope, fields: &mut Fields<'_>) -> Result<Self> {
        let salt: Option<String> = fields.take("cache_salt")?;
        let is_off = fields.take("cache_prompt")? == Some(false);
        let scope = match salt {
            Some(salt) if salt.is_empty() => {
                return Err(Error::invalid(
                    "cache_salt",
                    "is empty; give a secret text, or leave it out",
                ));
            }
            _ if is_off => RandomState::new().hash_one(()),
            // No key has a zero byte, so no salt can give a key's scope.
            Some(salt) => Scope::of(&digest(&SHA256, format!("\0{}\0{salt}", key.0).as_bytes())).0,
            None => key.0,
        };
        Ok(Self { scope, is_off })
    }
}
