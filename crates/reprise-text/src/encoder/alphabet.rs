//! How vocabularies spell raw bytes.

/// SentencePiece's spelling of a space.
pub(crate) const SPACE_MARK: char = '▁';

/// GPT-2's alphabet: a printable Latin-1 byte is itself, and the rest follow in order from U+0100.
pub(crate) fn byte_to_char(byte: u8) -> char {
    let rank = match byte {
        0..=0x20 => byte,
        0x7F..=0xA0 => byte - 0x7F + 0x21,
        0xAD => 0x43,
        _ => return char::from(byte),
    };
    char::from_u32(0x100 + u32::from(rank)).expect("far below the surrogates")
}

fn char_to_byte(letter: char) -> Option<u8> {
    match u32::from(letter) {
        code @ (0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF) => Some(code as u8),
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121 + 0x7F) as u8),
        0x143 => Some(0xAD),
        _ => None,
    }
}

/// Appends the bytes that a spelling in GPT-2's alphabet stands for; any other stands for itself.
pub(crate) fn write_byte_level(spelling: &str, bytes: &mut Vec<u8>) {
    if spelling.chars().all(|letter| char_to_byte(letter).is_some()) {
        bytes.extend(spelling.chars().filter_map(char_to_byte));
    } else {
        bytes.extend_from_slice(spelling.as_bytes());
    }
}

/// Appends a spelling with each `mark` turned back into a space.
pub(crate) fn write_with_spaces(spelling: &str, mark: char, bytes: &mut Vec<u8>) {
    for letter in spelling.chars().map(|letter| if letter == mark { ' ' } else { letter }) {
        bytes.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
    }
}

/// Appends a spelling of WordPiece: one that goes on with a word without its `prefix`, and any other after a space.
pub(crate) fn write_word_piece(spelling: &str, prefix: &str, bytes: &mut Vec<u8>) {
    let inner = spelling.strip_prefix(prefix);
    bytes.extend((inner.is_none() && !spelling.is_empty()).then_some(b' '));
    bytes.extend_from_slice(inner.unwrap_or(spelling).as_bytes());
}

/// The byte that a token such as `<0x0A>` stands for.
pub(crate) fn fallback_byte(spelling: &str) -> Option<u8> {
    let digits = spelling.strip_prefix("<0x")?.strip_suffix('>')?;
    u8::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 2)
}
