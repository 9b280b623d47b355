//! Writes the graph as a schema in the normal form.
//!
//! Up to here, the graph means just what the schema does. Where the normal form cannot say that, it allows less.

mod arrays;
mod exclusions;
mod keys;
mod link;
mod objects;
mod scalars;

use std::collections::HashMap;
use std::rc::Rc;

use serde_json::{Value, json};

use super::graph::{Graph, Id, Node, Outcome, Refusal};
use super::shape::{Count, Kind, Shape};

/// The alternatives of one node. A schema within one is its node's number, until all are linked.
#[derive(Default)]
struct Written {
    cases: Vec<Value>,
    refusals: Vec<Refusal>,
}

struct Writer<'a> {
    graph: &'a mut Graph,
    /// `None` while the node is being written.
    written: HashMap<Id, Option<Rc<Written>>>,
}

/// Gives the schema, and the keywords that it leaves out.
pub fn write(graph: &mut Graph, root: Id) -> Outcome<(Value, Vec<Refusal>)> {
    let mut writer = Writer { graph, written: HashMap::new() };
    if writer.is_empty(root)? {
        return Err("the schema allows no value");
    }
    writer.link(root)
}

impl Writer<'_> {
    /// The node that a chain of references ends in.
    fn resolve(&mut self, mut id: Id) -> Outcome<Id> {
        // This fails if the chain has no end.
        self.graph.outline(id)?;
        while let Node::Reference(index) = *self.graph.node(id) {
            id = self.graph.targets[index];
        }
        Ok(id)
    }

    /// `None` for a node that is within itself.
    fn node(&mut self, id: Id) -> Outcome<Option<Rc<Written>>> {
        let id = self.resolve(id)?;
        if let Some(known) = self.written.get(&id) {
            return Ok(known.clone());
        }
        self.written.insert(id, None);
        self.graph.enter()?;
        let written = Some(Rc::new(self.alternatives(id)?));
        self.graph.leave();
        self.written.insert(id, written.clone());
        Ok(written)
    }

    fn is_empty(&mut self, id: Id) -> Outcome<bool> {
        Ok(self.node(id)?.is_some_and(|written| written.cases.is_empty()))
    }

    /// Whether it has values, and all its own keywords are enforced.
    fn is_usable(&mut self, id: Id) -> Outcome<bool> {
        let written = self.node(id)?;
        Ok(written.is_some_and(|written| !written.cases.is_empty() && written.refusals.is_empty()))
    }

    fn alternatives(&mut self, id: Id) -> Outcome<Written> {
        let mut written = Written {
            cases: scalars::listed(&self.graph.outline(id)?.values),
            ..Written::default()
        };
        let shapes = self.graph.shapes(id)?;
        let mut culprit = None;
        for shape in shapes.iter() {
            let (remaining, last_exclusion) = self.apply_exclusions(shape)?;
            culprit = last_exclusion.or(culprit);
            remaining.iter().try_for_each(|shape| self.shape(shape, &mut written))?;
        }
        // Values may exist that the normal form cannot single out, so this must not pass for an empty schema.
        if let Some(place) = culprit.filter(|_| written.cases.is_empty()) {
            shapes.iter().try_for_each(|shape| self.shape(shape, &mut written))?;
            written.refusals.push(Refusal::new(&place, exclusions::INSEPARABLE));
        }
        Ok(written)
    }

    fn shape(&mut self, shape: &Shape, written: &mut Written) -> Outcome<()> {
        self.graph.fuel.spend(shape.kind.weight())?;
        let mut own = Written { cases: Vec::new(), refusals: shape.dropped.clone() };
        match &shape.kind {
            Kind::Number(number) => own.cases.extend(scalars::number(number, &mut own.refusals)),
            Kind::Text(text) => self.text(text, &mut own)?,
            Kind::Array(array) => self.array(array, &mut own)?,
            Kind::Object(object) => self.object(object, &mut own)?,
        }
        if !own.cases.is_empty() {
            written.cases.append(&mut own.cases);
            written.refusals.append(&mut own.refusals);
        }
        Ok(())
    }
}

/// A case of one type, with bounds such as `minItems` and `maxItems`.
fn counted(kind: &str, count: Count, unit: &str) -> Value {
    let mut case = json!({ "type": kind });
    if count.least > 0 {
        case[format!("min{unit}")] = count.least.into();
    }
    if let Some(most) = count.most {
        case[format!("max{unit}")] = most.into();
    }
    case
}
