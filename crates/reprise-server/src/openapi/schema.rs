//! From the short notation of `api.toml` to JSON Schema.

use reprise_surface::options::Declaration;
use serde_json::{Map, Value, json};

pub fn expand(short: &Value) -> Value {
    match short {
        Value::Object(fields) => object(fields),
        Value::Array(item) => json!({ "type": "array", "items": expand(&item[0]) }),
        _ => described(short.as_str().unwrap_or_default()),
    }
}

pub fn of_options(options: &[Declaration]) -> Value {
    let mut fields = Map::new();
    for Declaration { name, aliases, help, json_type, .. } in options {
        fields.insert((*name).into(), format!("{json_type}: {help}").into());
        for &alias in *aliases {
            fields.insert(alias.into(), format!("{json_type}: Another name for `{name}`.").into());
        }
    }
    object(&fields)
}

fn object(fields: &Map<String, Value>) -> Value {
    let (mut schema, mut required) = (json!({ "type": "object" }), Vec::new());
    for (name, short) in fields {
        if let ("...", Value::Array(others)) = (&**name, short) {
            schema["allOf"] = others.iter().map(expand).collect();
            continue;
        }
        required.extend(name.strip_suffix('!'));
        schema["properties"][name.trim_end_matches('!')] = expand(short);
    }
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    schema
}

fn described(short: &str) -> Value {
    let (types, help) = short.split_once(": ").unwrap_or((short, ""));
    let mut choices: Vec<Value> = types.split(" | ").map(single).collect();
    let texts: Option<Vec<_>> = choices.iter().map(|choice| choice.get("const")).collect();
    let mut schema = match texts {
        Some(texts) => json!({ "type": "string", "enum": texts }),
        None if choices.len() == 1 => choices.remove(0),
        None => json!({ "anyOf": choices }),
    };
    if !help.is_empty() {
        schema["description"] = help.into();
    }
    schema
}

fn single(name: &str) -> Value {
    if let Some(item) = name.strip_suffix("[]") {
        json!({ "type": "array", "items": single(item) })
    } else if name.starts_with('\'') {
        json!({ "const": name.trim_matches('\'') })
    } else if name.starts_with(char::is_uppercase) {
        json!({ "$ref": format!("#/components/schemas/{name}") })
    } else {
        json!({ "type": name })
    }
}
