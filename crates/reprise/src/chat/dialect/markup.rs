//! Markup is what a template writes around a model's own words, with slots for what varies.
//!
//! It is kept as a string, such as `<call id="⟨id⟩">⟨name⟩⟦:⟧`, where `⟦` and `⟧` enclose an optional part.

use crate::Tokenizer;

pub const NAME: &str = "⟨name⟩";
pub const KEY: &str = "⟨key⟩";
pub const ID: &str = "⟨id⟩";
/// A call's number.
pub const INDEX: &str = "⟨index⟩";
/// The characters that have a meaning in markup.
pub const RESERVED: [char; 4] = ['⟨', '⟩', '⟦', '⟧'];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Special {
    pub id: u32,
    pub spelling: String,
}

impl Special {
    /// The special tokens in `markup`, the longest first.
    pub(super) fn within(markup: &str, tokenizer: &Tokenizer) -> Vec<Self> {
        let ids = tokenizer.encode_fragment(markup).unwrap_or_default();
        let special = ids.into_iter().filter(|&id| tokenizer.is_special(id)).map(|id| Self {
            id,
            spelling: String::from_utf8_lossy(tokenizer.token_bytes(id)).into_owned(),
        });
        let mut special = Vec::from_iter(special.filter(|token| !token.spelling.is_empty()));
        special.sort_by_key(|token| (std::cmp::Reverse(token.spelling.len()), token.id));
        special.dedup();
        special
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// A tag, or a run of other characters without whitespace.
    Text(String),
    Space(String),
    Token(Special),
    Name,
    Key,
    Id,
    Index,
    BeginOptional,
    EndOptional,
}

/// Splits markup for a vocabulary that has these special tokens.
pub fn pieces(mut markup: &str, special: &[Special]) -> Vec<Piece> {
    let mut pieces = Vec::new();
    loop {
        let found = special.iter().filter_map(|token| Some((markup.find(&token.spelling)?, token)));
        let found = found.min_by_key(|&(at, _)| at);
        let mut follows_tag = false;
        for atom in atoms(&markup[..found.map_or(markup.len(), |(at, _)| at)]) {
            let piece = match atom {
                NAME => Piece::Name,
                KEY => Piece::Key,
                ID => Piece::Id,
                INDEX => Piece::Index,
                "⟦" => Piece::BeginOptional,
                "⟧" => Piece::EndOptional,
                _ if atom.trim().is_empty() => Piece::Space(atom.into()),
                _ => Piece::Text(atom.into()),
            };
            let stands_apart = std::mem::replace(&mut follows_tag, is_tag(atom)) || is_tag(atom);
            match (pieces.last_mut(), piece) {
                (Some(Piece::Text(run)), Piece::Text(_)) if !stands_apart => run.push_str(atom),
                (_, piece) => pieces.push(piece),
            }
        }
        let Some((at, token)) = found else { return pieces };
        pieces.push(Piece::Token(token.clone()));
        markup = &markup[at + token.spelling.len()..];
    }
}

/// The units in which markup is compared: tags, slots, words and single characters.
pub fn atoms(mut text: &str) -> Vec<&str> {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut atoms = Vec::new();
    while let Some(first) = text.chars().next() {
        let enclosed = |close: char, fits: fn(char) -> bool| {
            let inner = &text[first.len_utf8()..];
            let len = inner.find(|letter| letter == close || !fits(letter))?;
            (len > 0 && inner[len..].starts_with(close))
                .then(|| first.len_utf8() + len + close.len_utf8())
        };
        let len = match first {
            '<' => enclosed('>', |c| !c.is_whitespace() && c != '<' && !RESERVED.contains(&c)),
            '[' => enclosed(']', |c| c.is_ascii_uppercase() || "_/".contains(c)),
            '⟨' => enclosed('⟩', char::is_alphabetic),
            _ if is_word(first) => text.find(|letter| !is_word(letter)).or(Some(text.len())),
            _ => None,
        };
        let (atom, rest) = text.split_at(len.unwrap_or(first.len_utf8()));
        atoms.push(atom);
        text = rest;
    }
    atoms
}

/// Whether an atom is such as `<call>` or `[CALL]`.
pub fn is_tag(atom: &str) -> bool {
    atom.len() > 2 && atom.starts_with(['<', '['])
}

/// Whether markup begins with a tag, which may have attributes.
pub fn opens_with_tag(markup: &str) -> bool {
    let first = first_atom(markup);
    first == "<" || is_tag(first)
}

/// The first atom that is not whitespace.
pub fn first_atom(markup: &str) -> &str {
    atoms(markup.trim_start()).first().copied().unwrap_or_default()
}

/// The last atom that is not whitespace.
pub fn last_atom(markup: &str) -> &str {
    atoms(markup.trim_end()).last().copied().unwrap_or_default()
}

/// The atoms that both begin with.
pub fn common_prefix<'a>(text: &'a str, other: &str) -> &'a str {
    let same = atoms(text).into_iter().zip(atoms(other)).take_while(|(a, b)| a == b);
    &text[..same.map(|(atom, _)| atom.len()).sum()]
}

/// The atoms that both end with.
pub fn common_suffix<'a>(text: &'a str, other: &str) -> &'a str {
    let pairs = atoms(text).into_iter().rev().zip(atoms(other).into_iter().rev());
    let len: usize = pairs.take_while(|(a, b)| a == b).map(|(atom, _)| atom.len()).sum();
    &text[text.len() - len..]
}
