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
use super::{failure, lark_string, on_large_stack};
use crate::Result;

/// Whitespace between JSON's tokens. It is bounded, so a model that loves it still closes its object.
const WHITESPACE: &str = r"[\x20\x0A\x0D\x09]{1,20}";

/// The body of a Lark rule for JSON that is valid under `schema`, with any spacing.
pub fn embedded(schema: &Value) -> Result<String> {
    Ok(json_rule(rewrite(schema)?, json!({ "whitespace_pattern": WHITESPACE })))
}

/// The body of a Lark rule for JSON under a rewritten schema, with llguidance's `options`.
pub fn json_rule(mut schema: Value, mut options: Value) -> String {
    // llguidance would take "\u0061" for a key other than "a", and allow it any value. Elsewhere it has `\u` only for
    // control characters, so that escape is left out. If the schema names such a character, the other keys are.
    let text = schema.to_string();
    let needs_escapes = text.contains(r"\u00") || text.contains('\x7F');
    // A model that writes all but ASCII as escapes can do without neither.
    if options["json_allow_general_unicode_escapes"] != true {
        for_each_open_object(&mut schema, &mut |object| match needs_escapes {
            true => object["additionalProperties"] = false.into(),
            false => options["json_allowed_escapes"] = r#"nrbtf\""#.into(),
        });
    }
    schema["x-guidance"] = options;
    // Lark's lexer takes this character only as an escape.
    format!("%json {schema}").replace('\x7F', r"\u007f")
}

/// Calls `change` on the objects that have both named and free keys.
fn for_each_open_object(schema: &mut Value, change: &mut impl FnMut(&mut Value)) {
    let is_object = schema["type"] == "object" && schema["properties"].is_object();
    if is_object && schema["additionalProperties"] != false {
        change(schema);
    }
    match schema {
        Value::Object(members) => {
            members.values_mut().for_each(|inner| for_each_open_object(inner, change))
        }
        Value::Array(items) => {
            items.iter_mut().for_each(|inner| for_each_open_object(inner, change))
        }
        _ => {}
    }
}

/// Whether an object under `schema` may have this member. In doubt, it may.
pub fn may_have_member(schema: &Value, key: &str, value: &Value) -> bool {
    let member =
        json!({ "type": "object", "properties": { key: { "const": value } }, "required": [key] });
    let is_void = on_large_stack(|| {
        let mut graph = Graph::new();
        let both = [read::read(schema, &mut graph)?.0, read::read(&member, &mut graph)?.0];
        let both = graph.all(both);
        Ok(graph.admits_nothing(both)?)
    });
    is_void != Ok(true)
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
        return format!(
            "({})",
            Vec::from_iter(texts.iter().filter_map(Value::as_str).map(lark_string)).join(" | ")
        );
    }
    let most = case["maxLength"].as_u64().map_or(String::new(), |most| most.to_string());
    let length = format!("/(?s:.{{{},{most}}})/", case["minLength"].as_u64().unwrap_or(0));
    let parts = case["allOf"].as_array().into_iter().flatten().chain([case]);
    let patterns =
        parts.filter_map(|part| part["pattern"].as_str()).map(|pattern| format!(" & /{pattern}/"));
    format!("({length}{})", String::from_iter(patterns))
}
