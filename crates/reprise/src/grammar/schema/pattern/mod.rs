//! Turns a schema's `pattern` into regular expressions that llguidance can run.
//!
//! llguidance knows intersections, but no lookaheads or word boundaries, and anchors only at the ends. So a leading
//! lookahead becomes an expression of its own, and whatever else it lacks goes through an automaton.

mod automaton;
mod ecma;
mod print;

use std::cell::{OnceCell, RefCell};

use regex_syntax::hir::{Dot, Hir, HirKind, Look, Repetition};

use self::automaton::Automaton;
use super::graph::{Fuel, Side};
use crate::grammar::matching::Regex;

const TOO_COMPLEX: &str = "it is too complex; use fewer lookaheads, or smaller counts beside them";

pub struct Pattern {
    pub source: String,
    pub side: Side,
    /// A text must match each of these as a whole. They are in the syntax of the `regex` crate.
    pub regexes: Vec<String>,
    matchers: OnceCell<RefCell<Vec<Regex>>>,
}

impl Pattern {
    pub fn new(source: &str, side: Side, fuel: &Fuel) -> Result<Self, String> {
        let mut parts = Vec::new();
        split_leading_lookaheads(ecma::parse(source, side, fuel)?, &mut parts);
        let regexes = parts.iter().map(|part| to_regex(part, fuel)).collect::<Result<_, _>>()?;
        Ok(Self { source: source.into(), side, regexes, matchers: OnceCell::new() })
    }

    pub fn matches(&self, text: &str) -> bool {
        let compile = || RefCell::new(self.regexes.iter().map(|regex| Regex::new(regex)).collect());
        self.matchers.get_or_init(compile).borrow_mut().iter_mut().all(|regex| regex.matches(text))
    }
}

/// As [`Pattern::regexes`], where there is room for only one.
pub fn single_regex(source: &str, side: Side, fuel: &Fuel) -> Result<String, String> {
    to_regex(&ecma::parse(source, side, fuel)?, fuel)
}

/// A pattern for the texts in which `source` is found, or is not. Several can stand in a row.
pub fn condition(source: &str, is_found: bool) -> String {
    format!("^(?{}[^]*(?:{source}))", if is_found { '=' } else { '!' })
}

/// A pattern for these texts alone.
pub fn one_of<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    format!("^(?:{})$", Vec::from_iter(texts.into_iter().map(regex_syntax::escape)).join("|"))
}

/// Gives patterns that are all found in a text exactly when `pattern` is.
fn split_leading_lookaheads(pattern: Hir, parts: &mut Vec<Hir>) {
    let HirKind::Concat(items) = pattern.kind() else { return parts.push(pattern) };
    let start = Hir::look(Look::Start);
    let is_leading = |item: &&Hir| **item == start || ecma::lookahead(item).is_some();
    let (leading, rest) = items.split_at(items.iter().take_while(is_leading).count());
    if !leading.contains(&start) {
        return parts.push(pattern);
    }
    let at_start = |items: &[Hir]| Hir::concat([std::slice::from_ref(&start), items].concat());
    for item in leading {
        match ecma::lookahead(item) {
            Some((inner, true)) => {
                split_leading_lookaheads(at_start(std::slice::from_ref(inner)), parts);
            }
            Some((_, false)) => parts.push(at_start(std::slice::from_ref(item))),
            None => {}
        }
    }
    if !rest.is_empty() {
        parts.push(at_start(rest));
    }
}

/// An expression that matches the whole of each text in which `pattern` is found.
fn to_regex(pattern: &Hir, fuel: &Fuel) -> Result<String, String> {
    let extended = extend_to(Look::Start, pattern);
    let regex = match print::plain(&extend_to(Look::End, &extended)) {
        Some(regex) => regex,
        None => Automaton::of(&extended, fuel).and_then(print::automaton).ok_or(TOO_COMPLEX)?,
    };
    fuel.spend(regex.len() / 4)?;
    // llguidance's parser limits the nesting.
    regex_syntax::ast::parse::ParserBuilder::new()
        .nest_limit(240)
        .build()
        .parse(&regex)
        .map_err(|_| TOO_COMPLEX)?;
    Ok(regex)
}

/// Makes a pattern reach to one end of the text: by dropping its anchor there, or else by adding any text.
fn extend_to(anchor: Look, pattern: &Hir) -> Hir {
    match pattern.kind() {
        HirKind::Look(look) if *look == anchor => Hir::empty(),
        HirKind::Alternation(options) => {
            Hir::alternation(options.iter().map(|option| extend_to(anchor, option)).collect())
        }
        HirKind::Concat(items) => {
            let (mut items, last) = (items.clone(), items.len() - 1);
            let outer = if anchor == Look::Start { 0 } else { last };
            items[outer] = extend_to(anchor, &items[outer]);
            Hir::concat(items)
        }
        _ => {
            let sub = Box::new(Hir::dot(Dot::AnyChar));
            let any_text = Hir::repetition(Repetition { min: 0, max: None, greedy: true, sub });
            Hir::concat(match anchor {
                Look::Start => vec![any_text, pattern.clone()],
                _ => vec![pattern.clone(), any_text],
            })
        }
    }
}
