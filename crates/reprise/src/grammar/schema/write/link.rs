//! Joins the written nodes into one schema. A node that is used once stands in place, and the others under `$defs`.

use std::collections::HashMap;
use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::{Writer, Written};
use crate::grammar::schema::graph::{ANYTHING, Id, Outcome, Refusal};

/// Nodes within nodes. A JSON parser limits the nesting.
const MAX_INLINE_DEPTH: usize = 16;
/// A schema this short is no longer than it is worth to refer to.
const SHORT_BYTES: usize = 64;

/// A node whose inner schemas are indices among all parts.
struct Part {
    schema: Value,
    uses: usize,
    is_short: bool,
}

impl Writer<'_> {
    pub(super) fn link(&mut self, root: Id) -> Outcome<(Value, Vec<Refusal>)> {
        let mut ids = IndexSet::from([self.resolve(root)?]);
        let (mut parts, mut refusals, mut uses) = (Vec::new(), Vec::new(), vec![1]);
        let mut equal_leaves = HashMap::new();
        while let Some(&id) = ids.get_index(parts.len()) {
            let written: Rc<Written> = self.node(id)?.unwrap_or_default();
            refusals.extend(written.refusals.iter().cloned());
            let mut schema = joined(id, &written);
            let inner = inner_schemas(&mut schema);
            let is_leaf = inner.is_empty();
            for inner in inner {
                let mut id = self.resolve(Id(number(inner)))?;
                // Strings with one format are several nodes, since each knows its place.
                if let Some(text) = self.node(id)?.and_then(|written| patterned(&written)) {
                    id = *equal_leaves.entry(text).or_insert(id);
                }
                let index = ids.insert_full(id).0;
                uses.resize(ids.len(), 0);
                uses[index] += 1;
                *inner = index.into();
            }
            let is_short = is_leaf && schema.to_string().len() <= SHORT_BYTES;
            parts.push(Part { schema, uses: 0, is_short });
        }
        parts.iter_mut().zip(uses).for_each(|(part, uses)| part.uses = uses);

        let (mut shared, mut definitions) = (IndexSet::new(), IndexMap::new());
        let mut schema = assemble(&parts, 0, 0, &mut shared);
        while let Some(&index) = shared.get_index(definitions.len()) {
            definitions
                .insert(definitions.len().to_string(), assemble(&parts, index, 0, &mut shared));
        }
        if !definitions.is_empty() {
            schema["$defs"] = definitions.into_iter().collect();
        }
        Ok((schema, refusals))
    }
}

fn joined(id: Id, written: &Written) -> Value {
    match written.cases.as_slice() {
        _ if id == ANYTHING => json!({}),
        [] => false.into(),
        [case] => case.clone(),
        cases => json!({ "anyOf": cases }),
    }
}

/// The text of a node that is one string with a pattern.
fn patterned(written: &Written) -> Option<String> {
    match written.cases.as_slice() {
        [case] if written.refusals.is_empty() && case["pattern"].is_string() => {
            Some(case.to_string())
        }
        _ => None,
    }
}

fn assemble(parts: &[Part], index: usize, depth: usize, shared: &mut IndexSet<usize>) -> Value {
    let mut schema = parts[index].schema.clone();
    for inner in inner_schemas(&mut schema) {
        let index = number(inner);
        *inner = if parts[index].is_short || parts[index].uses == 1 && depth < MAX_INLINE_DEPTH {
            assemble(parts, index, depth + 1, shared)
        } else {
            json!({ "$ref": format!("#/$defs/{}", shared.insert_full(index).0) })
        };
    }
    schema
}

fn number(inner: &Value) -> usize {
    inner.as_u64().unwrap_or_default() as usize
}

/// The schemas of the properties and items in each of a schema's cases.
fn inner_schemas(schema: &mut Value) -> Vec<&mut Value> {
    let mut inner = Vec::new();
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("anyOf", Value::Array(cases)) => {
                inner.extend(cases.iter_mut().flat_map(inner_schemas))
            }
            ("prefixItems", Value::Array(items)) => inner.extend(items),
            ("properties" | "patternProperties", Value::Object(members)) => {
                inner.extend(members.values_mut())
            }
            ("items" | "additionalProperties", value) => inner.push(value),
            _ => {}
        }
    }
    inner
}
