//! A Lark grammar in the making.
//!
//! llguidance's lexer is greedy and never goes back. So markup is written a character at a time, which lets
//! markers share a beginning, and free text is one terminal together with the marker that ends it.

use std::collections::HashMap;
use std::fmt::Write as _;

use crate::chat::dialect::Dialect;
use crate::chat::dialect::markup::{Piece, is_tag, pieces};
pub(super) use crate::grammar::lark_string as quoted;

pub const EMPTY: &str = "\"\"";

pub struct Lark<'a> {
    pub dialect: &'a Dialect,
    pub text: String,
    names: usize,
    /// The rule for each piece of markup.
    rules: HashMap<String, String>,
}

/// Part of a rule: this text, a character at a time.
pub fn spelt(text: &str) -> String {
    Vec::from_iter(text.chars().map(|letter| quoted(letter.encode_utf8(&mut [0; 4])))).join(" ")
}

/// Part of a terminal: any text in which `marker` does not occur.
pub fn without(marker: &str) -> String {
    let mut letters = marker.chars().map(|letter| format!(r"\x{{{:X}}}", u32::from(letter)));
    let first = letters.next().unwrap_or_default();
    if letters.clone().any(|letter| letter == first) {
        return format!("~(ANY {} ANY)", quoted(marker));
    }
    // The negation is shorter, but beside a long `maxLength` the lexer cannot tell in time that it has failed.
    let strays = letters.rfold(String::new(), |later, letter| {
        let goes_on = if later.is_empty() { later } else { format!("|{letter}{later}") };
        format!("(?:[^{first}{letter}][^{first}]*{goes_on})?")
    });
    if strays.is_empty() {
        format!("/[^{first}]*/")
    } else {
        format!("/[^{first}]*(?:{first}{strays})*/")
    }
}

/// Markup, split after the part by which it is told from free text.
struct Boundary {
    /// The text up to the end of the first marker, or up to the first special token.
    lead: String,
    /// Whether a special token follows, which no text can hold.
    has_token: bool,
    rest: Vec<Piece>,
}

impl<'a> Lark<'a> {
    pub fn new(dialect: &'a Dialect) -> Self {
        Self { dialect, text: "ANY: /(?s:.*)/\n".into(), names: 0, rules: HashMap::new() }
    }

    /// A name for a rule that is defined later.
    pub fn name(&mut self) -> String {
        self.names += 1;
        format!("r{}", self.names)
    }

    pub fn define(&mut self, name: &str, body: &str) {
        let _ =
            writeln!(self.text, "{name}: {}", if body.trim().is_empty() { EMPTY } else { body });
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

    /// A rule for markup that has no name in it.
    pub fn markup(&mut self, markup: &str) -> String {
        self.pieces(&pieces(markup, &self.dialect.special))
    }

    /// The same, but the first marker is one terminal.
    pub fn whole_marker(&mut self, markup: &str) -> String {
        let Boundary { lead, rest, .. } = self.boundary(markup);
        format!("{} {}", if lead.is_empty() { lead } else { quoted(&lead) }, self.pieces(&rest))
    }

    /// Text that matches the terminal `text`, and then `markup`.
    pub fn until(&mut self, text: &str, markup: &str) -> String {
        let Boundary { lead, has_token, rest } = self.boundary(markup);
        let body = match has_token || lead.trim().is_empty() {
            true if lead.is_empty() => text.to_owned(),
            true => format!("({text}) {}", quoted(&lead)),
            false => format!("(({text}) & {}) {}", without(lead.trim()), quoted(&lead)),
        };
        format!("{} {}", self.terminal(&body), self.pieces(&rest))
    }

    /// The marker that `markup` begins with, if it is one that text can spell.
    pub fn marker(&self, markup: &str) -> Option<String> {
        let Boundary { lead, has_token, .. } = self.boundary(markup.trim_start());
        (!has_token && !lead.is_empty()).then_some(lead)
    }

    fn boundary(&self, markup: &str) -> Boundary {
        let mut rest = pieces(markup, &self.dialect.special);
        let (mut lead, mut len, mut has_token) = (String::new(), 0, false);
        for piece in &rest {
            match piece {
                Piece::Space(text) if lead.trim().is_empty() => lead += text,
                Piece::Text(text) => lead += text,
                other => {
                    has_token = matches!(other, Piece::Token(_));
                    break;
                }
            }
            len += 1;
            if matches!(piece, Piece::Text(text) if is_tag(text)) {
                break;
            }
        }
        rest.drain(..len);
        Boundary { lead, has_token, rest }
    }

    fn pieces(&mut self, pieces: &[Piece]) -> String {
        let piece = |piece: &Piece| match piece {
            Piece::Text(text) | Piece::Space(text) => spelt(text),
            Piece::Token(token) => format!("<[{}]>", token.id),
            Piece::Id | Piece::Name | Piece::Key => "/[a-zA-Z0-9_-]{1,40}/".into(),
            Piece::Index => "/[0-9]{1,5}/".into(),
            Piece::BeginOptional => "(".into(),
            Piece::EndOptional => ")?".into(),
        };
        let body = Vec::from_iter(pieces.iter().map(piece)).join(" ");
        if body.is_empty() {
            return body;
        }
        if let Some(known) = self.rules.get(&body) {
            return known.clone();
        }
        let name = self.rule(&body);
        self.rules.insert(body, name.clone());
        name
    }
}
