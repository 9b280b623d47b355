//! Reads a JSON Schema, for the formats whose arguments are not JSON.

use serde_json::{Map, Value, json};

/// A schema with a `const`, one `type` or neither, and no references or choices at its top.
pub type Leaf = Map<String, Value>;

/// Keywords that constrain nothing.
#[rustfmt::skip]
pub const NOTES: [&str; 13] = [
    "title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly", "$schema", "$id",
    "$comment", "$defs", "definitions", "nullable",
];

/// Bounds the work on one schema, which may refer to itself.
const MAX_STEPS: usize = 4096;

/// The alternatives that `schema`, a part of `root`, allows.
pub fn leaves(schema: &Value, root: &Value) -> Result<Vec<Leaf>, String> {
    let (mut open, mut leaves) = (Vec::from_iter(merge(&Leaf::new(), schema)?), Vec::new());
    for _ in 0..MAX_STEPS {
        let Some(mut leaf) = open.pop() else { return Ok(leaves) };
        let each = |key: &str, list: Value| match list {
            Value::Array(items) => items.into_iter().map(|item| json!({ key: item })).collect(),
            _ => Vec::new(),
        };
        let is_one = |list: &Value| list.as_array().is_some_and(|list| list.len() == 1);
        let parts: Vec<Value> = if let Some(reference) = leaf.remove("$ref") {
            let target = reference.as_str().and_then(|text| root.pointer(text.strip_prefix('#')?));
            vec![target.ok_or_else(|| format!("{reference} is not in the schema"))?.clone()]
        } else if let Some(Value::Array(parts)) = leaf.remove("anyOf") {
            parts
        } else if leaf.get("allOf").is_some_and(is_one) {
            Vec::from_iter(leaf.remove("allOf").map(|list| list[0].clone()))
        } else if let Some(values) = leaf.remove("enum") {
            each("const", values)
        } else if leaf.get("type").is_some_and(Value::is_array) {
            each("type", leaf.remove("type").unwrap_or_default())
        } else {
            if leaf
                .get("const")
                .is_none_or(|value| !leaf.contains_key("type") || admits(&leaf, value))
            {
                leaves.push(leaf);
            }
            continue;
        };
        if parts.len() + open.len() > MAX_STEPS {
            break;
        }
        for part in parts.iter().rev() {
            open.extend(merge(&leaf, part)?);
        }
    }
    Err("it has too many alternatives".into())
}

/// Both schemas at once, or nothing if `part` is `false`.
fn merge(leaf: &Leaf, part: &Value) -> Result<Option<Leaf>, String> {
    let mut merged = leaf.clone();
    for (key, value) in part.as_object().into_iter().flatten() {
        if !NOTES.contains(&key.as_str())
            && merged.insert(key.clone(), value.clone()).is_some_and(|old| old != *value)
        {
            return Err(format!("`{key}` is given twice for one value"));
        }
    }
    Ok((part != false).then_some(merged))
}

/// The type that a leaf names or implies.
pub fn kind(leaf: &Leaf) -> Option<&str> {
    leaf.get("type").and_then(Value::as_str).or(leaf.get("const").map(kind_of))
}

/// Whether a value has the leaf's type.
pub fn admits(leaf: &Leaf, value: &Value) -> bool {
    kind(leaf).is_none_or(|kind| kind == kind_of(value) || kind == "integer" && value.is_number())
}

fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
