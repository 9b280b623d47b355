//! Writes regular expressions in the syntax that ECMAScript's reader here, llguidance and Lark all take alike.

use std::collections::{BTreeMap, BTreeSet};

use regex_syntax::hir::{Class, ClassUnicode, Hir, HirKind};

use super::automaton::Automaton;
use crate::grammar::NO_CHARACTER;

/// The longest expression that is made from an automaton.
const MAX_BYTES: usize = 64 << 10;

/// The expression, unless it has anchors or lookaheads.
pub fn plain(hir: &Hir) -> Option<String> {
    let each = |parts: &[Hir]| parts.iter().map(plain).collect::<Option<Vec<_>>>();
    Some(match hir.kind() {
        HirKind::Look(_) | HirKind::Capture(_) => return None,
        HirKind::Empty => String::new(),
        HirKind::Literal(literal) => {
            str::from_utf8(&literal.0).ok()?.chars().map(character).collect()
        }
        HirKind::Class(Class::Unicode(set)) => class(set),
        HirKind::Class(Class::Bytes(set)) => class(&set.to_unicode_class()?),
        HirKind::Concat(parts) => each(parts)?.concat(),
        HirKind::Alternation(options) => format!("(?:{})", each(options)?.join("|")),
        HirKind::Repetition(repetition) => {
            let inner = plain(&repetition.sub)?;
            let most = repetition.max.map_or(String::new(), |most| most.to_string());
            match repetition.sub.kind() {
                HirKind::Class(_) | HirKind::Alternation(_) => {
                    format!("{inner}{{{},{most}}}", repetition.min)
                }
                _ => format!("(?:{inner}){{{},{most}}}", repetition.min),
            }
        }
    })
}

/// Removes one state after another, and joins the paths through it. `None` if the result is too long.
pub fn automaton(Automaton { alphabet, states }: Automaton) -> Option<String> {
    let (start, end) = (states.len(), states.len() + 1);
    let mut edges =
        Edges { from: vec![BTreeMap::new(); end + 1], to: vec![BTreeSet::new(); end + 1] };
    edges.add(start, 0, String::new());
    for (index, state) in states.iter().enumerate() {
        let mut classes = BTreeMap::new();
        for (letter, &next) in alphabet.iter().zip(&state.next) {
            classes.entry(next).or_insert_with(ClassUnicode::empty).union(letter);
        }
        classes.iter().for_each(|(&next, set)| edges.add(index, next, class(set)));
        if state.is_accepting {
            edges.add(index, end, String::new());
        }
    }
    let mut left = BTreeMap::from_iter((0..start).map(|state| (state, edges.cost(state))));
    while let Some((&state, _)) = left.iter().min_by_key(|&(_, cost)| cost) {
        left.remove(&state).filter(|&cost| cost <= MAX_BYTES)?;
        for neighbour in edges.remove(state) {
            left.entry(neighbour).and_modify(|cost| *cost = edges.cost(neighbour));
        }
    }
    Some(edges.from[start].remove(&end).unwrap_or(NO_CHARACTER.into()))
}

struct Edges {
    /// For each state, the expression that leads to each other one.
    from: Vec<BTreeMap<usize, String>>,
    to: Vec<BTreeSet<usize>>,
}

impl Edges {
    fn add(&mut self, source: usize, target: usize, regex: String) {
        self.to[target].insert(source);
        let edge = self.from[source].entry(target);
        edge.and_modify(|old| *old = format!("(?:{old}|{regex})")).or_insert(regex);
    }

    /// The length of the paths through a state.
    fn cost(&self, state: usize) -> usize {
        let size = |source: usize, target| self.from[source].get(&target).map_or(0, String::len);
        let is_other = |other: &&usize| **other != state;
        let (sources, targets) =
            (self.to[state].iter().filter(is_other), self.from[state].keys().filter(is_other));
        let (ins, outs) = (sources.clone().count(), targets.clone().count());
        outs * sources.map(|&source| size(source, state)).sum::<usize>()
            + ins * targets.map(|&target| size(state, target)).sum::<usize>()
            + ins * outs * size(state, state)
    }

    /// Gives the state's neighbours.
    fn remove(&mut self, state: usize) -> Vec<usize> {
        let cycle = self.from[state].remove(&state).map(|cycle| format!("(?:{cycle})*"));
        self.to[state].remove(&state);
        let (sources, targets) =
            (std::mem::take(&mut self.to[state]), std::mem::take(&mut self.from[state]));
        for &source in &sources {
            let before = self.from[source].remove(&state).unwrap_or_default()
                + cycle.as_deref().unwrap_or_default();
            targets
                .iter()
                .for_each(|(&target, after)| self.add(source, target, before.clone() + after));
        }
        for &target in targets.keys() {
            self.to[target].remove(&state);
        }
        sources.into_iter().chain(targets.into_keys()).collect()
    }
}

fn class(set: &ClassUnicode) -> String {
    let ranges = set.ranges().iter().map(|range| match (range.start(), range.end()) {
        (first, last) if first == last => character(first),
        (first, last) => format!("{}-{}", character(first), character(last)),
    });
    if set.ranges().is_empty() {
        NO_CHARACTER.into()
    } else {
        format!("[{}]", String::from_iter(ranges))
    }
}

fn character(character: char) -> String {
    match u32::from(character) {
        _ if character.is_ascii_alphanumeric() => character.into(),
        code @ ..0x100 => format!(r"\x{code:02X}"),
        code => format!(r"\x{{{code:X}}}"),
    }
}
