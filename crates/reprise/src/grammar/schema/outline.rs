//! The scalars that a schema lists, and the types for which it has shapes.

use std::collections::HashMap;
use std::rc::Rc;

use indexmap::IndexSet;
use serde_json::Value;

use super::graph::{ANYTHING, Branch, Graph, Id, Node, Outcome, text_fuel};
use super::shape::Kind;

/// It is found without looking at properties or items, so recursive schemas need no care.
pub struct Outline {
    /// All are valid. Null, true and false are here whenever they are valid, since they have no shapes.
    pub values: IndexSet<Value>,
    /// The bits of the types that may have other valid values.
    pub types: u8,
}

impl Outline {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.types == 0
    }
}

impl Graph {
    pub fn outline(&mut self, id: Id) -> Outcome<Rc<Outline>> {
        if let Some(known) = self.outlines.get(&id) {
            return Ok(Rc::clone(known));
        }
        let outline = self.descend(|graph| graph.find_outline(id))?;
        self.outlines.insert(id, Rc::clone(&outline));
        Ok(outline)
    }

    fn find_outline(&mut self, id: Id) -> Outcome<Rc<Outline>> {
        let shapeless = [Value::Null, true.into(), false.into()];
        let (mut values, mut types) = (IndexSet::new(), 0);
        match &*self.node(id) {
            Node::Values(listed) => values.extend(listed.iter().cloned()),
            Node::Only(kind) => types = kind.bit(),
            Node::All(_) if id == ANYTHING => (values, types) = (shapeless.into(), Kind::EVERY),
            Node::Constraint(_) => return self.outline(ANYTHING),
            Node::Reference(index) => return self.outline(self.targets[*index]),
            Node::Not(inner, _) => {
                let inner = self.outline(*inner)?;
                values.extend(shapeless.into_iter().filter(|value| !inner.values.contains(value)));
                types = Kind::EVERY;
            }
            Node::Any(options) => {
                for &option in options {
                    let option = self.outline(option)?;
                    values.extend(option.values.iter().cloned());
                    self.fuel.spend(option.values.iter().map(value_fuel).sum())?;
                    types |= option.types;
                }
            }
            Node::All(parts) => {
                types = Kind::EVERY;
                for &part in parts {
                    let part = self.outline(part)?;
                    types &= part.types;
                    for value in &part.values {
                        if self.all_admit(parts, value)? {
                            values.insert(value.clone());
                        }
                    }
                }
            }
            Node::ExactlyOne(branches, _) => return self.exclusive_outline(branches).map(Rc::new),
        }
        Ok(Rc::new(Outline { values, types }))
    }

    /// A long `oneOf` is mostly a list of constants, so those are counted, and not tried on each branch.
    fn exclusive_outline(&mut self, branches: &[Branch]) -> Outcome<Outline> {
        let (mut listings, mut open) = (HashMap::<Value, usize>::new(), Vec::new());
        for branch in branches {
            let avoided = self.outline(branch.avoided)?;
            self.fuel.spend(avoided.values.iter().map(value_fuel).sum())?;
            if avoided.types != 0 {
                open.push(branch.avoided);
                continue;
            }
            avoided
                .values
                .iter()
                .for_each(|value| *listings.entry(value.clone()).or_default() += 1);
        }
        let mut outline = Outline { values: IndexSet::new(), types: 0 };
        for branch in branches {
            let chosen = self.outline(branch.chosen)?;
            outline.types |= chosen.types;
            for value in &chosen.values {
                let mut matches = listings.get(value).copied().unwrap_or(0);
                for &other in &open {
                    matches += usize::from(self.admits(other, value)?);
                }
                if matches == usize::from(self.admits(branch.avoided, value)?) {
                    outline.values.insert(value.clone());
                }
            }
        }
        Ok(outline)
    }

    /// Whether a scalar is valid.
    pub fn admits(&mut self, id: Id, value: &Value) -> Outcome<bool> {
        self.fuel.spend(value_fuel(value))?;
        let outline = self.outline(id)?;
        let bit = match value {
            Value::Number(_) => Kind::NUMBER,
            Value::String(_) => Kind::TEXT,
            _ => 0,
        };
        if outline.types & bit == 0 || outline.values.contains(value) {
            return Ok(outline.values.contains(value));
        }
        self.descend(|graph| match &*graph.node(id) {
            Node::Values(_) => Ok(false),
            Node::Only(kind) | Node::Constraint(kind) => Ok(graph.meets(kind, value)),
            Node::Reference(index) => graph.admits(graph.targets[*index], value),
            Node::Not(inner, _) => Ok(!graph.admits(*inner, value)?),
            Node::All(parts) => graph.all_admit(parts, value),
            Node::Any(options) => options
                .iter()
                .try_fold(false, |any, &option| Ok(any || graph.admits(option, value)?)),
            Node::ExactlyOne(branches, _) => {
                let (mut chosen, mut avoided) = (Vec::new(), 0);
                for branch in branches {
                    let is_avoided = usize::from(graph.admits(branch.avoided, value)?);
                    avoided += is_avoided;
                    chosen.extend(graph.admits(branch.chosen, value)?.then_some(is_avoided));
                }
                Ok(chosen.contains(&avoided))
            }
        })
    }

    fn all_admit(&mut self, parts: &[Id], value: &Value) -> Outcome<bool> {
        parts.iter().try_fold(true, |all, &part| Ok(all && self.admits(part, value)?))
    }

    /// Whether a scalar meets a kind's demands, as one of another type does.
    pub fn meets(&self, kind: &Kind, value: &Value) -> bool {
        match (kind, value) {
            (Kind::Number(number), _) => value.as_f64().is_none_or(|value| number.has(value)),
            (Kind::Text(text), Value::String(value)) => {
                text.length.has(value.chars().count())
                    && text
                        .patterns
                        .iter()
                        .all(|(pattern, _)| self.pattern(*pattern).matches(value))
            }
            _ => true,
        }
    }
}

pub fn value_fuel(scalar: &Value) -> usize {
    scalar.as_str().map_or(1, text_fuel)
}
