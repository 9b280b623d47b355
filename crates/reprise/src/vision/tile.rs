//! A part of a picture, as the encoder takes it, and the names that it is cached under.

use std::fmt;
use std::num::NonZero;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use lru::LruCache;
use reprise_formats::Tiling;
use reprise_image::{Pixels, Size};
use sha2::{Digest as _, Sha256};

use crate::{Error, Result};

/// Keys from here on are tiles', and those below are tokens.
pub const FIRST_KEY: u32 = 1 << 31;
/// So many files are known, and so many tiles keep their keys. A tile that gets a new key is not found in memory.
const REMEMBERED: NonZero<usize> = NonZero::new(1 << 16).unwrap();

type Digest = [u8; 32];

pub struct Tile {
    pub size: Size,
    /// Of the pixels, after all resizing, and of the encoder. It names the tile on disk, and its embeddings.
    pub digest: Digest,
    /// What the prefix tree has in the place of each of its tokens. No other tile ever gets it, whereas a hash this short
    /// could collide.
    pub key: u32,
    content: Content,
}

enum Content {
    Pixels(Pixels),
    /// The tile with this number of a file that has been seen before. Most often its work is cached, and nothing needs it.
    Known(Arc<KnownFile>, usize),
}

struct KnownFile {
    bytes: Vec<u8>,
    tiling: Tiling,
    tiles: OnceLock<Vec<Pixels>>,
}

/// Names one encoder's tiles.
pub struct Catalogue {
    /// The encoder's fingerprint.
    encoder: u128,
    names: Mutex<Names>,
}

struct Names {
    /// The digests of a file's tiles, by its scope, its tiling and its own hash. So a chat's old pictures are not decoded at
    /// every turn.
    files: LruCache<(u64, Tiling, Digest), Vec<Digest>>,
    keys: LruCache<Digest, u32>,
    next_key: u32,
}

impl Tile {
    /// This may have to decode the whole picture.
    pub fn pixels(&self) -> &Pixels {
        match &self.content {
            Content::Pixels(pixels) => pixels,
            Content::Known(file, index) => {
                let decode =
                    || Pixels::decode(&file.bytes).expect("the same bytes were decoded before");
                &file.tiles.get_or_init(|| file.tiling.cut(decode()))[*index]
            }
        }
    }
}

impl Catalogue {
    pub fn new(encoder: u128) -> Self {
        let (files, keys) = (LruCache::new(REMEMBERED), LruCache::new(REMEMBERED));
        Self { encoder, names: Mutex::new(Names { files, keys, next_key: FIRST_KEY }) }
    }

    /// The encoder's.
    pub fn fingerprint(&self) -> u128 {
        self.encoder
    }

    /// `pixels` have a size that the encoder takes.
    pub fn tile(&self, pixels: Pixels) -> Result<Arc<Tile>> {
        let digest = Sha256::new()
            .chain_update(self.encoder.to_le_bytes())
            .chain_update((pixels.size().width as u64).to_le_bytes())
            .chain_update(pixels.bytes());
        self.named(pixels.size(), digest.finalize().into(), Content::Pixels(pixels))
    }

    /// The tiles of a picture's file. `refuse` makes the error if it cannot be decoded.
    pub fn tiles(
        &self,
        scope: u64,
        bytes: &[u8],
        tiling: &Tiling,
        refuse: impl FnOnce(reprise_image::Error) -> Error,
    ) -> Result<Vec<Arc<Tile>>> {
        let (size, name) =
            (tiling.tile_size(), (scope, tiling.clone(), Sha256::digest(bytes).into()));
        let known = self.names().files.get(&name).cloned();
        if let Some(digests) = known {
            let file =
                Arc::new(KnownFile { bytes: bytes.into(), tiling: name.1, tiles: OnceLock::new() });
            let tile =
                |(index, digest)| self.named(size, digest, Content::Known(file.clone(), index));
            return digests.into_iter().enumerate().map(tile).collect();
        }
        let cut = tiling.cut(Pixels::decode(bytes).map_err(refuse)?);
        let tiles = cut.into_iter().map(|pixels| self.tile(pixels)).collect::<Result<Vec<_>>>()?;
        self.names().files.put(name, tiles.iter().map(|tile| tile.digest).collect());
        Ok(tiles)
    }

    fn named(&self, size: Size, digest: Digest, content: Content) -> Result<Arc<Tile>> {
        let Names { keys, next_key, .. } = &mut *self.names();
        let spent =
            || Error::Device("the model has been shown two billion tiles; load it again".into());
        let key = *keys.try_get_or_insert(digest, || {
            let after = next_key.checked_add(1).ok_or_else(spent)?;
            Ok::<_, Error>(std::mem::replace(next_key, after))
        })?;
        Ok(Arc::new(Tile { size, digest, key, content }))
    }

    fn names(&self) -> MutexGuard<'_, Names> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tile").field(&self.size).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::{fixture, load};

    #[test]
    fn a_known_file_is_decoded_only_if_its_pixels_are_needed_and_is_new_to_another_scope() {
        let (catalogue, model) = (Catalogue::new(0), load("vision/idefics3"));
        let file = std::fs::read(fixture("vision/wide.png")).unwrap();
        let tiles = |scope, cap| {
            let size = reprise_image::size_of_file(&file).unwrap();
            let tiling = model.sight().unwrap().config().tiling(size, cap);
            catalogue.tiles(scope, &file, &tiling, |error| panic!("{error}")).unwrap()
        };
        let is_decoded = |tiles: &[Arc<Tile>]| match &tiles[0].content {
            Content::Pixels(_) => true,
            Content::Known(file, _) => file.tiles.get().is_some(),
        };
        let [first, again, elsewhere, smaller] =
            [(0, 999), (0, 999), (1, 999), (0, 16)].map(|it| tiles(it.0, it.1));
        assert_eq!(
            [&first, &again, &elsewhere, &smaller].map(|it| is_decoded(it)),
            [true, false, true, true]
        );
        assert_eq!((first.len(), again.len(), smaller.len()), (7, 7, 1));
        for (first, again) in first.iter().zip(&again) {
            assert_eq!(
                (first.key, first.size, first.pixels()),
                (again.key, again.size, again.pixels())
            );
        }
    }
}
