//! Tools for a template that knows none: definitions, calls and results all become text.

use serde_json::Value;

use super::turns::{Turn, append};

pub fn flatten(turns: Vec<Turn>, tools: &[Value]) -> Vec<Turn> {
    let (mut flat, mut follows_result) = (Vec::<Turn>::new(), false);
    for mut turn in turns {
        for call in std::mem::take(&mut turn.calls) {
            // Text is kept as it was generated, so that its tokens are found in the cache.
            let arguments = match call.arguments {
                Value::String(text) if !text.is_empty() => text,
                Value::Object(_) => spaced(&call.arguments),
                _ => "{}".into(),
            };
            append(&mut turn.content, "\n", &written(&call.name, &arguments));
        }
        let is_result = turn.role == "tool";
        if is_result {
            turn =
                Turn::new("user", format!("<tool_response>\n{}\n</tool_response>", turn.content));
        }
        match flat.last_mut() {
            Some(last) if is_result && follows_result => {
                append(&mut last.content, "\n", &turn.content)
            }
            _ => flat.push(turn),
        }
        follows_result = is_result;
    }
    if !tools.is_empty() {
        let definitions: Vec<_> = tools.iter().map(spaced).collect();
        let instructions = format!(
            "You can call these tools:\n{}\n\nTo call one, write:\n{}\n\
             Its result comes back in <tool_response> tags. If you need no tool, just answer.",
            definitions.join("\n"),
            written("the tool's name", r#"{"a parameter": "its value"}"#),
        );
        let place = flat.iter().take_while(|turn| turn.role == "system").count();
        flat.insert(place, Turn::new("system", instructions));
    }
    flat
}

fn written(name: &str, arguments: &str) -> String {
    let name = Value::from(name);
    format!("<tool_call>\n{{\"name\": {name}, \"arguments\": {arguments}}}\n</tool_call>")
}

/// JSON with a space after each comma and colon, as templates write it and as the grammar demands.
pub fn spaced(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(spaced)).join(", ")),
        Value::Object(fields) => {
            let fields =
                fields.iter().map(|(key, x)| format!("{}: {}", Value::from(&**key), spaced(x)));
            format!("{{{}}}", Vec::from_iter(fields).join(", "))
        }
        other => other.to_string(),
    }
}
