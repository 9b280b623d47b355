//! Rules for the calls of each format, spaced as its template renders them.

use serde_json::{Value, json};

use super::lark::{Lark, quoted};
use super::{spaced_json, values};
use crate::chat::dialect::Format;
use crate::{Grammar, Tool};

const ID: &str = "[a-zA-Z0-9]{9}";

/// What a tool's arguments are held to.
pub fn schema(tool: &Tool) -> Value {
    let mut schema = tool.parameters.as_object().cloned().unwrap_or_default();
    if tool.parameters.is_null() {
        schema.insert("properties".into(), json!({}));
    }
    schema.insert("type".into(), "object".into());
    // JSON Schema allows other keys unless it is told not to, and small models invent them without end.
    let is_plain = ["$ref", "allOf", "anyOf", "oneOf"].iter().all(|&key| !schema.contains_key(key));
    let required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    let mut required = required.filter_map(Value::as_str);
    if is_plain
        && schema.get("properties").is_some_and(|all| required.all(|key| all.get(key).is_some()))
    {
        schema.entry("additionalProperties").or_insert(false.into());
    }
    schema.into()
}

/// A rule for one call, from after its opening marker.
pub fn call(lark: &mut Lark, tool: &Tool, schema: &Value) -> Result<String, String> {
    let (format, name) = (lark.dialect.format, tool.name.as_str());
    let arguments = match format {
        Format::Xml | Format::Gemma => values::arguments(lark, schema, tool.strict)?,
        Format::Harmony => {
            lark.rule(&Grammar::json_schema(schema.clone()).embedded().map_err(|e| e.to_string())?)
        }
        _ => lark.rule(&spaced_json(schema.clone())),
    };
    let head = |lead, key| quoted(&format!("{lead}{{\"name\": \"{name}\", \"{key}\": "));
    let p = |pieces: &[&str]| lark.pieces(pieces);
    let body = match format {
        Format::Generic | Format::Hermes => {
            format!("{} {arguments} {}", head("\n", "arguments"), p(&["}\n", "</tool_call>"]))
        }
        Format::Llama => format!("{} {arguments} \"}}\"", head("", "parameters")),
        Format::MistralList => {
            format!(r#"{} {arguments} /, "id": "{ID}"/? "}}""#, head("", "arguments"))
        }
        Format::MistralNamed => {
            format!(
                "{} ({} /{ID}/)? {} {arguments}",
                quoted(name),
                p(&["[CALL_ID]"]),
                p(&["[ARGS]"])
            )
        }
        Format::Xml => {
            let (open, close) =
                (format!("\n<function={name}>\n"), ["</function>\n", "</tool_call>"]);
            format!("{} {arguments} {}", quoted(&open), p(&close))
        }
        Format::Gemma => {
            format!("{} {arguments} {}", p(&[&format!("call:{name}")]), p(&["<tool_call|>"]))
        }
        Format::Harmony => {
            let (to, channel) =
                (p(&[&format!(" to=functions.{name}")]), p(&["<|channel|>", "commentary"]));
            let (kind, message) = (p(&["<|constrain|>"]), p(&["<|message|>"]));
            format!(
                r#"({to} {channel} | {channel} {to}) (" " {kind}? "json")? {message} {arguments}"#
            )
        }
    };
    Ok(lark.rule(&body))
}

/// An answer's calls, from after the first opening marker.
pub fn list(lark: &Lark, call: &str, is_parallel: bool) -> String {
    let format = lark.dialect.format;
    let opener = lark.pieces(&format.markers()[..1]);
    let separator = match format {
        Format::Generic | Format::Hermes | Format::Xml => Some(format!(r#""\n" {opener}"#)),
        Format::MistralList => Some(quoted(", ")),
        Format::MistralNamed | Format::Gemma => Some(opener),
        Format::Llama | Format::Harmony => None,
    };
    let more = separator.filter(|_| is_parallel).map(|separator| format!("({separator} {call})*"));
    let calls = format!("{call} {}", more.unwrap_or_default());
    if format == Format::MistralList { format!(r#"/ ?\[/ {calls} "]""#) } else { calls }
}
