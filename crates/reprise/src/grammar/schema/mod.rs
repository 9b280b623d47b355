//! Rewrites a JSON Schema into a normal form, which has only what llguidance can enforce.
//!
//! [`read`] turns the keywords into a [`graph`] of conditions. [`outline`] and [`alternatives`] multiply each node out
//! into constants and [`shape`]s, and [`write`] gives those as JSON again:
//!
//! - A schema is `{}`, `false`, a `$ref` into the root's `$defs`, a case, or `anyOf` several cases.
//! - A case is an `enum` of scalars of one type, or has one `type` and that type's plain keywords.
//! - A second `pattern` stands under `allOf`. Patterns are anchored, and have no lookaheads.
//! - All `required` keys are among the `properties`. `patternProperties` are disjoint, and allow no other key.

mod alternatives;
mod graph;
mod number;
mod outline;
mod pattern;
mod read;
mod shape;
#[cfg(all(test, feature = "grammars"))]
mod tests;
mod write;

use indexmap::IndexSet;
use serde_json::{Value, json};

use self::graph::Graph;
use super::{failure, on_large_stack};
use crate::Result;

/// Whitespace between JSON's tokens. It is bounded, so a model that loves it still closes its object.
const WHITESPACE: &str = r"[\x20\x0A\x0D\x09]{1,20}";

/// The body of a Lark rule for JSON that is valid under `schema`, with any spacing.
pub fn embedded(schema: &Value) -> Result<String> {
    let mut schema = rewrite(schema)?;
    let mut options = json!({ "whitespace_pattern": WHITESPACE });
    // llguidance would take "\u0061" for a key other than "a", and allow it any value. Elsewhere it has `\u` only for
    // control characters, so that escape is left out unless the schema names such a character.
    let text = schema.to_string();
    if has_named_and_free_keys(&schema) && !text.contains(r"\u00") && !text.contains('\x7F') {
        options["json_allowed_escapes"] = r#"nrbtf\""#.into();
    }
    schema["x-guidance"] = options;
    Ok(format!("%json {schema}"))
}

fn has_named_and_free_keys(schema: &Value) -> bool {
    let is_open = schema["properties"].is_object() && schema["additionalProperties"] != false;
    let members = schema.as_object().into_iter().flat_map(|members| members.values());
    is_open || members.chain(schema.as_array().into_iter().flatten()).any(has_named_and_free_keys)
}

/// A schema in the normal form that admits no value that is invalid under `schema`.
pub fn rewrite(schema: &Value) -> Result<Value> {
    let (rewritten, refusals) = normalise(schema).map_err(failure)?;
    refusals.first().map_or(Ok(rewritten), |first| Err(failure(first)))
}

/// As [`rewrite`], but keywords that cannot be enforced are dropped. A sentence names each, with its place.
pub fn relax(schema: &Value) -> (Value, Vec<String>) {
    normalise(schema).unwrap_or_else(|reason| {
        let loose =
            if schema["type"] == "object" { json!({ "type": "object" }) } else { json!({}) };
        (loose, vec![reason])
    })
}

fn normalise(schema: &Value) -> Result<(Value, Vec<String>), String> {
    on_large_stack(|| {
        let mut graph = Graph::new();
        let (root, unread) = read::read(schema, &mut graph)?;
        let (rewritten, unwritten) = write::write(&mut graph, root)?;
        let refusals = IndexSet::<_>::from_iter(unread.iter().chain(&unwritten));
        Ok((rewritten, refusals.iter().map(ToString::to_string).collect()))
    })
}

/// A Lark terminal for the raw, unquoted text of a case that is a string.
pub fn raw_string(case: &Value) -> String {
    if let Some(texts) = case["enum"].as_array() {
        return format!("({})", Vec::from_iter(texts.iter().map(Value::to_string)).join(" | "));
    }
    let most = case["maxLength"].as_u64().map_or(String::new(), |most| most.to_string());
    let length = format!("/(?s:.{{{},{most}}})/", case["minLength"].as_u64().unwrap_or(0));
    let parts = case["allOf"].as_array().into_iter().flatten().chain([case]);
    let patterns =
        parts.filter_map(|part| part["pattern"].as_str()).map(|pattern| format!(" & /{pattern}/"));
    format!("({length}{})", String::from_iter(patterns))
}
