//! Finds where llguidance's lexer would read on, although a lexeme may end there.
//!
//! That loses a text if the next character can both follow the lexeme that ends, and continue one that began at the
//! same place. The grammar is taken as one automaton, in which a rule may return to any of its callers and counts are
//! loose. So no conflict is missed, and one too many only costs speed.

use std::collections::{BTreeSet, HashSet};

use super::Expression::{self, Character, Choice, Lexeme, Repeated, Rule, Sequence, Token};
use super::lexemes::Division;
use super::{Characters, ROOT};

/// A set of ASCII characters. Two that grammars rarely name also stand for other things.
type Set = u128;
const BEYOND_ASCII: Set = 1;
const START_OR_TOKEN: Set = 2;
/// What a state costs, where a step of the search costs 1.
const STATE_FUEL: usize = 20;

#[derive(Default)]
struct State {
    /// The states that it leads to without reading, and those that lead to it.
    skips: Vec<usize>,
    skips_back: Vec<usize>,
    /// A character's id, what it may be, and the state after it.
    reads: Option<(usize, Set, usize)>,
    ends_lexeme: bool,
}

struct Automaton<'a> {
    division: &'a Division,
    /// The first are each rule's start and end.
    states: Vec<State>,
    lexeme_starts: Vec<usize>,
    /// The states that come just after the start or a token.
    openings: Vec<usize>,
    fuel: &'a mut usize,
}

/// The ids of the characters that would continue a lexeme in a conflict. `None` if the fuel runs out.
pub fn find(division: &Division, fuel: &mut usize) -> Option<HashSet<usize>> {
    let (states, lexeme_starts, openings) = (Vec::new(), Vec::new(), vec![2 * ROOT]);
    let mut automaton = Automaton { division, states, lexeme_starts, openings, fuel };
    (0..2 * division.bodies.len()).try_for_each(|_| automaton.state().map(drop))?;
    for (rule, body) in
        division.bodies.iter().enumerate().filter(|&(rule, _)| !division.is_regular[rule])
    {
        let end = automaton.add(body, 2 * rule)?;
        automaton.skip(end, 2 * rule + 1);
    }
    automaton.conflicts()
}

impl Automaton<'_> {
    fn spend(&mut self, fuel: usize) -> Option<()> {
        self.fuel.checked_sub(fuel).map(|left| *self.fuel = left)
    }

    fn state(&mut self) -> Option<usize> {
        self.spend(STATE_FUEL)?;
        self.states.push(State::default());
        Some(self.states.len() - 1)
    }

    fn skip(&mut self, from: usize, to: usize) {
        self.states[from].skips.push(to);
        self.states[to].skips_back.push(from);
    }

    /// Adds the states for an expression after `before`, and gives the last.
    fn add(&mut self, expression: &Expression, before: usize) -> Option<usize> {
        let (start, end) = (self.state()?, self.state()?);
        self.skip(before, start);
        let mut lasts = Vec::new();
        match expression {
            Character(character) => {
                self.states[start].reads = Some((character.id, set(character), end))
            }
            Token(_) => self.openings.push(end),
            &Rule(rule) if self.division.is_regular[rule] => {
                lasts.push(self.add(&self.division.bodies[rule], start)?)
            }
            Rule(rule) => {
                self.skip(start, 2 * rule);
                lasts.push(2 * rule + 1);
            }
            Sequence(parts) => {
                lasts.push(parts.iter().try_fold(start, |last, part| self.add(part, last))?)
            }
            Choice(options) => {
                lasts =
                    options.iter().map(|option| self.add(option, start)).collect::<Option<_>>()?
            }
            Repeated { inner, least, most } => {
                lasts.push(self.add(inner, start)?);
                if *most != Some(1) {
                    self.skip(lasts[0], start);
                }
                lasts.extend((*least == 0).then_some(start));
            }
            Lexeme(inner) => {
                lasts.push(self.add(inner, start)?);
                self.lexeme_starts.push(start);
                self.states[end].ends_lexeme = true;
            }
        }
        lasts.into_iter().for_each(|last| self.skip(last, end));
        Some(end)
    }

    /// For each state, the union of the `sources` from which it is reached along `edges`.
    fn spread(
        &self,
        sources: impl Iterator<Item = (usize, Set)>,
        edges: fn(&State) -> &Vec<usize>,
    ) -> Vec<Set> {
        let (mut sets, mut open) = (vec![0; self.states.len()], Vec::from_iter(sources));
        while let Some((state, set)) = open.pop() {
            if set & !sets[state] != 0 {
                sets[state] |= set;
                open.extend(edges(&self.states[state]).iter().map(|&next| (next, sets[state])));
            }
        }
        sets
    }

    /// Runs the lexer on all texts at once.
    fn conflicts(&mut self) -> Option<HashSet<usize>> {
        let reading = || {
            self.states.iter().enumerate().filter_map(|(index, state)| Some((index, state.reads?)))
        };
        let next = self
            .spread(reading().map(|(state, (_, set, _))| (state, set)), |state| &state.skips_back);
        let openings = self.openings.iter().map(|&state| (state, START_OR_TOKEN));
        let previous = self
            .spread(reading().map(|(_, (_, set, after))| (after, set)).chain(openings), |state| {
                &state.skips
            });

        // Lexemes can begin at the same place only if the same character can come before them.
        let beginnings = BTreeSet::from_iter(each_character().map(|character| {
            Vec::from_iter(
                self.lexeme_starts
                    .iter()
                    .copied()
                    .filter(|&start| previous[start] & character != 0),
            )
        }));
        let (mut open, mut seen, mut found) =
            (Vec::from_iter(beginnings), HashSet::new(), HashSet::new());
        while let Some(states) = open.pop() {
            let within = self.within_lexemes(&states)?;
            let reads = Vec::from_iter(within.iter().filter_map(|&state| self.states[state].reads));
            // An empty lexeme is the parser's business.
            if seen.contains(&states) {
                let ends = within.iter().filter(|&&state| self.states[state].ends_lexeme);
                let following = ends.fold(0, |all, &end| all | next[end]);
                found.extend(
                    reads.iter().filter(|(_, set, _)| set & following != 0).map(|(id, ..)| *id),
                );
            }
            let possible = reads.iter().fold(0, |all, (_, set, _)| all | set);
            for character in each_character().filter(|character| character & possible != 0) {
                self.spend(1 + reads.len() / 4)?;
                let after = Vec::from_iter(
                    reads.iter().filter(|(_, set, _)| set & character != 0).map(|read| read.2),
                );
                if !seen.contains(&after) {
                    seen.insert(after.clone());
                    open.push(after);
                }
            }
        }
        Some(found)
    }

    /// The states that are reached from these without reading, or leaving a lexeme.
    fn within_lexemes(&mut self, states: &[usize]) -> Option<BTreeSet<usize>> {
        let (mut reached, mut open) = (BTreeSet::new(), states.to_vec());
        while let Some(state) = open.pop() {
            self.spend(4)?;
            if reached.insert(state) && !self.states[state].ends_lexeme {
                open.extend(&self.states[state].skips);
            }
        }
        Some(reached)
    }
}

fn each_character() -> impl Iterator<Item = Set> {
    (0..Set::BITS).map(|code| 1 << code)
}

fn set(characters: &Characters) -> Set {
    let (mut ascii, mut is_beyond) = (0, characters.is_negated);
    for &(first, last) in &characters.ranges {
        ascii = (first..=last.min(127)).fold(ascii, |all, code| all | 1 << code);
        is_beyond |= last > 127;
    }
    (if characters.is_negated { !ascii } else { ascii }) | if is_beyond { BEYOND_ASCII } else { 0 }
}
