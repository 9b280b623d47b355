//! Translates llama.cpp's GBNF to Lark.
//!
//! GBNF has no lexer, but llguidance has one: it is fast, it takes the longest match, and it never gives a character
//! back. So each stretch that is not recursive becomes one lexeme, and then [`conflicts`] finds the characters with
//! which a lexeme could run over the end of another. Those become lexemes of their own, which cannot.

mod conflicts;
mod lark;
mod lexemes;
mod parse;
#[cfg(all(test, feature = "grammars"))]
mod tests;

use self::Expression::{Choice, Repeated, Rule, Sequence};
use super::{MAX_BYTES, failure, on_large_stack};
use crate::{Result, Tokenizer};

const ROOT: usize = 0;

#[derive(Clone)]
enum Expression {
    Character(Characters),
    /// A set of tokens, as Lark.
    Token(String),
    Rule(usize),
    Sequence(Vec<Self>),
    Choice(Vec<Self>),
    Repeated {
        inner: Box<Self>,
        least: u32,
        most: Option<u32>,
    },
    /// A part that the lexer matches alone. Only [`lexemes`] makes these.
    Lexeme(Box<Self>),
}

/// What one character may be.
#[derive(Clone)]
struct Characters {
    /// Each place in the grammar's text has its own.
    id: usize,
    ranges: Vec<(u32, u32)>,
    is_negated: bool,
}

pub fn to_lark(source: &str, tokenizer: &Tokenizer) -> Result<String> {
    if source.len() > MAX_BYTES {
        return Err(failure(format!(
            "it has {} bytes, and the limit is {MAX_BYTES}",
            source.len()
        )));
    }
    let translate = || {
        let rules = parse::parse(source, tokenizer)?.into_iter().enumerate();
        let rules = Vec::from_iter(rules.map(|(number, body)| body.without_tail_call(number)));
        Ok(lark::write(&lexemes::divide(&rules)))
    };
    on_large_stack(translate).map_err(failure)
}

impl Expression {
    fn sequence(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for part in parts {
            match part {
                Sequence(inner) => flat.extend(inner),
                part => flat.push(part),
            }
        }
        if flat.len() == 1 { flat.remove(0) } else { Sequence(flat) }
    }

    fn choice(mut options: Vec<Self>) -> Option<Self> {
        if options.len() > 1 { Some(Choice(options)) } else { options.pop() }
    }

    /// Turns `ws ::= " " ws | ""` into a loop, which the lexer can match.
    fn without_tail_call(self, rule: usize) -> Self {
        match self.split_at_tail_call(rule) {
            (Some(round), Some(end)) => {
                Self::sequence([Repeated { inner: Box::new(round), least: 0, most: None }, end])
            }
            _ => self,
        }
    }

    /// What may come before a final call of `rule`, and what it matches without one.
    fn split_at_tail_call(&self, rule: usize) -> (Option<Self>, Option<Self>) {
        match self {
            Rule(number) if *number == rule => (Some(Self::sequence([])), None),
            Sequence(parts) if let Some((last, before)) = parts.split_last() => {
                let prefixed = |end| Self::sequence(before.iter().cloned().chain([end]));
                let (round, end) = last.split_at_tail_call(rule);
                (round.map(prefixed), end.map(prefixed))
            }
            Choice(options) => {
                let (rounds, ends): (Vec<_>, Vec<_>) =
                    options.iter().map(|option| option.split_at_tail_call(rule)).unzip();
                let present =
                    |all: Vec<Option<Self>>| Self::choice(all.into_iter().flatten().collect());
                (present(rounds), present(ends))
            }
            Repeated { inner, least: 0, most: Some(1) } => {
                let (round, end) = inner.split_at_tail_call(rule);
                (round, Self::choice(end.into_iter().chain([Self::sequence([])]).collect()))
            }
            _ => (None, Some(self.clone())),
        }
    }
}
