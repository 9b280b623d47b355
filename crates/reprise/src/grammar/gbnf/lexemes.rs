//! Divides a grammar between llguidance's lexer and its parser.

use std::collections::HashSet;

use super::Expression::{self, Character, Choice, Lexeme, Repeated, Rule, Sequence, Token};
use super::{ROOT, conflicts};

/// The steps that the search for conflicts may take in all.
const FUEL: usize = 30_000_000;

pub struct Division {
    /// The body of each rule. In those of the parser, all characters are within lexemes.
    pub bodies: Vec<Expression>,
    /// For each rule, whether it is the lexer's.
    pub is_regular: Vec<bool>,
}

pub fn divide(rules: &[Expression]) -> Division {
    let (mut alone, mut fuel) = (HashSet::new(), FUEL);
    loop {
        let division = Divider::divide(rules, &|id| alone.contains(&id));
        if division.is_regular[ROOT] {
            return division;
        }
        match conflicts::find(&division, &mut fuel) {
            Some(found) if found.is_empty() => return division,
            Some(found) => alone.extend(found),
            // Lexemes of one character are slower, but never conflict.
            None => return Divider::divide(rules, &|_| true),
        }
    }
}

struct Divider<'a> {
    rules: &'a [Expression],
    /// Whether the character with this id must be a lexeme of its own.
    is_alone: &'a dyn Fn(usize) -> bool,
    is_regular: Vec<Option<bool>>,
}

impl<'a> Divider<'a> {
    fn divide(rules: &'a [Expression], is_alone: &'a dyn Fn(usize) -> bool) -> Division {
        let mut divider = Self { rules, is_alone, is_regular: vec![None; rules.len()] };
        let is_regular =
            Vec::from_iter((0..rules.len()).map(|number| divider.is_regular(&Rule(number))));
        let bodies = rules.iter().zip(&is_regular).map(|(body, &is_regular)| {
            if is_regular { body.clone() } else { divider.with_lexemes(body) }
        });
        Division { bodies: bodies.collect(), is_regular }
    }

    /// Whether it can be part of a lexeme.
    fn is_regular(&mut self, expression: &Expression) -> bool {
        match expression {
            Character(character) => !(self.is_alone)(character.id),
            Token(_) | Lexeme(_) => false,
            Sequence(parts) | Choice(parts) => parts.iter().all(|part| self.is_regular(part)),
            Repeated { inner, .. } => self.is_regular(inner),
            &Rule(number) => self.is_regular[number].unwrap_or_else(|| {
                // This is what a recursive rule finds.
                self.is_regular[number] = Some(false);
                let is_regular = self.is_regular(&self.rules[number]);
                *self.is_regular[number].insert(is_regular)
            }),
        }
    }

    fn with_lexemes(&mut self, expression: &Expression) -> Expression {
        let lexeme = |inner| Lexeme(Box::new(inner));
        match expression {
            _ if self.is_regular(expression) => lexeme(expression.clone()),
            Character(_) => lexeme(expression.clone()),
            Token(_) | Rule(_) | Lexeme(_) => expression.clone(),
            Repeated { inner, least, most } => {
                Repeated { inner: Box::new(self.with_lexemes(inner)), least: *least, most: *most }
            }
            Sequence(parts) => {
                let parts = Vec::from_iter(parts.iter().map(|part| (self.is_regular(part), part)));
                let runs = parts.chunk_by(|(a, _), (b, _)| *a && *b).map(|run| {
                    self.with_lexemes(&Expression::sequence(
                        run.iter().map(|&(_, part)| part.clone()),
                    ))
                });
                Sequence(runs.collect())
            }
            Choice(options) => {
                let (regular, others): (Vec<_>, _) =
                    options.iter().cloned().partition(|option| self.is_regular(option));
                let others = others.iter().map(|option| self.with_lexemes(option));
                Choice(others.chain(Expression::choice(regular).map(lexeme)).collect())
            }
        }
    }
}
