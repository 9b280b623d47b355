//! Enforces `not`, `oneOf` and `else`, by narrowing a shape until it shares no value with what it must not match.

use std::rc::Rc;

use indexmap::IndexSet;
use serde_json::Value;

use super::Writer;
use crate::grammar::schema::alternatives::{MAX_ALTERNATIVES, TOO_MANY};
use crate::grammar::schema::graph::{ANYTHING, Id, Outcome, Place, Refusal, Side};
use crate::grammar::schema::number::Number;
use crate::grammar::schema::outline::value_fuel;
use crate::grammar::schema::pattern::{condition, one_of};
use crate::grammar::schema::shape::{Array, Count, Exclusion, Key, Kind, Object, Shape, Text};

pub const INSEPARABLE: &str = "its values cannot be told from those that it rules out; \
    make the schemas differ in a type, a constant or a required key, or use `anyOf`";

impl Writer<'_> {
    /// Shapes without exclusions, and the last keyword that took values away.
    pub(super) fn apply_exclusions(
        &mut self,
        shape: &Shape,
    ) -> Outcome<(Vec<Shape>, Option<Place>)> {
        let (mut open, mut done, mut culprit) = (vec![shape.clone()], IndexSet::new(), None);
        while let Some(mut current) = open.pop() {
            let Some(exclusion) = current.unless.pop() else {
                done.insert(current);
                continue;
            };
            // The others are put back afterwards, so that they are not copied at each step.
            let others = std::mem::take(&mut current.unless);
            let Some(parts) = self.subtract(&current, &exclusion)? else {
                open.push(Shape { unless: others, ..current });
                continue;
            };
            if open.len() + done.len() + parts.len() > MAX_ALTERNATIVES {
                let mut whole = Shape { unless: Vec::new(), ..shape.clone() };
                whole.dropped.push(Refusal::new(&exclusion.place, TOO_MANY));
                return Ok((vec![whole], None));
            }
            self.graph.fuel.spend(parts.len() * others.len())?;
            let with_others =
                |part: Shape| Shape { unless: [&others[..], &part.unless].concat(), ..part };
            open.extend(parts.into_iter().rev().map(with_others));
            culprit = Some(exclusion.place);
        }
        Ok((Vec::from_iter(done), culprit))
    }

    /// The parts of `shape` outside a schema. `None` if all of it is.
    fn subtract(&mut self, shape: &Shape, exclusion: &Exclusion) -> Outcome<Option<Vec<Shape>>> {
        let Exclusion { id, place, .. } = exclusion;
        let listed = self.listed_within(&shape.kind, *id, place)?;
        let (mut parts, mut is_changed) = (vec![shape.clone()], false);
        let rivals = self.graph.shapes(*id)?;
        for rival in
            listed.iter().chain(rivals.iter()).filter(|rival| rival.kind.bit() == shape.kind.bit())
        {
            for part in std::mem::take(&mut parts) {
                if self.are_disjoint(&part.kind, &rival.kind)? {
                    parts.push(part);
                    continue;
                }
                is_changed = true;
                let mut escapes = Vec::from_iter(
                    self.escapes(&part.kind, &rival.kind, place)?.into_iter().map(Shape::from),
                );
                // A value also escapes by matching what the rival must not.
                for inner in rival.unless.iter().filter(|inner| !inner.is_rival) {
                    escapes.extend(self.graph.shapes(inner.id)?.iter().cloned());
                }
                for escape in &escapes {
                    let Some(both) = self.graph.intersect(&part, escape) else { continue };
                    self.graph.fuel.spend(both.weight())?;
                    if !self.graph.is_void(&both.kind)? {
                        parts.push(both);
                    }
                }
            }
            if parts.len() > MAX_ALTERNATIVES {
                break;
            }
        }
        Ok(is_changed.then_some(parts))
    }

    /// The constants of a schema that are of this kind, as shapes.
    fn listed_within(&mut self, kind: &Kind, id: Id, place: &Place) -> Outcome<Vec<Shape>> {
        let outline = self.graph.outline(id)?;
        self.graph.fuel.spend(outline.values.iter().map(value_fuel).sum())?;
        let within = outline.values.iter().filter(|value| self.graph.meets(kind, value));
        let kinds = match kind {
            Kind::Number(_) => {
                within.filter_map(Value::as_f64).map(Number::exactly).map(Kind::Number).collect()
            }
            Kind::Text(_) => {
                let texts = Vec::from_iter(within.filter_map(Value::as_str));
                if texts.is_empty() {
                    return Ok(Vec::new());
                }
                // Without a pattern for them, every string is ruled out.
                let pattern = self.graph.add_pattern(&one_of(texts), Side::Wide);
                let patterns = Vec::from_iter(pattern.map(|pattern| (pattern, Rc::clone(place))));
                vec![Kind::Text(Text { patterns, ..Text::default() })]
            }
            _ => Vec::new(),
        };
        Ok(kinds.into_iter().map(Shape::from).collect())
    }

    fn are_disjoint(&mut self, a: &Kind, b: &Kind) -> Outcome<bool> {
        // Most objects in a `oneOf` differ in a constant. Finding that first keeps a long one cheap.
        if let (Kind::Object(a), Kind::Object(b)) = (a, b) {
            for key in &a.required {
                let Some((&a, &b)) = a.properties.get(key).zip(b.properties.get(key)) else {
                    continue;
                };
                let (a, b) = (self.graph.outline(a)?, self.graph.outline(b)?);
                self.graph.fuel.spend(1 + a.values.len().min(b.values.len()))?;
                if a.types | b.types == 0 && a.values.is_disjoint(&b.values) {
                    return Ok(true);
                }
            }
        }
        self.graph.fuel.spend(a.weight() + b.weight())?;
        let both = self.graph.intersect(&a.clone().into(), &b.clone().into());
        both.map_or(Ok(true), |both| self.graph.is_void(&both.kind))
    }

    /// Demands of which each keeps a value of the kind `own` from being of the kind `rival`.
    fn escapes(&mut self, own: &Kind, rival: &Kind, place: &Place) -> Outcome<Vec<Kind>> {
        Ok(match (own, rival) {
            (Kind::Number(_), Kind::Number(rival)) => rival.outside().map(Kind::Number).collect(),
            (Kind::Text(_), Kind::Text(rival)) => {
                let mut escapes = Vec::from_iter(
                    rival.length.outside().map(|length| Text { length, ..Text::default() }),
                );
                for (pattern, _) in &rival.patterns {
                    let pattern = self.graph.pattern(*pattern);
                    let (source, side) =
                        (condition(&pattern.source, false), pattern.side.opposite());
                    let patterns = self
                        .graph
                        .add_pattern(&source, side)
                        .map(|not| vec![(not, Rc::clone(place))]);
                    escapes.extend(patterns.map(|patterns| Text { patterns, ..Text::default() }));
                }
                escapes.into_iter().map(Kind::Text).collect()
            }
            (Kind::Array(own), Kind::Array(rival)) => {
                self.array_escapes(own, rival, place)?.into_iter().map(Kind::Array).collect()
            }
            (Kind::Object(own), Kind::Object(rival)) => {
                self.object_escapes(own, rival, place)?.into_iter().map(Kind::from).collect()
            }
            _ => Vec::new(),
        })
    }

    fn array_escapes(&mut self, own: &Array, rival: &Array, place: &Place) -> Outcome<Vec<Array>> {
        let mut escapes = Vec::from_iter(
            rival.length.outside().map(|length| Array { length, ..Array::default() }),
        );
        for index in 0..=own.prefix.len().max(rival.prefix.len()) {
            self.graph.fuel.spend(index)?;
            let item = self.differing(own.item(index), rival.item(index), place)?;
            escapes.extend(item.map(|item| Array::requiring(index, item)));
        }
        for contains in &rival.contains {
            escapes.push(Array { rest: self.graph.not(contains.item, place), ..Array::default() });
        }
        Ok(escapes)
    }

    fn object_escapes(
        &mut self,
        own: &Object,
        rival: &Object,
        place: &Place,
    ) -> Outcome<Vec<Object>> {
        let avoidable = rival.required.iter().filter(|key| !own.required.contains(*key));
        // A model has no cause to write a key that its object does not declare, so forbidding one costs nothing.
        if let Some(key) =
            avoidable.clone().find(|key| !own.properties.is_empty() && !own.names_key(key))
        {
            return Ok(vec![Object::forbidding(key)]);
        }
        let mut escapes = Vec::from_iter(avoidable.map(Object::forbidding));
        let sized =
            |size: Count| Object { size, size_place: Some(Rc::clone(place)), ..Object::default() };
        escapes.extend(rival.size.outside().map(sized));
        let (named, foreign) =
            (own.keys(), rival.properties.keys().filter(|key| !own.names_key(key)));
        for keys in [Vec::<&Key>::from_iter(named), Vec::from_iter(foreign)] {
            for key in keys {
                let (own, rival) =
                    (self.graph.value_of(own, key)?, self.graph.value_of(rival, key)?);
                escapes.extend(
                    self.differing(own, rival, place)?.map(|value| Object::requiring(key, value)),
                );
            }
            // A key of the rival's, with a value of the wrong kind, is the last resort.
            if !escapes.is_empty() && own.keys().next().is_some() {
                break;
            }
        }
        Ok(escapes)
    }

    /// The condition that a value does not match `rival`, if one that matches `own` can meet it.
    fn differing(&mut self, own: Id, rival: Id, place: &Place) -> Outcome<Option<Id>> {
        if rival == ANYTHING || rival == own {
            return Ok(None);
        }
        let not = self.graph.not(rival, place);
        let both = self.graph.all([own, not]);
        Ok(self.is_usable(both)?.then_some(not))
    }
}
