//! Text as editors and shells write it.

/// Bytes that are not text in an encoding that [`decode_text`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the text is neither UTF-8 nor UTF-16 (see byte {offset}); save it as UTF-8")]
#[non_exhaustive]
pub struct EncodingError {
    /// Where decoding failed.
    pub offset: usize,
}

/// Decodes UTF-8 or UTF-16 and drops a byte order mark. Line endings are kept.
///
/// UTF-16 without a mark is recognised if it starts with an ASCII character.
pub fn decode_text(bytes: &[u8]) -> Result<String, EncodingError> {
    match bytes {
        // UTF-32, whose marks would pass for UTF-16.
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => Err(EncodingError { offset: 0 }),
        [0xEF, 0xBB, 0xBF, ..] => utf8(bytes, 3),
        [0xFF, 0xFE, ..] => utf16(bytes, 2, u16::from_le_bytes),
        [0xFE, 0xFF, ..] => utf16(bytes, 2, u16::from_be_bytes),
        [1..0x80, 0, ..] => utf16(bytes, 0, u16::from_le_bytes),
        [0, 1..0x80, ..] => utf16(bytes, 0, u16::from_be_bytes),
        _ => utf8(bytes, 0),
    }
}

fn utf8(bytes: &[u8], start: usize) -> Result<String, EncodingError> {
    str::from_utf8(&bytes[start..])
        .map(str::to_owned)
        .map_err(|e| EncodingError { offset: start + e.valid_up_to() })
}

fn utf16(bytes: &[u8], start: usize, unit: fn([u8; 2]) -> u16) -> Result<String, EncodingError> {
    let (pairs, rest) = bytes[start..].as_chunks();
    let mut text = String::with_capacity(pairs.len());
    let mut offset = start;
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        let character = character.map_err(|_| EncodingError { offset })?;
        offset += 2 * character.len_utf16();
        text.push(character);
    }
    if rest.is_empty() { Ok(text) } else { Err(EncodingError { offset }) }
}
