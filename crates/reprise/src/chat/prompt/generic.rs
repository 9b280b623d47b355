//! Tools for a template that knows none: definitions, calls and results all become text.

use serde_json::Value;

use super::turn::{Kind, Origin, Turn, append};

/// Comes before the tools in the system text.
pub const HEADING: &str = "You can call these tools:\n";

/// Writes calls and results as text, from the client's message `start` on.
pub fn flatten(turns: Vec<Turn>, start: usize) -> Vec<Turn> {
    let (mut flat, mut follows_result) = (Vec::<Turn>::new(), false);
    for mut turn in turns {
        if turn.origin.last < start {
            flat.push(turn);
            follows_result = false;
            continue;
        }
        for call in std::mem::take(&mut turn.calls) {
            // Text is kept as it was generated, so that its tokens are found in the cache.
            let arguments = match &call.arguments {
                Value::String(text) if !text.is_empty() => text.clone(),
                _ => spaced(&call.object()),
            };
            append(&mut turn.content, "\n", &written(&call.name, &arguments));
        }
        let is_result = turn.kind() == Kind::Result;
        if is_result {
            turn = as_user_text(turn);
        }
        match flat.last_mut() {
            Some(last) if is_result && follows_result => {
                append(&mut last.content, "\n", &turn.content);
                last.origin.cover(turn.origin);
            }
            _ => flat.push(turn),
        }
        follows_result = is_result;
    }
    flat
}

pub fn as_user_text(result: Turn) -> Turn {
    let text = format!("<tool_response>\n{}\n</tool_response>", result.content);
    Turn::new("user", text, result.origin)
}

/// The system text that lists the tools.
pub fn list(tools: &[Value]) -> String {
    format!("{HEADING}{}", Vec::from_iter(tools.iter().map(spaced)).join("\n"))
}

/// The system text that lists the tools, and teaches the generic form.
pub fn instructions(tools: &[Value]) -> String {
    format!(
        "{}\n\nTo call one, write:\n{}\n\
         Its result comes back in <tool_response> tags. If you need no tool, just answer.",
        list(tools),
        written("the tool's name", r#"{"a parameter": "its value"}"#),
    )
}

/// Puts system text after that which the chat opens with.
pub fn instruct(turns: &mut Vec<Turn>, text: String) {
    let place = turns.iter().take_while(|turn| turn.kind() == Kind::System).count();
    turns.insert(place, Turn::new("system", text, Origin::default()));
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
