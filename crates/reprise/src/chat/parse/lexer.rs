//! Turns tokens into characters and markers, the same wherever the tokens are cut.

use std::collections::VecDeque;

use crate::Token;
use crate::chat::dialect::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symbol {
    Char(char),
    Mark(&'static str),
}

impl Symbol {
    pub fn is_space(self) -> bool {
        matches!(self, Self::Char(' ' | '\n' | '\r' | '\t'))
    }

    /// Its text, for where a marker means nothing.
    pub fn spelt(self, room: &mut [u8; 4]) -> &str {
        match self {
            Self::Char(letter) => letter.encode_utf8(room),
            Self::Mark(marker) => marker,
        }
    }
}

#[derive(Clone, Default)]
pub struct Lexer {
    special: Vec<(&'static str, u32)>,
    spelt: Vec<&'static str>,
    /// Text that may begin a marker.
    held: String,
    /// Bytes of text so far.
    seen: usize,
    /// Special markers and their places: the engine may still hold back text that precedes them.
    waiting: VecDeque<(usize, &'static str)>,
    pub symbols: VecDeque<Symbol>,
}

impl Lexer {
    pub fn new(markers: &[&'static str], dialect: &Dialect) -> Self {
        let mut lexer = Self::default();
        for &marker in markers {
            match dialect.token(marker) {
                Some(id) => lexer.special.push((marker, id)),
                None => lexer.spelt.push(marker),
            }
        }
        lexer
    }

    pub fn push(&mut self, token: &Token) {
        if let Some(&(marker, _)) = self.special.iter().find(|special| special.1 == token.id()) {
            self.waiting.push_back((self.seen + token.text().len() + token.held, marker));
        }
        for letter in token.text().chars() {
            self.release();
            self.seen += letter.len_utf8();
            self.held.push(letter);
            while !self.held.is_empty() && !self.spelt.iter().any(|m| m.starts_with(&self.held)) {
                self.symbols.push_back(Symbol::Char(self.held.remove(0)));
            }
            if let Some(marker) = self.spelt.iter().find(|&&marker| marker == self.held) {
                self.symbols.push_back(Symbol::Mark(marker));
                self.held.clear();
            }
        }
        self.release();
    }

    fn release(&mut self) {
        while let Some((_, marker)) = self.waiting.pop_front_if(|next| next.0 <= self.seen) {
            self.flush();
            self.symbols.push_back(Symbol::Mark(marker));
        }
    }

    pub fn flush(&mut self) {
        self.symbols.extend(self.held.drain(..).map(Symbol::Char));
    }
}
