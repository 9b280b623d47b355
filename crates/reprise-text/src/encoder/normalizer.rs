//! Normalises text before it is split into words.
//!
//! The `tokenizers` crate tracks where each byte came from, which takes over 30 bytes for a byte of
//! text. So the steps that real models use are run without it, or on short pieces.

use std::borrow::Cow;

use tokenizers::normalizers::{BertNormalizer, Precompiled};
use tokenizers::{NormalizedString, NormalizerWrapper};

use super::words::Position;
use crate::Error;

/// Real rules stay far below this growth: NFKC's worst character becomes 11 times as long.
const MAX_GROWTH: usize = 16;

/// About how many bytes are composed at a time.
const PIECE_BYTES: usize = 4096;

pub(crate) struct Normalizer(pub Vec<Step>);

pub(crate) enum Step {
    Nfc,
    Prepend(String),
    Replace { from: String, to: String },
    Bert(BertNormalizer),
    Precompiled(Box<Precompiled>),
    Other(NormalizerWrapper),
}

impl Normalizer {
    pub fn apply<'a>(&self, text: &'a str, position: Position) -> Result<Cow<'a, str>, Error> {
        let mut normalized = Cow::Borrowed(text);
        for step in &self.0 {
            normalized = Cow::Owned(match step {
                Step::Nfc => compose(&normalized),
                Step::Prepend(_) if position == Position::Continuation => continue,
                Step::Prepend(_) if normalized.is_empty() => continue,
                Step::Prepend(prefix) => format!("{prefix}{normalized}"),
                Step::Replace { from, to } => normalized.replace(from, to),
                Step::Bert(step) => for_bert(step, &normalized)?,
                Step::Precompiled(step) => step.normalize_string(&normalized),
                Step::Other(step) => tracked(step, &normalized)?,
            });
            if normalized.len() > MAX_GROWTH * (text.len() + 1) {
                return Err(Error::encode("the tokenizer's normalizer keeps lengthening it"));
            }
        }
        Ok(normalized)
    }
}

fn tracked(step: &impl tokenizers::Normalizer, text: &str) -> Result<String, Error> {
    let mut tracked = NormalizedString::from(text);
    step.normalize(&mut tracked).map_err(Error::encode)?;
    Ok(tracked.get().to_owned())
}

/// Printable ASCII can only change its case, so the library gets just the stretches between.
fn for_bert(step: &BertNormalizer, mut text: &str) -> Result<String, Error> {
    let is_plain = |letter: char| matches!(letter, ' '..='~');
    let mut normalized = String::with_capacity(text.len());
    while !text.is_empty() {
        let (plain, rest) = text.split_at(text.find(|it| !is_plain(it)).unwrap_or(text.len()));
        let start = normalized.len();
        normalized += plain;
        if step.lowercase {
            normalized[start..].make_ascii_lowercase();
        }
        let ends_piece = |&(at, letter): &(usize, char)| {
            is_plain(letter) || at >= PIECE_BYTES && stands_alone(letter)
        };
        let other;
        (other, text) =
            rest.split_at(rest.char_indices().find(ends_piece).map_or(rest.len(), |it| it.0));
        normalized += &tracked(step, other)?;
    }
    Ok(normalized)
}

/// Unicode's normal form C.
fn compose(mut text: &str) -> String {
    let mut composed = String::with_capacity(text.len());
    while !text.is_empty() {
        let start = text.ceil_char_boundary(PIECE_BYTES);
        let end = text[start..].find(stands_alone).map_or(text.len(), |at| start + at);
        let (piece, rest) = text.split_at(end);
        if piece.chars().all(stands_alone) {
            composed.push_str(piece);
        } else {
            composed.push_str(NormalizedString::from(piece).nfc().get());
        }
        text = rest;
    }
    composed
}

/// Whether a character is known to be in normal form and never to join the one before it. These are
/// Latin, Cyrillic, Han, whole Hangul syllables and emoji.
fn stands_alone(letter: char) -> bool {
    matches!(u32::from(letter), ..0x300 | 0x400..=0x482 | 0x4E00..=0x9FFF | 0xAC00..=0xD7A3 | 0x1F300..=0x1FAFF)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn composing_in_pieces_equals_composing_the_whole() {
        let whole = |text: &str| NormalizedString::from(text).nfc().get().to_owned();
        let plain: String = ('\0'..=char::MAX).filter(|&letter| stands_alone(letter)).collect();
        assert!(whole(&plain) == plain);
        // Each pair joins or changes places, and the padding moves it across the end of a piece.
        for pair in ["e\u{301}", "и\u{306}", "가\u{11A8}", "\u{1100}\u{1161}", "a\u{301}\u{323}"]
        {
            for padding in PIECE_BYTES - 8..PIECE_BYTES + 2 {
                let text = format!("{}{pair}{pair} x", "a".repeat(padding));
                assert!(compose(&text) == whole(&text), "{pair:?} after {padding}");
            }
        }
    }
}
