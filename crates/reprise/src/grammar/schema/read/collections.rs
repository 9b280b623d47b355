//! Reads the keywords for arrays and objects.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::scalars::{count, sorted};
use super::{Keyword, Reader, Reading};
use crate::grammar::schema::graph::{ANYTHING, Node, PatternId, Side};
use crate::grammar::schema::shape::{Array, Contains, Key, KeyRule, Keys, Kind, Object};

/// An object with more properties than this keeps its place, at the price of being shared with no equal one.
const WIDE: usize = 200;
const DEPENDS_ON_BRANCH: &str = "what it covers depends on which alternative holds";

impl<'a> Reader<'a> {
    pub(super) fn array(&mut self, keyword: Keyword<'a>) -> Reading {
        let Keyword { schema, name, value, side } = keyword;
        let mut array = Array::default();
        let tuple_length = |schema: &Value| schema["prefixItems"].as_array().map_or(0, Vec::len);
        match name {
            "prefixItems" => array.prefix = self.list(value, side)?,
            "items" if value.is_array() => {
                array.prefix = self.list(value, side)?;
                if !schema["additionalItems"].is_null() {
                    array.rest = self.schema(&schema["additionalItems"], side)?;
                }
            }
            "items" => {
                array.prefix = vec![ANYTHING; tuple_length(schema)];
                array.rest = self.schema(value, side)?;
            }
            "unevaluatedItems" => {
                let (certain, possible) = self.in_place(schema)?;
                let has = |schema: &Value, name| !schema[name].is_null();
                if certain
                    .iter()
                    .any(|part| part["items"].is_object() || has(part, "additionalItems"))
                {
                    return Ok(ANYTHING);
                }
                let names = ["items", "prefixItems", "contains"];
                if certain.iter().any(|part| has(part, "contains"))
                    || possible.iter().any(|part| names.iter().any(|name| has(part, name)))
                {
                    return Err(DEPENDS_ON_BRANCH.into());
                }
                let lengths = certain
                    .iter()
                    .map(|part| part["items"].as_array().map_or(tuple_length(part), Vec::len));
                array.prefix = vec![ANYTHING; lengths.max().unwrap_or(0)];
                array.rest = self.schema(value, side)?;
            }
            "contains" => {
                if !schema["maxContains"].is_null() {
                    self.refuse(
                        Keyword { name: "maxContains", ..keyword },
                        "it cannot be enforced",
                    );
                }
                let least = schema["minContains"].as_u64().unwrap_or(1) as usize;
                let contains =
                    Contains { item: self.schema(value, side)?, least, place: self.place(keyword) };
                array.contains.extend((least > 0).then_some(contains));
            }
            "uniqueItems" => array.unique = (value != false).then(|| self.place(keyword)),
            _ => array.length = count(keyword)?,
        }
        Ok(if array == Array::default() { ANYTHING } else { self.constraint(Kind::Array(array)) })
    }

    pub(super) fn object(&mut self, keyword: Keyword<'a>) -> Reading {
        let Keyword { schema, name, value, side } = keyword;
        let mut object = Object::default();
        match name {
            "properties" => {
                for (key, inner) in members(value)? {
                    let id = self.schema(inner, side).unwrap_or_else(|_| {
                        self.refuse(
                            Keyword { schema: value, name: key, ..keyword },
                            "it is no schema",
                        );
                        ANYTHING
                    });
                    object.properties.insert(key.as_str().into(), id);
                    // In draft 3, a property says itself that it is required.
                    if inner["required"] == true
                        && (side == Side::Narrow || self.document.draft == 3)
                    {
                        object.required.insert(key.as_str().into());
                    }
                }
                object.properties_place =
                    (object.properties.len() > WIDE).then(|| self.place(keyword));
            }
            "required" if value.is_boolean() => {}
            "required" => object.required = keys(value)?.into_iter().collect(),
            "patternProperties" => {
                for (source, inner) in members(value)? {
                    // The more keys a rule covers, the fewer objects are valid.
                    let pattern = self.graph.add_pattern(source, side.opposite())?;
                    let keys = Keys::Matching(pattern, self.place(keyword));
                    object.rules.push(KeyRule { keys, value: self.schema(inner, side)? });
                }
            }
            "additionalProperties" => object.rules.extend(self.others(&[schema], keyword)?),
            "unevaluatedProperties" => object.rules.extend(self.unevaluated(keyword)?),
            "propertyNames" => object.names.push((self.schema(value, side)?, self.place(keyword))),
            _ => {
                object.size = count(keyword)?;
                object.size_place =
                    (object.size != Default::default()).then(|| self.place(keyword));
            }
        }
        Ok(if object == Object::default() { ANYTHING } else { self.constraint(object.into()) })
    }

    /// The rule for the keys that none of `schemas` declares.
    fn others(
        &mut self,
        schemas: &[&Value],
        keyword: Keyword<'a>,
    ) -> Result<Option<KeyRule>, String> {
        let value = self.schema(keyword.value, keyword.side)?;
        let patterns: Result<Vec<PatternId>, _> = declared(schemas, "patternProperties")
            .map(|source| self.graph.add_pattern(source, keyword.side))
            .collect();
        let patterns = patterns.map_err(|_| "it depends on a pattern that cannot be enforced")?;
        let keys = Keys::Other(sorted(declared(schemas, "properties")), patterns);
        Ok((value != ANYTHING).then_some(KeyRule { keys, value }))
    }

    fn unevaluated(&mut self, keyword: Keyword<'a>) -> Result<Option<KeyRule>, String> {
        let (certain, possible) = self.in_place(keyword.schema)?;
        let takes_all = |part: &&Value| {
            let is_inner = !std::ptr::eq(*part, keyword.schema);
            !part["additionalProperties"].is_null() || is_inner && !part[keyword.name].is_null()
        };
        if keyword.value == true || certain.iter().any(takes_all) {
            return Ok(None);
        }
        let adds = |name| {
            let known = BTreeSet::from_iter(declared(&certain, name));
            declared(&possible, name).any(|key| !known.contains(key))
        };
        if adds("properties") || adds("patternProperties") || possible.iter().any(takes_all) {
            return Err(DEPENDS_ON_BRANCH.into());
        }
        self.others(&certain, keyword)
    }

    /// The schemas that apply to the same value as `schema`: those that always do, and those that may.
    fn in_place(&self, schema: &'a Value) -> Result<(Vec<&'a Value>, Vec<&'a Value>), String> {
        let (mut certain, mut possible) = (Vec::new(), Vec::new());
        let (mut open, mut seen) = (vec![(schema, true)], HashSet::new());
        while let Some((part, is_certain)) = open.pop() {
            self.graph.fuel.spend(4)?;
            if !part.is_object() || !seen.insert((std::ptr::from_ref(part), is_certain)) {
                continue;
            }
            if is_certain { &mut certain } else { &mut possible }.push(part);
            let list = |name: &str| part[name].as_array().into_iter().flatten();
            let target =
                part["$ref"].as_str().and_then(|reference| self.document.resolve(part, reference));
            open.extend(list("allOf").chain(target).map(|inner| (inner, is_certain)));
            let dependent =
                part["dependentSchemas"].as_object().into_iter().flat_map(|all| all.values());
            let branches = list("anyOf").chain(list("oneOf")).chain(dependent);
            open.extend(
                branches
                    .chain(["if", "then", "else"].map(|name| &part[name]))
                    .map(|inner| (inner, false)),
            );
        }
        Ok((certain, possible))
    }

    /// Each key is either absent, or there with all that depends on it.
    pub(super) fn dependencies(&mut self, keyword: Keyword<'a>) -> Reading {
        let mut conditions = Vec::new();
        for (key, dependent) in members(keyword.value)? {
            let (key, mut present) = (Key::from(key.as_str()), Object::default());
            let schema = match dependent {
                Value::Array(_) | Value::String(_) => {
                    present.required.extend(keys(dependent)?);
                    ANYTHING
                }
                _ => self.schema(dependent, keyword.side)?,
            };
            present.required.insert(key.clone());
            let present = self.graph.add(Node::Only(present.into()));
            let options = [
                self.constraint(Object::forbidding(&key).into()),
                self.graph.all([present, schema]),
            ];
            let condition = self.graph.any(options);
            conditions.push(self.with_origin(condition, keyword));
        }
        Ok(self.graph.all(conditions))
    }
}

fn members(value: &Value) -> Result<impl Iterator<Item = (&String, &Value)>, String> {
    // PHP writes an empty object as an empty array.
    let is_object = value.is_object() || value.as_array().is_some_and(Vec::is_empty);
    is_object.then(|| value.as_object().into_iter().flatten()).ok_or("it must be an object".into())
}

fn keys(value: &Value) -> Result<Vec<Key>, String> {
    let list = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let keys: Option<_> = list.iter().map(|key| key.as_str().map(Key::from)).collect();
    keys.ok_or("it must be an array of strings".into())
}

/// The keys of one keyword in several schemas.
fn declared<'a>(schemas: &[&'a Value], name: &str) -> impl Iterator<Item = &'a String> {
    schemas
        .iter()
        .filter_map(move |schema| schema[name].as_object())
        .flat_map(|members| members.keys())
}
