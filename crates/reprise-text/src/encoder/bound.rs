//! A lower bound on a text's tokens, found in one pass and without splitting it into words.
//!
//! A token that holds three given letters in a row is no longer than the longest such token in the
//! vocabulary. Cutting a text into the longest pieces which that rule allows gives the fewest pieces,
//! and the real tokens are one way to cut it by the same rule.

use super::model::Model;

/// Triples that share a slot share the longer length, which only lowers the bound.
const SLOT_BITS: u32 = 17;

pub(super) struct LowerBound {
    /// By a hash of three letters, the most letters in a token that holds them.
    longest: Vec<u32>,
}

impl LowerBound {
    /// `None` for a model whose tokens are not known to follow the rule.
    pub fn new(model: &Model) -> Option<Self> {
        let (mut longest, mut letters) = (vec![0; 1 << SLOT_BITS], Vec::new());
        for spelling in model.spellings()? {
            letters.clear();
            letters.extend(spelling.chars().filter(|&letter| model.keeps(letter)));
            for &triple in letters.array_windows() {
                let known = &mut longest[slot(triple)];
                *known = (letters.len() as u32).max(*known);
            }
        }
        Some(Self { longest })
    }

    /// The fewest tokens that `model` can make of `letters`. Counting stops once it passes `enough`.
    pub fn count(
        &self,
        model: &Model,
        letters: impl Iterator<Item = char>,
        enough: usize,
    ) -> usize {
        let (mut pieces, mut triple) = (0, ['\0'; 3]);
        // The last piece's letters, and how many it may have.
        let (mut len, mut allowed) = (0, 0);
        for letter in letters.filter(|&letter| model.keeps(letter)) {
            triple = [triple[1], triple[2], letter];
            len += 1;
            if len >= 3 {
                allowed = self.longest[slot(triple)].min(allowed);
            }
            if len > allowed {
                (pieces, len, allowed) = (pieces + 1, 1, u32::MAX);
                if pieces > enough {
                    break;
                }
            }
        }
        pieces
    }
}

/// Fibonacci hashing, of three code points of 21 bits each.
fn slot(triple: [char; 3]) -> usize {
    let key = triple.into_iter().fold(0_u64, |key, letter| key << 21 | u64::from(letter));
    (key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - SLOT_BITS)) as usize
}
