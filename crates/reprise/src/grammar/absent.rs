//! Takes the place of `matching` without the feature `grammars`: every grammar is refused when it is used.

use std::sync::Arc;

use super::{Grammar, failure};
use crate::{Result, Tokenizer};

const ABSENT: &str = "this build of reprise has no grammars; leave the grammar out, or turn on the Cargo feature `grammars`";

pub struct Compiler;

impl Compiler {
    pub fn new(_: &Arc<Tokenizer>) -> Result<Self, String> {
        Ok(Self)
    }

    pub fn check(&self, _: &Grammar) -> Result<()> {
        Err(failure(ABSENT))
    }

    pub fn start(&self, _: &Grammar, _scope: u64) -> Result<Constraint> {
        Err(failure(ABSENT))
    }
}

/// It has no values, since no stream starts with one.
#[derive(Clone)]
pub enum Constraint {}

impl Constraint {
    pub fn forced(&mut self) -> Option<u32> {
        match *self {}
    }

    pub fn mask(&mut self, _logits: &mut [f32]) -> Result<()> {
        match *self {}
    }

    pub fn advance(&mut self, _token: u32) -> Result<()> {
        match *self {}
    }
}

/// The grammar that this is for will be refused, so the pattern needs no escapes.
pub fn regex_to_lark(pattern: &str, _ascii_classes: &str) -> String {
    pattern.into()
}

/// The schema that this is for will be refused, so any answer will do that refuses nothing else first.
pub struct Regex;

impl Regex {
    pub fn new(_: &str) -> Self {
        Self
    }

    pub fn matches(&mut self, _: &str) -> bool {
        true
    }

    pub fn have_common_text(_: &[String]) -> Option<bool> {
        Some(true)
    }
}
