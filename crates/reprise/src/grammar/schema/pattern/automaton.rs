//! The smallest deterministic automaton for a pattern with lookaheads.
//!
//! A lookahead asks only about the text after it. So an automaton that reads backwards always knows the answer, and
//! is simple to build. Reversing that one gives the smallest that reads forwards (Brzozowski's algorithm).

use indexmap::IndexSet;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look};

use super::ecma;
use crate::grammar::schema::graph::Fuel;

const MAX_STATES: usize = 2000;
const MAX_TERMS: usize = 5000;
/// Simple operations that one automaton may take, and how many of them one unit of a schema's fuel pays for.
const MAX_WORK: usize = 20_000_000;
const WORK_PER_FUEL: usize = 16;

pub struct Automaton {
    /// Sets of characters that the pattern does not tell apart.
    pub alphabet: Vec<ClassUnicode>,
    /// The first is the start.
    pub states: Vec<State>,
}

pub struct State {
    pub is_accepting: bool,
    /// The next state for each letter of the alphabet.
    pub next: Vec<usize>,
}

/// A pattern whose counts are written out.
enum Term {
    /// One character. Each occurrence has its own number.
    Position(usize),
    Sequence(Vec<Self>),
    Choice(Vec<Self>),
    Star(Box<Self>),
    Look(Look),
    Lookahead {
        inner: Box<Self>,
        must_match: bool,
    },
}

/// What stands on one side of a place in the text.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Neighbour {
    Edge,
    Word,
    Other,
}

/// All that matters of the text from some place on.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Suffix {
    first: Neighbour,
    /// For each position, whether the pattern can match the suffix with its first character there.
    fits: Vec<bool>,
}

#[derive(Default)]
struct Builder {
    classes: Vec<ClassUnicode>,
    terms: usize,
    work: usize,
}

impl Automaton {
    /// It accepts the texts whose start matches `pattern`. `None` if it is too large.
    pub fn of(pattern: &Hir, fuel: &Fuel) -> Option<Self> {
        fuel.spend(1).ok()?;
        let mut builder = Builder::default();
        let backward = builder.term(pattern).and_then(|term| builder.backward(&term));
        let forward = backward.and_then(|backward| builder.reversed(backward));
        fuel.spend(builder.work / WORK_PER_FUEL).ok().and(forward)
    }
}

impl Builder {
    fn term(&mut self, hir: &Hir) -> Option<Term> {
        self.terms = Some(self.terms + 1).filter(|&terms| terms <= MAX_TERMS)?;
        let mut each =
            |parts: &[Hir]| parts.iter().map(|part| self.term(part)).collect::<Option<_>>();
        Some(match hir.kind() {
            HirKind::Empty | HirKind::Concat(_) => Term::Sequence(each(hir.kind().subs())?),
            HirKind::Alternation(options) => Term::Choice(each(options)?),
            HirKind::Literal(literal) => {
                let characters = str::from_utf8(&literal.0).ok()?.chars();
                self.terms += literal.0.len();
                Term::Sequence(characters.map(|c| self.position(class(&[(c, c)]))).collect())
            }
            HirKind::Class(Class::Unicode(class)) => self.position(class.clone()),
            HirKind::Class(Class::Bytes(class)) => self.position(class.to_unicode_class()?),
            HirKind::Look(
                look @ (Look::Start | Look::End | Look::WordAscii | Look::WordAsciiNegate),
            ) => Term::Look(*look),
            HirKind::Look(_) => return None,
            HirKind::Capture(_) => {
                let (inner, must_match) = ecma::lookahead(hir)?;
                Term::Lookahead { inner: Box::new(self.term(inner)?), must_match }
            }
            HirKind::Repetition(repetition) => {
                let mut copies = Vec::new();
                for index in 0..repetition.max.unwrap_or(repetition.min.saturating_add(1)) {
                    let copy = self.term(&repetition.sub)?;
                    copies.push(match repetition.max {
                        _ if index < repetition.min => copy,
                        Some(_) => Term::Choice(vec![copy, Term::Sequence(Vec::new())]),
                        None => Term::Star(Box::new(copy)),
                    });
                }
                Term::Sequence(copies)
            }
        })
    }

    fn position(&mut self, class: ClassUnicode) -> Term {
        self.classes.push(class);
        Term::Position(self.classes.len() - 1)
    }

    fn spend(&mut self, work: usize) -> Option<()> {
        self.work += work;
        (self.work <= MAX_WORK).then_some(())
    }

    /// Cuts all characters into sets, of which each lies wholly in or out of every class.
    fn alphabet(&mut self, word: &ClassUnicode) -> Option<Vec<ClassUnicode>> {
        let mut alphabet = vec![class(&[('\0', char::MAX)])];
        for cut in self.classes.clone().iter().chain([word]) {
            self.spend(
                alphabet.iter().map(|set| set.ranges().len() + cut.ranges().len() + 20).sum(),
            )?;
            for index in 0..alphabet.len() {
                let mut inside = alphabet[index].clone();
                inside.intersect(cut);
                if !inside.ranges().is_empty() && inside != alphabet[index] {
                    alphabet[index].difference(cut);
                    alphabet.push(inside);
                }
            }
        }
        Some(alphabet)
    }

    /// The automaton that reads a text from its end.
    fn backward(&mut self, term: &Term) -> Option<Automaton> {
        let word = class(&[('0', '9'), ('A', 'Z'), ('_', '_'), ('a', 'z')]);
        let alphabet = self.alphabet(&word)?;
        let letters = Vec::from_iter(alphabet.iter().map(|letter| {
            let positions = Vec::from_iter(self.classes.iter().map(|class| covers(class, letter)));
            (covers(&word, letter), positions)
        }));
        let empty = Suffix { first: Neighbour::Edge, fits: vec![false; self.classes.len()] };
        let (mut suffixes, mut states) = (IndexSet::from([empty]), Vec::new());
        while let Some(suffix) = suffixes.get_index(states.len()).cloned() {
            self.spend(letters.len() * self.classes.len() / 4)?;
            let mut after = |before| {
                let mut place = Place { before, suffix: &suffix, continues: suffix.fits.clone() };
                Some((self.matches(term, true, &mut place)?, place.continues))
            };
            let (is_accepting, _) = after(Neighbour::Edge)?;
            let (after_word, after_other) = (after(Neighbour::Word)?.1, after(Neighbour::Other)?.1);
            let next = letters.iter().map(|(is_word, positions)| {
                let (first, continues) = match is_word {
                    true => (Neighbour::Word, &after_word),
                    false => (Neighbour::Other, &after_other),
                };
                let fits = positions.iter().zip(continues).map(|(a, b)| a & b).collect();
                suffixes.insert_full(Suffix { first, fits }).0
            });
            states.push(State { is_accepting, next: next.collect() });
            (suffixes.len() <= MAX_STATES).then_some(())?;
        }
        Some(Automaton { alphabet, states })
    }

    /// Whether `term` and what follows it match at a place. `rest` says whether what follows would match there alone.
    fn matches(&mut self, term: &Term, rest: bool, place: &mut Place) -> Option<bool> {
        self.spend(1)?;
        let is_boundary =
            (place.before == Neighbour::Word) != (place.suffix.first == Neighbour::Word);
        Some(match term {
            Term::Position(index) => {
                place.continues[*index] = rest;
                place.suffix.fits[*index]
            }
            Term::Sequence(parts) => {
                parts.iter().try_rfold(rest, |rest, part| self.matches(part, rest, place))?
            }
            Term::Choice(options) => options
                .iter()
                .try_fold(false, |any, option| Some(any | self.matches(option, rest, place)?))?,
            Term::Star(inner) => {
                // The star itself follows each of its rounds.
                let again = rest || self.matches(inner, false, place)?;
                if again {
                    self.matches(inner, true, place)?;
                }
                again
            }
            Term::Look(Look::Start) => rest && place.before == Neighbour::Edge,
            Term::Look(Look::End) => rest && place.suffix.first == Neighbour::Edge,
            Term::Look(look) => rest && is_boundary == (*look == Look::WordAscii),
            Term::Lookahead { inner, must_match } => {
                self.matches(inner, true, place)? == *must_match && rest
            }
        })
    }

    /// Each new state is the set of old ones in which the rest of an accepted text may end up.
    fn reversed(&mut self, Automaton { alphabet, states: old }: Automaton) -> Option<Automaton> {
        let start = Vec::from_iter(old.iter().map(|state| state.is_accepting));
        let (mut sets, mut states) = (IndexSet::from([start]), Vec::new());
        while let Some(set) = sets.get_index(states.len()).cloned() {
            self.spend(alphabet.len() * old.len())?;
            let next = (0..alphabet.len()).map(|letter| {
                sets.insert_full(old.iter().map(|state| set[state.next[letter]]).collect()).0
            });
            states.push(State { is_accepting: set[0], next: next.collect() });
            (sets.len() <= MAX_STATES).then_some(())?;
        }
        Some(Automaton { alphabet, states })
    }
}

/// A place between two characters.
struct Place<'a> {
    before: Neighbour,
    suffix: &'a Suffix,
    /// For each position, whether the match would go on from here after it.
    continues: Vec<bool>,
}

fn class(ranges: &[(char, char)]) -> ClassUnicode {
    ClassUnicode::new(ranges.iter().map(|&(first, last)| ClassUnicodeRange::new(first, last)))
}

/// A letter lies wholly in or out of a class, so one of its characters decides.
fn covers(class: &ClassUnicode, letter: &ClassUnicode) -> bool {
    let (ranges, sample) = (class.ranges(), letter.ranges()[0].start());
    let at = ranges.partition_point(|range| range.end() < sample);
    ranges.get(at).is_some_and(|range| range.start() <= sample)
}
