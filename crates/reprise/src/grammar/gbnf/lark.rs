//! Writes a divided grammar as Lark, where the lexer's names are in upper case.

use indexmap::IndexSet;
use serde_json::Value;

use super::Expression::{self, Character, Choice, Lexeme, Repeated, Rule, Sequence, Token};
use super::lexemes::Division;
use super::{Characters, ROOT};
use crate::grammar::{NO_CHARACTER, class_range};

/// llguidance limits the nesting of brackets, so a deeper part gets a name.
const MAX_DEPTH: usize = 12;

struct Writer<'a> {
    division: &'a Division,
    /// The bodies of the parts that have a name, each with whether it is the lexer's.
    parts: IndexSet<(String, bool)>,
}

pub fn write(division: &Division) -> String {
    let mut writer = Writer { division, parts: IndexSet::new() };
    let mut lines = vec![format!("start: {}", name('r', ROOT, division.is_regular[ROOT]))];
    for (number, (body, &is_regular)) in
        division.bodies.iter().zip(&division.is_regular).enumerate()
    {
        lines.push(format!(
            "{}: {}",
            name('r', number, is_regular),
            writer.write(body, is_regular, 0)
        ));
    }
    let parts = writer.parts.iter().enumerate();
    lines.extend(
        parts.map(|(number, (body, is_regular))| {
            format!("{}: {body}", name('p', number, *is_regular))
        }),
    );
    lines.join("\n")
}

fn name(letter: char, number: usize, is_regular: bool) -> String {
    format!("{}{number}", if is_regular { letter.to_ascii_uppercase() } else { letter })
}

impl Writer<'_> {
    fn write(&mut self, expression: &Expression, is_regular: bool, depth: usize) -> String {
        let mut inner = |part| self.write(part, is_regular, depth + 1);
        match expression {
            _ if let Some(text) = literal(std::slice::from_ref(expression)) => text,
            Character(characters) => class(characters),
            Token(lark) => lark.clone(),
            Rule(number) => name('r', *number, self.division.is_regular[*number]),
            Sequence(parts) if let Some(text) = literal(parts) => text,
            _ if depth > MAX_DEPTH => self.named(expression, is_regular),
            Sequence(parts) => {
                let runs = parts.chunk_by(|a, b| character(a).and(character(b)).is_some());
                let runs = runs.map(|run| literal(run).unwrap_or_else(|| inner(&run[0])));
                format!("({})", Vec::from_iter(runs).join(" "))
            }
            Choice(options) => {
                format!("({})", Vec::from_iter(options.iter().map(inner)).join(" | "))
            }
            Repeated { inner: part, least, most } => match (least, most) {
                (0, None) => format!("({})*", inner(part)),
                (0, Some(1)) => format!("({})?", inner(part)),
                (_, None) => format!("({}){{{least},}}", inner(part)),
                (_, Some(most)) => format!("({}){{{least},{most}}}", inner(part)),
            },
            Lexeme(part) => self.named(part, true),
        }
    }

    fn named(&mut self, expression: &Expression, is_regular: bool) -> String {
        let body = self.write(expression, is_regular, 0);
        // Only a body in brackets has several parts.
        if !body.starts_with('(') {
            return body;
        }
        name('p', self.parts.insert_full((body, is_regular)).0, is_regular)
    }
}

/// The parts as one string, if each is a certain character.
fn literal(parts: &[Expression]) -> Option<String> {
    Some(Value::from(parts.iter().map(character).collect::<Option<String>>()?).to_string())
}

fn character(expression: &Expression) -> Option<char> {
    match expression {
        Character(Characters { ranges, is_negated: false, .. }) => match ranges[..] {
            // Lark's strings cannot hold this one.
            [(first, last)] if first == last && first != 0x7F => char::from_u32(first),
            _ => None,
        },
        _ => None,
    }
}

fn class(characters: &Characters) -> String {
    let ranges =
        String::from_iter(characters.ranges.iter().map(|&(first, last)| class_range(first, last)));
    let not = if characters.is_negated { "^" } else { "" };
    format!("/[{not}{}]/", if ranges.is_empty() { NO_CHARACTER } else { &ranges })
}
