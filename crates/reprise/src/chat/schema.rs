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

/// Reads the parts of one schema.
pub struct Reader<'a> {
    pub root: &'a Value,
    /// Bytes that may still be copied. References can repeat a part without end.
    fuel: usize,
}

impl<'a> Reader<'a> {
    pub fn new(root: &'a Value) -> Self {
        Self { root, fuel: 64 * root.to_string().len() + (16 << 10) }
    }

    /// The alternatives that a part allows.
    pub fn leaves(&mut self, schema: &Value) -> Result<Vec<Leaf>, String> {
        let (mut open, mut leaves) = (Vec::from_iter(merge(&Leaf::new(), schema)?), Vec::new());
        while let Some(mut leaf) = open.pop() {
            let Some(parts) = self.take_parts(&mut leaf)? else {
                if leaf.get("const").is_none_or(|value| admits(&leaf, value)) {
                    leaves.push(leaf);
                }
                continue;
            };
            let size = json!(leaf).to_string().len();
            for part in parts.iter().rev() {
                let left = self.fuel.checked_sub(size + part.to_string().len());
                self.fuel = left.ok_or("it has too many references or alternatives")?;
                open.extend(merge(&leaf, part)?);
            }
        }
        Ok(leaves)
    }

    /// Removes a reference or a choice, and gives the schemas that it stands for.
    fn take_parts(&self, leaf: &mut Leaf) -> Result<Option<Vec<Value>>, String> {
        if let Some(reference) = leaf.remove("$ref") {
            let target =
                reference.as_str().and_then(|text| self.root.pointer(text.strip_prefix('#')?));
            let target = target.ok_or_else(|| format!("{reference} is not in the schema"))?;
            return Ok(Some(vec![target.clone()]));
        }
        let is_choice = |&key: &&str| {
            leaf.get(key)
                .and_then(Value::as_array)
                .is_some_and(|list| key != "allOf" || list.len() == 1)
        };
        let Some(key) = ["anyOf", "allOf", "enum", "type"].into_iter().find(is_choice) else {
            return Ok(None);
        };
        let Some(Value::Array(items)) = leaf.remove(key) else { return Ok(None) };
        let part = |item| match key {
            "enum" => json!({ "const": item }),
            "type" => json!({ "type": item }),
            _ => item,
        };
        Ok(Some(items.into_iter().map(part).collect()))
    }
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
