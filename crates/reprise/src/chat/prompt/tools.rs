//! Tools' definitions, in a form that the template takes.
//!
//! This is only what the model reads. Calls are parsed and enforced by the client's own schema.

use serde_json::{Map, Value, json};

use super::Demands;
use super::generic::spaced;
use super::turn::append;
use crate::chat::parse::fits_name;
use crate::{Error, Result, Tool};

type Schema = Map<String, Value>;

pub fn definition(tool: &Tool, demands: &Demands) -> Result<Value> {
    let Tool { name, description, parameters, .. } = tool;
    let is_valid = !name.is_empty() && name.chars().all(fits_name);
    let expected = "a word with no spaces, quotes or brackets";
    Error::check("a tool's name", format_args!("{name:?}"), is_valid, expected)?;
    let mut function = Schema::from_iter([("name".into(), json!(name))]);
    if description.is_some() || demands.needs_descriptions {
        describe(&mut function, "", description.as_deref().unwrap_or_default());
    }
    let mut parameters = if parameters.is_null() { no_parameters() } else { parameters.clone() };
    if !demands.hidden_parameters.is_empty() {
        visit(&mut parameters, "", &mut |path, schema| {
            let name = path.rsplit('.').next().unwrap_or_default();
            if demands.hidden_parameters.contains(&name) {
                describe(&mut function, "\n", &format!("Parameter {path}: {}", spaced(schema)));
            }
        });
    }
    show_hidden_keywords(&mut function, &mut parameters, &demands.hidden_keywords);
    function.insert("parameters".into(), parameters);
    Ok(json!({ "type": "function", "function": function }))
}

/// Without these, the model would not learn a nested model's fields, or the type of an optional one.
fn show_hidden_keywords(function: &mut Schema, parameters: &mut Value, hidden: &[&str]) {
    for name in ["$defs", "definitions"] {
        if let Some(definitions) = parameters.get(name).filter(|_| hidden.contains(&"$ref")) {
            describe(function, "\n", &format!("Its {name}: {}", spaced(definitions)));
        }
    }
    visit(parameters, "", &mut |path, schema| {
        if !path.is_empty() && hidden.iter().any(|keyword| schema.get(keyword).is_some()) {
            spell_out(schema);
        }
    });
}

/// The definition with as few changes as `renders` demands. What a schema loses moves to a description.
pub fn simplify(definition: &Value, renders: impl Fn(&Value) -> bool) -> Value {
    let mut simpler = definition.clone();
    for step in [move_default, spell_out] {
        if renders(&simpler) {
            return simpler;
        }
        visit(&mut simpler["function"]["parameters"], "", &mut |_, schema| step(schema));
    }
    if renders(&simpler) {
        return simpler;
    }
    let mut function = definition["function"].as_object().cloned().unwrap_or_default();
    let schema = function.insert("parameters".into(), no_parameters()).unwrap_or_default();
    describe(
        &mut function,
        "\n",
        &format!("Its parameters, as a JSON Schema: {}", spaced(&schema)),
    );
    json!({ "type": "function", "function": function })
}

fn no_parameters() -> Value {
    json!({ "type": "object", "properties": {} })
}

/// Templates add a default to a string, which works only if it is one.
fn move_default(schema: &mut Value) {
    if let Some(schema) = schema.as_object_mut()
        && schema.get("default").is_some_and(|default| !default.is_string())
    {
        move_to_description(schema, "default");
    }
}

/// Gives a schema one type, and each keyword that a template may count on for that type.
fn spell_out(schema: &mut Value) {
    if !schema.is_object() {
        *schema = json!({});
    }
    let Some(schema) = schema.as_object_mut() else { return };
    let kind = main_type(schema).to_owned();
    let is_simple = |keyword, value: &Value| match keyword {
        "type" => value.is_string(),
        "enum" => value.as_array().is_some_and(|all| all.iter().all(Value::is_string)),
        "items" => value.is_object(),
        _ => false,
    };
    for keyword in
        ["type", "enum", "items", "anyOf", "oneOf", "allOf", "$ref", "additionalProperties"]
    {
        if schema.get(keyword).is_some_and(|value| !is_simple(keyword, value)) {
            move_to_description(schema, keyword);
        }
    }
    let wanted = match &*kind {
        "object" => vec![("properties", json!({})), ("required", json!([]))],
        "array" => vec![("items", json!({}))],
        _ => Vec::new(),
    };
    for (keyword, value) in
        [("type", kind.into()), ("description", "".into())].into_iter().chain(wanted)
    {
        schema.entry(keyword).or_insert(value);
    }
}

/// The first type beside null that a schema or its alternatives name.
fn main_type(schema: &Schema) -> &str {
    let alternatives = ["anyOf", "oneOf"].into_iter().filter_map(|key| schema.get(key)?.as_array());
    let types =
        schema.get("type").into_iter().chain(alternatives.flatten().map(|one| &one["type"]));
    let names =
        types.flat_map(|kind| kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice));
    let is_object = schema.contains_key("properties") || schema.contains_key("$ref");
    let named = names.filter_map(Value::as_str).find(|&name| name != "null");
    named.unwrap_or(if is_object { "object" } else { "string" })
}

fn move_to_description(schema: &mut Schema, keyword: &str) {
    if let Some(value) = schema.shift_remove(keyword) {
        describe(schema, " ", &format!("({keyword}: {})", spaced(&value)));
    }
}

fn describe(schema: &mut Schema, separator: &str, more: &str) {
    match schema.entry("description").or_insert(Value::Null) {
        Value::String(text) => append(text, separator, more),
        other => *other = more.into(),
    }
}

/// Calls `change` on a schema and then on those within it, each with the path of its property.
fn visit(schema: &mut Value, path: &str, change: &mut impl FnMut(&str, &mut Value)) {
    change(path, schema);
    for (keyword, inner) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(properties)) => {
                for (name, property) in properties {
                    let separator = if path.is_empty() { "" } else { "." };
                    visit(property, &format!("{path}{separator}{name}"), change);
                }
            }
            ("items", items @ Value::Object(_)) => visit(items, &format!("{path}[]"), change),
            ("anyOf" | "oneOf" | "allOf", Value::Array(alternatives)) => {
                alternatives.iter_mut().for_each(|one| visit(one, &format!("{path}?"), change));
            }
            _ => {}
        }
    }
}
