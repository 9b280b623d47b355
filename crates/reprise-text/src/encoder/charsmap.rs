//! SentencePiece's compiled rules for normalising text: a trie, and the texts that its leaves point to.

use tokenizers::normalizers::Precompiled;

use crate::Error;

/// The library trusts the sizes and offsets in a map, so each step that it could take is checked here first.
pub(crate) fn load(bytes: &[u8]) -> Result<Precompiled, Error> {
    let damaged =
        || Error::invalid("its precompiled normalizer is cut off or points outside itself");
    let (size, rest) = bytes.split_first_chunk().ok_or_else(damaged)?;
    let (trie, texts) =
        rest.split_at_checked(u32::from_le_bytes(*size) as usize).ok_or_else(damaged)?;
    let texts = str::from_utf8(texts).map_err(|_| damaged())?;
    // A byte of the key changes only the low eight bits of a place, so the trie comes in blocks of 256 units.
    if trie.is_empty() || !trie.len().is_multiple_of(256 * size_of::<u32>()) {
        return Err(damaged());
    }
    let units: Vec<_> =
        trie.as_chunks().0.iter().map(|&unit| u32::from_le_bytes(unit) as usize).collect();
    const IS_LEAF: usize = 1 << 31;
    const HAS_LEAF: usize = 1 << 8;
    let is_sound = |(place, &unit): (usize, &usize)| {
        let offset = (unit >> 10) << ((unit & 1 << 9) >> 6);
        let points_at_text =
            |leaf: &usize| unit & HAS_LEAF == 0 || texts.is_char_boundary(leaf & !IS_LEAF);
        place > 0 && unit & IS_LEAF != 0 || units.get(place ^ offset).is_some_and(points_at_text)
    };
    if !units.iter().enumerate().all(is_sound) {
        return Err(damaged());
    }
    Precompiled::from(bytes).map_err(|_| damaged())
}
