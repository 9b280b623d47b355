//! A part of a picture, as the encoder takes it, and the names that it is cached under.

use std::fmt;
use std::num::NonZero;
use std::sync::{Mutex, PoisonError};

use lru::LruCache;
use reprise_image::Pixels;
use sha2::{Digest, Sha256};

use crate::{Error, Result};

/// Keys from here on are tiles', and those below are tokens.
pub const FIRST_KEY: u32 = 1 << 31;
/// So many tiles keep their keys. One that has lost its key gets a new one, and so is not found in memory.
const REMEMBERED: NonZero<usize> = NonZero::new(1 << 16).unwrap();

pub struct Tile {
    pub pixels: Pixels,
    /// Of the pixels, after all resizing, and of the encoder. It names the tile on disk, and its embeddings.
    pub digest: [u8; 32],
    /// What the prefix tree has in the place of each of its tokens. No other tile ever gets it, whereas a hash this short
    /// could collide.
    pub key: u32,
}

/// The keys that an encoder's tiles have been given.
pub struct Keys(Mutex<(LruCache<[u8; 32], u32>, u32)>);

impl Default for Keys {
    fn default() -> Self {
        Self(Mutex::new((LruCache::new(REMEMBERED), FIRST_KEY)))
    }
}

impl Tile {
    pub(super) fn new(pixels: Pixels, encoder: u128, keys: &Keys) -> Result<Self> {
        let digest = Sha256::new()
            .chain_update(encoder.to_le_bytes())
            .chain_update((pixels.size().width as u64).to_le_bytes())
            .chain_update(pixels.bytes())
            .finalize()
            .into();
        let (known, next) = &mut *keys.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = *known.try_get_or_insert(digest, || {
            let spent = || {
                Error::Device("the model has been shown two billion tiles; load it again".into())
            };
            let after = next.checked_add(1).ok_or_else(spent)?;
            Ok::<_, Error>(std::mem::replace(next, after))
        })?;
        Ok(Self { pixels, digest, key })
    }
}

impl fmt::Debug for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tile").field(&self.pixels.size()).finish_non_exhaustive()
    }
}
