//! What a schema demands of a number, a string, an array or an object.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};

use super::graph::{ANYTHING, Graph, Id, NOTHING, PatternId, Place, Refusal, text_fuel};
use super::number::Number;

pub type Key = Rc<str>;

/// One of the alternatives that a schema allows.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shape {
    pub kind: Kind,
    /// Schemas that the value must not match.
    pub unless: Vec<Exclusion>,
    /// Keywords that were left out. They are refused if the shape is written.
    pub dropped: Vec<Refusal>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Exclusion {
    pub id: Id,
    pub place: Place,
    /// It is another branch of a `oneOf`.
    pub is_rival: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Kind {
    Number(Number),
    Text(Text),
    Array(Array),
    Object(Box<Object>),
}

/// Bounds on a length.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Count {
    pub least: usize,
    pub most: Option<usize>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Text {
    pub length: Count,
    pub patterns: Vec<(PatternId, Place)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Array {
    pub length: Count,
    pub prefix: Vec<Id>,
    pub rest: Id,
    pub contains: Vec<Contains>,
    pub unique: Option<Place>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Contains {
    pub item: Id,
    pub least: usize,
    pub place: Place,
}

#[derive(Clone, Default)]
pub struct Object {
    /// In the order in which they are written. A property must also meet the `rules` that cover it.
    pub properties: IndexMap<Key, Id>,
    pub required: IndexSet<Key>,
    pub rules: Vec<KeyRule>,
    /// What each key must itself match.
    pub names: Vec<(Id, Place)>,
    pub size: Count,
    pub size_place: Option<Place>,
    /// Set if there are so many `properties` that they may be refused.
    pub properties_place: Option<Place>,
}

/// The schema for the values of some keys.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct KeyRule {
    pub keys: Keys,
    pub value: Id,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Keys {
    Matching(PatternId, Place),
    /// All but these, which are sorted, and those that match these.
    Other(Rc<[Key]>, Vec<PatternId>),
}

impl From<Kind> for Shape {
    fn from(kind: Kind) -> Self {
        Self { kind, unless: Vec::new(), dropped: Vec::new() }
    }
}

impl Shape {
    /// The fuel that copying it takes.
    pub fn weight(&self) -> usize {
        self.kind.weight() + self.unless.len() + self.dropped.len()
    }
}

impl From<Object> for Kind {
    fn from(object: Object) -> Self {
        Self::Object(Box::new(object))
    }
}

impl Kind {
    /// One of each type, with no demands.
    pub fn each() -> [Self; 4] {
        [
            Self::Number(Number::default()),
            Self::Text(Text::default()),
            Self::Array(Array::default()),
            Object::default().into(),
        ]
    }

    pub const NUMBER: u8 = 1;
    pub const TEXT: u8 = 2;
    pub const EVERY: u8 = 15;

    /// Its type, as a member of a set of bits.
    pub fn bit(&self) -> u8 {
        match self {
            Self::Number(_) => Self::NUMBER,
            Self::Text(_) => Self::TEXT,
            Self::Array(_) => 4,
            Self::Object(_) => 8,
        }
    }

    /// The fuel that copying it takes.
    pub fn weight(&self) -> usize {
        4 + match self {
            Self::Number(number) => number.multiple_of.len(),
            Self::Text(text) => text.patterns.len(),
            Self::Array(array) => array.prefix.len() + array.contains.len(),
            Self::Object(object) => {
                let keys = object.properties.keys().chain(&object.required);
                let rules = object.rules.iter().map(|rule| match &rule.keys {
                    Keys::Matching(..) => 1,
                    Keys::Other(names, _) => 1 + names.len() / 4,
                });
                keys.map(|key| text_fuel(key)).chain(rules).sum()
            }
        }
    }
}

impl Count {
    pub fn at_least(least: usize) -> Self {
        Self { least, most: None }
    }

    pub fn at_most(most: usize) -> Self {
        Self { least: 0, most: Some(most) }
    }

    pub fn and(self, other: Self) -> Self {
        let most = self.most.into_iter().chain(other.most).min();
        Self { least: self.least.max(other.least), most }
    }

    pub fn has(self, count: usize) -> bool {
        self.least <= count && self.most.is_none_or(|most| count <= most)
    }

    pub fn is_empty(self) -> bool {
        !self.has(self.least)
    }

    /// The counts below it, and those above.
    pub fn outside(self) -> impl Iterator<Item = Self> {
        let above = self.most.map(|most| Self::at_least(most.saturating_add(1)));
        self.least.checked_sub(1).map(Self::at_most).into_iter().chain(above)
    }
}

impl Default for Array {
    fn default() -> Self {
        let (prefix, contains) = (Vec::new(), Vec::new());
        Self { length: Count::default(), prefix, rest: ANYTHING, contains, unique: None }
    }
}

impl Array {
    pub fn item(&self, index: usize) -> Id {
        self.prefix.get(index).copied().unwrap_or(self.rest)
    }

    /// The schemas of the items that must be there.
    pub fn required(&self) -> impl Iterator<Item = Id> {
        (0..self.length.least.min(self.prefix.len() + 1)).map(|index| self.item(index))
    }

    /// Demands an item at `index`, which matches `item`.
    pub fn requiring(index: usize, item: Id) -> Self {
        let prefix = std::iter::repeat_n(ANYTHING, index).chain([item]).collect();
        Self { length: Count::at_least(index + 1), prefix, ..Self::default() }
    }
}

impl Object {
    pub fn forbidding(key: &Key) -> Self {
        Self { properties: [(Rc::clone(key), NOTHING)].into(), ..Self::default() }
    }

    pub fn requiring(key: &Key, value: Id) -> Self {
        let (properties, required) = ([(Rc::clone(key), value)].into(), [Rc::clone(key)].into());
        Self { properties, required, ..Self::default() }
    }

    /// The keys that it names.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        let undeclared = self.required.iter().filter(|key| !self.properties.contains_key(*key));
        self.properties.keys().chain(undeclared)
    }

    pub fn names_key(&self, key: &str) -> bool {
        self.properties.contains_key(key) || self.required.contains(key)
    }

    /// Its one property, if it demands nothing else.
    pub fn sole_property(&self) -> Option<(&Key, Id)> {
        let (key, &value) = self.properties.first()?;
        let alone = Self { properties: [(Rc::clone(key), value)].into(), ..Self::default() };
        (*self == alone).then_some((key, value))
    }

    /// Maps are equal in any order, but their slices are not.
    fn identity(&self) -> impl Hash + Eq {
        let Self { properties, required, rules, names, size, size_place, properties_place } = self;
        (
            properties.as_slice(),
            required.as_slice(),
            rules,
            names,
            size,
            size_place,
            properties_place,
        )
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Object {}

impl Hash for Object {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl Graph {
    /// The values that have both shapes. `None` if their types differ.
    pub fn intersect(&mut self, a: &Shape, b: &Shape) -> Option<Shape> {
        let kind = match (&a.kind, &b.kind) {
            (Kind::Number(a), Kind::Number(b)) => Kind::Number(a.and(b)),
            (Kind::Text(a), Kind::Text(b)) => Kind::Text(Text {
                length: a.length.and(b.length),
                patterns: joined(&a.patterns, &b.patterns),
            }),
            (Kind::Array(a), Kind::Array(b)) => Kind::Array(Array {
                length: a.length.and(b.length),
                prefix: (0..a.prefix.len().max(b.prefix.len()))
                    .map(|index| self.all([a.item(index), b.item(index)]))
                    .collect(),
                rest: self.all([a.rest, b.rest]),
                contains: joined(&a.contains, &b.contains),
                unique: a.unique.clone().or(b.unique.clone()),
            }),
            (Kind::Object(a), Kind::Object(b)) => {
                let mut properties = a.properties.clone();
                for (key, &value) in &b.properties {
                    let entry = properties.entry(Rc::clone(key));
                    entry.and_modify(|old| *old = self.all([*old, value])).or_insert(value);
                }
                Kind::from(Object {
                    properties,
                    required: &a.required | &b.required,
                    rules: joined(&a.rules, &b.rules),
                    names: joined(&a.names, &b.names),
                    size: a.size.and(b.size),
                    size_place: a.size_place.clone().or(b.size_place.clone()),
                    properties_place: a.properties_place.clone().or(b.properties_place.clone()),
                })
            }
            _ => return None,
        };
        let (unless, dropped) = (joined(&a.unless, &b.unless), joined(&a.dropped, &b.dropped));
        Some(Shape { kind, unless, dropped })
    }
}

/// Both lists, without repeats.
pub fn joined<T: Clone + Eq + Hash>(a: &[T], b: &[T]) -> Vec<T> {
    if a.is_empty() || b.is_empty() {
        return [a, b].concat();
    }
    IndexSet::<&T>::from_iter(a.iter().chain(b)).into_iter().cloned().collect()
}
