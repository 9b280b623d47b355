//! A schema as a graph of conditions, in which equal conditions are one node.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use indexmap::IndexSet;
use serde_json::Value;

use super::outline::Outline;
use super::pattern::Pattern;
use super::shape::{Kind, Object, Shape};

const FUEL: usize = 2_000_000;
/// Steps into a schema's parts, along references too.
const MAX_DEPTH: usize = 10_000;

/// The error is a reason to give up on the whole schema.
pub type Outcome<T> = Result<T, &'static str>;

/// A keyword's JSON Pointer.
pub type Place = Rc<str>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Id(pub usize);

pub const ANYTHING: Id = Id(0);
pub const NOTHING: Id = Id(1);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PatternId(usize);

/// Validators differ on some things, such as whether `format` counts. A value is written only if all of them take it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Side {
    /// What every validator takes. This is how a schema is read.
    Narrow,
    /// What some validator takes. This is how a schema is read that the value must not match.
    Wide,
}

impl Side {
    pub fn opposite(self) -> Self {
        if self == Self::Narrow { Self::Wide } else { Self::Narrow }
    }
}

#[derive(PartialEq, Eq, Hash)]
pub enum Node {
    /// One of these scalars.
    Values(Vec<Value>),
    /// A value of this kind.
    Only(Kind),
    /// A value of this kind, or of any other type. Most keywords are such.
    Constraint(Kind),
    All(Vec<Id>),
    Any(Vec<Id>),
    ExactlyOne(Vec<Branch>, Place),
    Not(Id, Place),
    /// An index into [`Graph::targets`].
    Reference(usize),
}

/// One of the schemas in `oneOf`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Branch {
    /// As it is read when the value is to match it.
    pub chosen: Id,
    /// As it is read when the value is to match another.
    pub avoided: Id,
}

/// A keyword that cannot be enforced.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Refusal {
    pub place: Place,
    pub reason: Rc<str>,
}

impl Refusal {
    pub fn new(place: &Place, reason: &str) -> Self {
        Self { place: Rc::clone(place), reason: reason.into() }
    }
}

/// Bounds the work on one schema. A unit is roughly the time to copy a property.
pub struct Fuel(Cell<usize>);

impl Fuel {
    pub fn new() -> Self {
        Self(Cell::new(FUEL))
    }

    /// For work that cannot stop. If it was too much, the next [`Self::spend`] fails.
    pub fn charge(&self, units: usize) {
        self.0.update(|left| left.saturating_sub(units));
    }

    pub fn spend(&self, units: usize) -> Outcome<()> {
        let left = self.0.get().checked_sub(units);
        self.0.set(left.unwrap_or(0));
        left.map(drop).ok_or("the schema is too complex; use fewer alternatives or patterns")
    }
}

/// The fuel for copying or matching a text.
pub fn text_fuel(text: &str) -> usize {
    1 + text.len() / 32
}

pub struct Graph {
    nodes: IndexSet<Rc<Node>>,
    pub targets: Vec<Id>,
    /// The keyword that a node was first read from, for those that make alternatives.
    pub origins: HashMap<Id, Place>,
    patterns: Vec<Pattern>,
    pattern_ids: HashMap<(String, Side), Result<PatternId, String>>,
    pub outlines: HashMap<Id, Rc<Outline>>,
    pub shapes: HashMap<Id, Rc<[Shape]>>,
    pub void: HashMap<Id, bool>,
    pub common_texts: HashMap<Vec<String>, Option<bool>>,
    pub fuel: Fuel,
    depth: usize,
}

impl Graph {
    pub fn new() -> Self {
        Self {
            nodes: [Node::All(Vec::new()), Node::Any(Vec::new())].map(Rc::new).into(),
            targets: Vec::new(),
            origins: HashMap::new(),
            patterns: Vec::new(),
            pattern_ids: HashMap::new(),
            outlines: HashMap::new(),
            shapes: HashMap::new(),
            void: HashMap::new(),
            common_texts: HashMap::new(),
            fuel: Fuel::new(),
            depth: 0,
        }
    }

    pub fn add(&mut self, node: Node) -> Id {
        Id(self.nodes.insert_full(Rc::new(node)).0)
    }

    pub fn node(&self, id: Id) -> Rc<Node> {
        Rc::clone(&self.nodes[id.0])
    }

    pub fn all(&mut self, ids: impl IntoIterator<Item = Id>) -> Id {
        let mut parts = IndexSet::new();
        for id in ids {
            match &*self.nodes[id.0] {
                Node::All(inner) => parts.extend(inner),
                _ => drop(parts.insert(id)),
            }
        }
        self.fuel.charge(parts.len());
        match parts.len() {
            _ if parts.contains(&NOTHING) => NOTHING,
            1 => parts[0],
            _ => self.add(Node::All(Vec::from_iter(parts))),
        }
    }

    pub fn any(&mut self, ids: impl IntoIterator<Item = Id>) -> Id {
        let options = IndexSet::<Id>::from_iter(ids.into_iter().filter(|&id| id != NOTHING));
        match options.len() {
            _ if options.contains(&ANYTHING) => ANYTHING,
            1 => options[0],
            _ => self.add(Node::Any(Vec::from_iter(options))),
        }
    }

    pub fn not(&mut self, id: Id, place: &Place) -> Id {
        match &*self.node(id) {
            _ if id == ANYTHING => NOTHING,
            _ if id == NOTHING => ANYTHING,
            // This is the usual `if`. Spelling its opposite out lets a row of them rule each other out.
            Node::Constraint(Kind::Object(object))
                if let Some((key, value)) = object.sole_property() =>
            {
                let value = self.not(value, place);
                self.add(Node::Only(Object::requiring(key, value).into()))
            }
            _ => self.add(Node::Not(id, Rc::clone(place))),
        }
    }

    pub fn add_pattern(&mut self, source: &str, side: Side) -> Result<PatternId, String> {
        let compile = || {
            self.patterns.push(Pattern::new(source, side, &self.fuel)?);
            Ok(PatternId(self.patterns.len() - 1))
        };
        self.pattern_ids.entry((source.into(), side)).or_insert_with(compile).clone()
    }

    pub fn pattern(&self, id: PatternId) -> &Pattern {
        &self.patterns[id.0]
    }

    /// Runs one step of a recursion over the graph.
    pub fn descend<T>(&mut self, step: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        self.enter()?;
        let result = step(self);
        self.leave();
        result
    }

    /// As [`Self::descend`], for a caller that holds more than the graph.
    pub fn enter(&mut self) -> Outcome<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(
                "a `$ref` leads back to itself without entering a value, or too many are chained",
            );
        }
        self.fuel.spend(1)
    }

    pub fn leave(&mut self) {
        self.depth -= 1;
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "at {}: {}",
            if self.place.is_empty() { "the top" } else { &self.place },
            self.reason
        )
    }
}
