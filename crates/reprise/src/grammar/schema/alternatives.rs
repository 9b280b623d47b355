//! Multiplies a schema out into a list of shapes, and finds those that no value has.

use std::collections::HashMap;
use std::rc::Rc;

use indexmap::IndexSet;

use super::graph::{
    ANYTHING, Branch, Graph, Id, NOTHING, Node, Outcome, Place, Refusal, text_fuel,
};
use super::shape::{Exclusion, Keys, Kind, Object, Shape, Text};
use crate::grammar::matching::Regex;

/// The most shapes that combining keywords may make of one value.
pub const MAX_ALTERNATIVES: usize = 256;
pub const TOO_MANY: &str = "with the keywords beside it, it makes more than 256 alternatives";
/// The fuel for one question about regular expressions.
const REGEX_FUEL: usize = 1000;
/// The most that one string may have to match. Each is a pattern, or a lookahead at its start.
const MAX_REGEXES: usize = 12;

impl Graph {
    /// A value is valid if it has one of these shapes, or is in the outline.
    pub fn shapes(&mut self, id: Id) -> Outcome<Rc<[Shape]>> {
        if let Some(known) = self.shapes.get(&id) {
            return Ok(Rc::clone(known));
        }
        let shapes = self.descend(|graph| graph.find_shapes(id))?;
        self.shapes.insert(id, Rc::clone(&shapes));
        Ok(shapes)
    }

    fn find_shapes(&mut self, id: Id) -> Outcome<Rc<[Shape]>> {
        let mut shapes = IndexSet::new();
        match &*self.node(id) {
            _ if self.outline(id)?.types == 0 => {}
            Node::Values(_) => {}
            Node::Reference(index) => return self.shapes(self.targets[*index]),
            Node::Only(kind) => shapes.extend([kind.clone().into()]),
            Node::Constraint(kind) => {
                let own =
                    |other: Kind| if other.bit() == kind.bit() { kind.clone() } else { other };
                shapes.extend(Kind::each().map(own).map(Shape::from));
            }
            Node::Not(inner, place) => {
                let exclusion = Exclusion { id: *inner, place: Rc::clone(place), is_rival: false };
                let unless = |kind: Kind| Shape { unless: vec![exclusion.clone()], ..kind.into() };
                shapes.extend(Kind::each().map(unless));
            }
            Node::Any(options) => {
                for &option in options {
                    shapes.extend(self.shapes(option)?.iter().cloned());
                }
            }
            Node::ExactlyOne(branches, place) => shapes = self.exclusive_shapes(branches, place)?,
            Node::All(parts) => shapes = self.common_shapes(parts)?,
        }
        self.fuel.spend(shapes.iter().map(Shape::weight).sum())?;
        Ok(shapes.into_iter().collect())
    }

    fn exclusive_shapes(&mut self, branches: &[Branch], place: &Place) -> Outcome<IndexSet<Shape>> {
        let mut shapes = IndexSet::new();
        for (index, branch) in branches.iter().enumerate() {
            for mut shape in self.shapes(branch.chosen)?.iter().cloned() {
                self.fuel.spend(branches.len())?;
                let rivals = branches[..index].iter().chain(&branches[index + 1..]);
                shape.unless.extend(rivals.map(|rival| Exclusion {
                    id: rival.avoided,
                    place: Rc::clone(place),
                    is_rival: true,
                }));
                shapes.insert(shape);
            }
        }
        Ok(shapes)
    }

    fn common_shapes(&mut self, parts: &[Id]) -> Outcome<IndexSet<Shape>> {
        let mut factors = Vec::new();
        for &part in parts {
            factors.push((part, self.shapes(part)?));
        }
        // A property stands with the first part that names it, and there in the order of its own alternative.
        let mut first_part = HashMap::new();
        for (index, (_, shapes)) in factors.iter().enumerate() {
            for shape in shapes.iter() {
                let Kind::Object(object) = &shape.kind else { continue };
                for key in object.properties.keys() {
                    first_part.entry(Rc::clone(key)).or_insert(index);
                }
            }
        }
        // The parts that offer no choice go first, since they rule out many combinations of the others.
        let offers_choice = |shapes: &[Shape]| {
            let types = shapes.iter().fold(0, |types, shape| types | shape.kind.bit());
            shapes.len() > types.count_ones() as usize
        };
        factors.sort_by_key(|(_, shapes)| offers_choice(shapes));

        let mut shapes = Vec::from(Kind::each().map(Shape::from));
        for (part, factor) in factors {
            match self.multiply(&shapes, &factor)? {
                Some(product) => shapes = product,
                None => {
                    let place = self.origins.get(&part).cloned().unwrap_or_default();
                    shapes
                        .iter_mut()
                        .for_each(|shape| shape.dropped.push(Refusal::new(&place, TOO_MANY)));
                }
            }
        }
        for shape in &mut shapes {
            if let Kind::Object(object) = &mut shape.kind {
                object.properties.sort_by_cached_key(|key, _| first_part[key]);
            }
        }
        Ok(IndexSet::from_iter(shapes))
    }

    /// The intersections of each pair, or `None` if there are too many.
    fn multiply(&mut self, left: &[Shape], right: &[Shape]) -> Outcome<Option<Vec<Shape>>> {
        let mut product = IndexSet::new();
        for (a, b) in left.iter().flat_map(|a| right.iter().map(move |b| (a, b))) {
            self.fuel.spend(1)?;
            let Some(both) = self.intersect(a, b) else { continue };
            self.fuel.spend(both.weight())?;
            if !self.is_impossible(&both.kind, |graph, id| Ok(graph.outline(id)?.is_empty()))? {
                product.insert(both);
            }
            if product.len() > MAX_ALTERNATIVES.max(left.len() + right.len()) {
                return Ok(None);
            }
        }
        Ok(Some(Vec::from_iter(product)))
    }

    /// Whether it is certain that no value is of this kind.
    pub fn is_void(&mut self, kind: &Kind) -> Outcome<bool> {
        if self.is_impossible(kind, Self::admits_nothing)? {
            return Ok(true);
        }
        Ok(matches!(kind, Kind::Text(text) if self.has_text(text)? == Some(false)))
    }

    pub fn admits_nothing(&mut self, id: Id) -> Outcome<bool> {
        if let Some(&known) = self.void.get(&id) {
            return Ok(known);
        }
        // This is what a recursive schema is told about itself.
        self.void.insert(id, false);
        let mut is_void = self.outline(id)?.values.is_empty();
        if is_void {
            for shape in self.shapes(id)?.iter() {
                is_void = is_void && self.descend(|graph| graph.is_void(&shape.kind))?;
            }
        }
        self.void.insert(id, is_void);
        Ok(is_void)
    }

    /// Whether its bounds conflict, or it needs a property or an item whose schema `is_empty`.
    fn is_impossible(
        &mut self,
        kind: &Kind,
        is_empty: fn(&mut Self, Id) -> Outcome<bool>,
    ) -> Outcome<bool> {
        match kind {
            Kind::Number(number) => Ok(number.is_empty()),
            Kind::Text(text) => Ok(text.length.is_empty()),
            Kind::Array(array) => array
                .required()
                .try_fold(array.length.is_empty(), |any, item| Ok(any || is_empty(self, item)?)),
            Kind::Object(object) => {
                let is_overfull = object.size.most.is_some_and(|most| most < object.required.len());
                object.required.iter().try_fold(
                    is_overfull || object.size.is_empty(),
                    |any, key| {
                        Ok(any
                            || self
                                .value_of(object, key)
                                .and_then(|value| is_empty(self, value))?)
                    },
                )
            }
        }
    }

    /// All that an object demands of one key's value.
    pub fn value_of(&mut self, object: &Object, key: &str) -> Outcome<Id> {
        self.fuel.spend(text_fuel(key) * (1 + object.rules.len()))?;
        for (names, _) in &object.names {
            if !self.admits(*names, &key.into())? {
                return Ok(NOTHING);
            }
        }
        let own = object.properties.get(key).copied().unwrap_or(ANYTHING);
        let covering = object.rules.iter().filter(|rule| match &rule.keys {
            Keys::Matching(pattern, _) => self.pattern(*pattern).matches(key),
            Keys::Other(names, patterns) => {
                names.binary_search_by(|name| (**name).cmp(key)).is_err()
                    && !patterns.iter().any(|&pattern| self.pattern(pattern).matches(key))
            }
        });
        let values = Vec::from_iter(covering.map(|rule| rule.value));
        Ok(if values.is_empty() { own } else { self.all([own].into_iter().chain(values)) })
    }

    /// Whether any string meets these demands. `None` if llguidance cannot tell, in which case it refuses them.
    pub fn has_text(&mut self, text: &Text) -> Outcome<Option<bool>> {
        let mut regexes = self.regexes(text);
        if text.length != Default::default() {
            let most = text.length.most.map_or(String::new(), |most| most.to_string());
            regexes.push(format!("(?s:.{{{},{most}}})", text.length.least));
        }
        if text.patterns.is_empty() {
            Ok(Some(!text.length.is_empty()))
        } else {
            self.have_common_text(regexes)
        }
    }

    pub fn regexes(&self, text: &Text) -> Vec<String> {
        let each = text.patterns.iter().flat_map(|(pattern, _)| &self.pattern(*pattern).regexes);
        IndexSet::<&String>::from_iter(each).into_iter().cloned().collect()
    }

    pub fn have_common_text(&mut self, regexes: Vec<String>) -> Outcome<Option<bool>> {
        self.fuel.spend(regexes.iter().map(|regex| text_fuel(regex)).sum())?;
        if regexes.len() > MAX_REGEXES {
            return Ok(None);
        }
        if let Some(&known) = self.common_texts.get(&regexes) {
            return Ok(known);
        }
        self.fuel.spend(if regexes.len() > 1 { REGEX_FUEL } else { REGEX_FUEL / 10 })?;
        let answer = Regex::have_common_text(&regexes);
        self.common_texts.insert(regexes, answer);
        Ok(answer)
    }
}
