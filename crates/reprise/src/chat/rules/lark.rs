//! A Lark grammar in the making.

use std::fmt::Write as _;

use serde_json::Value;

use crate::chat::dialect::Dialect;

pub struct Lark<'a> {
    pub dialect: &'a Dialect,
    pub text: String,
    names: usize,
}

pub fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

/// Part of a terminal: any text in which `marker` does not occur.
pub fn without(marker: &str) -> String {
    format!("~(ANY {} ANY)", quoted(marker))
}

impl<'a> Lark<'a> {
    pub fn new(dialect: &'a Dialect) -> Self {
        Self { dialect, text: "ANY: /(?s:.*)/\n".into(), names: 0 }
    }

    /// A name for a rule that is defined later.
    pub fn name(&mut self) -> String {
        self.names += 1;
        format!("r{}", self.names)
    }

    pub fn define(&mut self, name: &str, body: &str) {
        let _ = writeln!(self.text, "{name}: {body}");
    }

    pub fn rule(&mut self, body: &str) -> String {
        let name = self.name();
        self.define(&name, body);
        name
    }

    pub fn terminal(&mut self, body: &str) -> String {
        let name = self.name().to_uppercase();
        self.define(&name, body);
        name
    }

    /// These markers and texts, one after the other.
    pub fn pieces(&self, pieces: &[&str]) -> String {
        let piece = |&piece: &&str| match self.dialect.token(piece) {
            Some(id) => format!("<[{id}]>"),
            None => quoted(piece),
        };
        Vec::from_iter(pieces.iter().map(piece)).join(" ")
    }

    /// Text that matches the terminal `text`, ended by `marker`.
    pub fn until(&mut self, text: &str, marker: &str) -> String {
        match self.dialect.token(marker) {
            Some(id) => format!("{} <[{id}]>", self.terminal(text)),
            // One terminal, since the lexer would not give the marker's start back.
            None => self.terminal(&format!("(({text}) & {}) {}", without(marker), quoted(marker))),
        }
    }
}
