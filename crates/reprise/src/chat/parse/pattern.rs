//! Matches markup against the start of what is unread. Models space it as they like, so whitespace is free.

use super::lexer::Symbol::{self, Special, Text};
use super::{fits_identifier, fits_name};
use crate::chat::dialect::Dialect;
use crate::chat::dialect::markup::{Piece, pieces};

/// A match starts afresh with each token, so markup may not go on for longer than this.
const MAX_SYMBOLS: usize = 1024;

/// The symbols that have come and are not read yet.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub symbols: &'a [Symbol],
    /// Whether more may follow.
    pub is_open: bool,
}

pub enum Match {
    /// `word` is the name or key in it.
    Whole {
        len: usize,
        word: String,
    },
    /// The next symbols will tell.
    Undecided,
    No,
}

impl Match {
    /// This, unless it is no match.
    pub fn or_else(self, other: impl FnOnce() -> Self) -> Self {
        if matches!(self, Self::No) { other() } else { self }
    }
}

#[derive(Clone)]
pub struct Pattern(Vec<Piece>);

impl Pattern {
    pub fn new(markup: &str, dialect: &Dialect) -> Self {
        let mut pieces = pieces(markup, &dialect.special);
        pieces.retain(|piece| !matches!(piece, Piece::Space(_)));
        Self(pieces)
    }

    pub fn opens_with_token(&self) -> bool {
        matches!(self.0.first(), Some(Piece::Token(_)))
    }

    /// An empty pattern matches nothing.
    pub fn find(&self, input: Input) -> Match {
        let symbols = &input.symbols[..input.symbols.len().min(MAX_SYMBOLS)];
        let is_open = input.is_open && symbols.len() < MAX_SYMBOLS;
        match (Matcher { symbols, is_open }).sequence(&self.0, 0) {
            Match::Whole { len: 0, .. } => Match::No,
            found => found,
        }
    }
}

struct Matcher<'a> {
    symbols: &'a [Symbol],
    is_open: bool,
}

impl Matcher<'_> {
    fn sequence(&self, pieces: &[Piece], at: usize) -> Match {
        let Some((piece, rest)) = pieces.split_first() else {
            return Match::Whole { len: at, word: String::new() };
        };
        // Whitespace before the markup is not part of it.
        let start = if at == 0 { 0 } else { self.after_spaces(at) };
        match piece {
            Piece::Text(text) => self.literal(text, Text, rest, start),
            Piece::Token(token) => self.literal(&token.spelling, Special, rest, start),
            Piece::BeginOptional => {
                self.sequence(rest, at).or_else(|| self.sequence(after_optional(rest), at))
            }
            Piece::EndOptional | Piece::Space(_) => self.sequence(rest, at),
            Piece::Name | Piece::Key | Piece::Id | Piece::Index => self.slot(piece, rest, start),
        }
    }

    fn literal(
        &self,
        text: &str,
        kind: fn(char) -> Symbol,
        rest: &[Piece],
        mut at: usize,
    ) -> Match {
        let mut follows_sign = false;
        for letter in text.chars() {
            // JSON may be spread over lines.
            if std::mem::replace(&mut follows_sign, "[]{},".contains(letter)) {
                at = self.after_spaces(at);
            }
            match self.symbols.get(at) {
                Some(&symbol) if symbol == kind(letter) => at += 1,
                Some(_) => return Match::No,
                None => return self.ran_out(),
            }
        }
        self.sequence(rest, at)
    }

    /// A slot takes as few characters as let the rest match, or all that it can at the pattern's end.
    fn slot(&self, slot: &Piece, rest: &[Piece], start: usize) -> Match {
        let fits = |at: usize| match (self.symbols.get(at), slot) {
            (Some(&Text(letter)), Piece::Name) => fits_name(letter),
            (Some(&Text(letter)), Piece::Id) => fits_identifier(letter),
            (Some(&Text(letter)), Piece::Index) => letter.is_ascii_digit(),
            (Some(&Text(letter)), _) => match rest.first() {
                Some(Piece::Text(next)) if next.starts_with(letter) => false,
                _ => letter != '\n',
            },
            _ => false,
        };
        let mut end = start;
        while fits(end) {
            end += 1;
            if rest.is_empty() && (fits(end) || end == self.symbols.len()) {
                continue;
            }
            match self.sequence(rest, end) {
                Match::No => {}
                Match::Whole { len, .. } if matches!(slot, Piece::Name | Piece::Key) => {
                    let word = self.symbols[start..end].iter().map(|symbol| symbol.letter());
                    return Match::Whole { len, word: word.collect() };
                }
                found => return found,
            }
        }
        if end == self.symbols.len() { self.ran_out() } else { Match::No }
    }

    fn after_spaces(&self, at: usize) -> usize {
        at + self.symbols[at..].iter().take_while(|symbol| symbol.is_space()).count()
    }

    fn ran_out(&self) -> Match {
        if self.is_open { Match::Undecided } else { Match::No }
    }
}

/// The pieces after the optional part that `pieces` begin in.
fn after_optional(pieces: &[Piece]) -> &[Piece] {
    let mut depth = 1;
    let end = pieces.iter().position(|piece| {
        depth +=
            i32::from(*piece == Piece::BeginOptional) - i32::from(*piece == Piece::EndOptional);
        depth == 0
    });
    &pieces[end.unwrap_or(pieces.len())..]
}
