//! Added tokens: spellings that are cut out of the text before it is split into words.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};
use serde::Deserialize;

use crate::Error;

/// An added token, with the fields that tokenizer.json gives it.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct AddedToken {
    pub id: u32,
    pub content: String,
    pub special: bool,
    /// Matches the text after normalisation.
    pub normalized: bool,
    pub single_word: bool,
    /// Swallows the whitespace before it.
    pub lstrip: bool,
    /// Swallows the whitespace after it.
    pub rstrip: bool,
}

pub(super) enum Segment {
    Text(Range<usize>),
    Token(u32),
}

pub(crate) struct AddedTokens {
    /// Sorted by content.
    tokens: Vec<AddedToken>,
    finder: AhoCorasick,
}

impl AddedTokens {
    pub fn new(mut tokens: Vec<AddedToken>) -> Result<Self, Error> {
        tokens.retain(|token| !token.content.is_empty());
        tokens.sort_by(|a, b| a.content.cmp(&b.content));
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(tokens.iter().map(|token| &token.content))
            .map_err(Error::invalid)?;
        Ok(Self { tokens, finder })
    }

    /// Cuts `text` at its added tokens. Each counts only where `counts` agrees.
    pub(super) fn split(
        &self,
        text: &str,
        counts: impl Fn(&AddedToken, Range<usize>) -> bool,
        mut emit: impl FnMut(Segment) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let is_word = |c: Option<char>| c.is_some_and(|c| c.is_alphanumeric() || c == '_');
        let mut done = 0;
        for found in self.finder.find_iter(text) {
            let token = &self.tokens[found.pattern()];
            let (before, after) = (&text[..found.start()], &text[found.end()..]);
            let inside_word = is_word(before.chars().next_back()) || is_word(after.chars().next());
            if !counts(token, found.range()) || token.single_word && inside_word {
                continue;
            }
            let gap = text.get(done..found.start()).unwrap_or_default();
            let gap = if token.lstrip { gap.trim_end() } else { gap };
            if !gap.is_empty() {
                emit(Segment::Text(done..done + gap.len()))?;
            }
            emit(Segment::Token(token.id))?;
            done = done.max(found.end());
            if token.rstrip {
                done = text.len() - text[done..].trim_start().len();
            }
        }
        if done < text.len() { emit(Segment::Text(done..text.len())) } else { Ok(()) }
    }

    /// Every offset in `text` at which a special token is spelt, overlapping ones too.
    pub fn special_starts(&self, text: &str) -> impl Iterator<Item = usize> {
        let find = move |from| self.finder.find(Input::new(text).range(from..));
        std::iter::successors(find(0), move |found| find(found.start() + 1))
            .filter(|found| self.tokens[found.pattern()].special)
            .map(|found| found.start())
    }

    /// The spellings of the special tokens.
    pub fn special_spellings(&self) -> impl Iterator<Item = &str> {
        self.tokens.iter().filter(|token| token.special).map(|token| token.content.as_str())
    }

    /// Whether some special token's spelling starts with `prefix`.
    pub fn begins_special(&self, prefix: &str) -> bool {
        let first = self.tokens.partition_point(|token| token.content.as_str() < prefix);
        let candidates = self.tokens[first..].iter();
        candidates.take_while(|token| token.content.starts_with(prefix)).any(|token| token.special)
    }
}
