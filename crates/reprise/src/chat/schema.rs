//! Reads from a JSON Schema what type an argument has, for the formats that do not quote strings.

use std::collections::HashSet;

use serde_json::Value;

const KINDS: [&str; 6] = ["string", "number", "boolean", "null", "array", "object"];

/// A set of JSON's types. Integers count as numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Types(u8);

impl Types {
    pub const STRING: Self = Self(1);
    pub const ANY: Self = Self((1 << KINDS.len()) - 1);

    pub fn of<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let names = names.into_iter().map(|name| if name == "integer" { "number" } else { name });
        let places = names.filter_map(|name| KINDS.iter().position(|&kind| kind == name));
        Self(places.fold(0, |set, place| set | 1 << place))
    }

    /// What the member `key` of an object under `root` may be.
    pub fn of_member(root: &Value, key: &str) -> Self {
        let mut schemas = Vec::new();
        for (object, _) in parts(root, vec![root], |_| false) {
            match object["properties"].get(key) {
                Some(declared) => schemas.push(declared),
                None => {
                    let patterns = object["patternProperties"].as_object().into_iter().flatten();
                    schemas.extend(patterns.map(|(_, schema)| schema));
                    schemas.extend(object.get("additionalProperties").filter(|&it| it != false));
                }
            }
        }
        let types = parts(root, schemas, |part| Self::named_in(part).is_some()).into_iter().map(
            |(part, is_alternative)| match Self::named_in(part) {
                Some(types) => types.0,
                None if is_alternative => Self::ANY.0,
                None => 0,
            },
        );
        Some(Self(types.fold(0, |all, more| all | more)))
            .filter(|all| all.0 > 0)
            .unwrap_or(Self::ANY)
    }

    pub fn admits(self, value: &Value) -> bool {
        self.0 & Self::of([kind_of(value)]).0 > 0
    }

    /// The types that a schema's own keywords name or imply.
    fn named_in(schema: &Value) -> Option<Self> {
        match (&schema["type"], schema.get("const"), &schema["enum"]) {
            (Value::String(name), ..) => Some(Self::of([&**name])),
            (Value::Array(names), ..) => Some(Self::of(names.iter().filter_map(Value::as_str))),
            (_, Some(value), _) => Some(Self::of([kind_of(value)])),
            (_, _, Value::Array(values)) => Some(Self::of(values.iter().map(kind_of))),
            _ => None,
        }
    }
}

/// These schemas, and all that references and combinations lead to, short of what lies beyond one that `stops`.
/// Each comes with whether it is an alternative that leads no further.
fn parts<'a>(
    root: &'a Value,
    schemas: Vec<&'a Value>,
    stops: fn(&Value) -> bool,
) -> Vec<(&'a Value, bool)> {
    let mut open = Vec::from_iter(schemas.into_iter().map(|schema| (schema, true)));
    let (mut found, mut followed) = (Vec::new(), HashSet::new());
    while let Some((schema, is_alternative)) = open.pop() {
        let (before, reference) = (open.len(), schema["$ref"].as_str());
        if !stops(schema) {
            let target =
                reference.filter(|&it| followed.insert(it)).and_then(|it| resolve(root, it));
            open.extend(target.map(|target| (target, is_alternative)));
            for key in ["anyOf", "oneOf", "allOf"] {
                let inner = schema[key].as_array().into_iter().flatten();
                open.extend(inner.map(|inner| (inner, key != "allOf")));
            }
        }
        found.push((schema, is_alternative && reference.is_none() && open.len() == before));
    }
    found
}

/// The part of `root` that a `$ref` names.
pub fn resolve<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    root.pointer(reference.strip_prefix('#')?)
}

pub fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
