//! Turns tokens into symbols, the same wherever the tokens are cut.

use std::collections::VecDeque;

use crate::Token;
use crate::chat::dialect::markup::Special;

/// A character, and where it came from. Text that spells a special token is not that token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symbol {
    Text(char),
    /// Part of a special token's spelling.
    Special(char),
}

impl Symbol {
    pub fn is_space(self) -> bool {
        matches!(self, Self::Text(' ' | '\n' | '\r' | '\t'))
    }

    pub fn letter(self) -> char {
        let (Self::Text(letter) | Self::Special(letter)) = self;
        letter
    }
}

#[derive(Clone)]
pub struct Lexer {
    /// Other special tokens are passed over.
    special: Vec<Special>,
    /// Bytes of text so far.
    seen: usize,
    /// Places in the text, and which of `special` stands there: the engine may still hold back text before it.
    waiting: VecDeque<(usize, usize)>,
}

impl Lexer {
    pub fn new(special: Vec<Special>) -> Self {
        Self { special, seen: 0, waiting: VecDeque::new() }
    }

    pub fn push(&mut self, token: &Token, symbols: &mut Vec<Symbol>) {
        if let Some(index) = self.special.iter().position(|special| special.id == token.id()) {
            self.waiting.push_back((self.seen + token.text().len() + token.held, index));
        }
        for letter in token.text().chars() {
            self.release(symbols);
            self.seen += letter.len_utf8();
            symbols.push(Symbol::Text(letter));
        }
        self.release(symbols);
    }

    /// The symbols of a text in which every special token's spelling stands for that token.
    pub fn symbols(&self, mut text: &str) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        while let Some(letter) = text.chars().next() {
            let token = self.special.iter().find(|token| text.starts_with(&token.spelling));
            match token {
                Some(token) => symbols.extend(token.spelling.chars().map(Symbol::Special)),
                None => symbols.push(Symbol::Text(letter)),
            }
            text = &text[token.map_or(letter.len_utf8(), |token| token.spelling.len())..];
        }
        symbols
    }

    fn release(&mut self, symbols: &mut Vec<Symbol>) {
        while let Some((_, index)) = self.waiting.pop_front_if(|next| next.0 <= self.seen) {
            symbols.extend(self.special[index].spelling.chars().map(Symbol::Special));
        }
    }
}
