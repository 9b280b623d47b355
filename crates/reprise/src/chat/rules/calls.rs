//! Rules for an answer's calls, spaced as the template renders them, so that their replay is found in the cache.

use serde_json::{Value, json};

use super::lark::{Lark, spelt};
use super::values;
use crate::chat::dialect::markup::NAME;
use crate::grammar::schema::{relax, rewrite};
use crate::{Error, Result, Tool};

/// A tool that may be called, and the rewritten schema that its arguments are held to.
pub struct Callable<'a> {
    pub tool: &'a Tool,
    pub schema: Value,
}

impl<'a> Callable<'a> {
    /// A keyword that cannot be enforced fails a strict tool. Another tool does without it.
    pub fn new(tool: &'a Tool) -> Result<Self> {
        let schema = closed(&tool.parameters);
        if tool.strict {
            return Ok(Self {
                tool,
                schema: rewrite(&schema).map_err(|error| in_tool(tool, error))?,
            });
        }
        let (schema, dropped) = relax(&schema);
        if !dropped.is_empty() {
            tracing::warn!(
                "the tool `{}` is not held to all of its schema: {}",
                tool.name,
                dropped.join("; ")
            );
        }
        Ok(Self { tool, schema })
    }
}

pub fn in_tool(tool: &Tool, error: Error) -> Error {
    match error {
        Error::Grammar(cause) => {
            Error::Grammar(format!("in the parameters of the tool `{}`: {cause}", tool.name))
        }
        other => other,
    }
}

/// JSON Schema allows other keys unless it is told not to, and small models invent them without end.
fn closed(parameters: &Value) -> Value {
    let mut schema = parameters.as_object().cloned().unwrap_or_default();
    if parameters.is_null() {
        schema.insert("properties".into(), json!({}));
    }
    schema.insert("type".into(), "object".into());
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

/// For each of the format's leads, a rule for all the calls, from the first one's name on.
pub fn list(lark: &mut Lark, tools: &[Callable], is_parallel: bool) -> Result<Vec<String>> {
    let format = &lark.dialect.format;
    let mut arguments = Vec::new();
    for Callable { tool, schema } in tools {
        arguments.push(values::arguments(lark, schema).map_err(|error| in_tool(tool, error))?);
    }
    let mut any_call = |head: &str| {
        let parts = Vec::from_iter(head.split(NAME).map(|part| lark.markup(part)));
        let call = |(Callable { tool, .. }, arguments): (&Callable, &String)| {
            format!("{} {arguments}", parts.join(&format!(" {} ", spelt(&tool.name))))
        };
        lark.rule(&Vec::from_iter(tools.iter().zip(&arguments).map(call)).join(" | "))
    };
    let calls = Vec::from_iter(format.leads.iter().map(|lead| any_call(&lead.head)));

    let next = format.next.as_ref().filter(|_| is_parallel);
    let more =
        next.map(|next| format!("({} {})*", lark.markup(next), calls[0])).unwrap_or_default();
    let end = match format.end.split_at(format.end.trim_end().len()) {
        (end, "") => lark.markup(end),
        (end, spaces) => lark.markup(&format!("{end}⟦{spaces}⟧")),
    };
    Ok(calls.iter().map(|call| lark.rule(&format!("{call} {more} {end}"))).collect())
}
