//! Earlier calls of hosted and built-in tools. The model cannot make such calls, but a chat that began with
//! another model has them, and its later turns rest on what they found.

use serde_json::{Map, Value};

use super::input::Item;
use crate::chat::{Content, Part};

/// Fields that say nothing to a model.
const BOOKKEEPING: [&str; 7] = [
    "call_id",
    "encrypted_content",
    "execution",
    "id",
    "internal_chat_message_metadata_passthrough",
    "status",
    "type",
];
/// Where a hosted tool's call holds its own result.
const RESULTS: [&str; 4] = ["error", "output", "outputs", "results"];

/// Whether items of this type tell of such a tool.
pub fn is_item(kind: &str) -> bool {
    let tool = kind.trim_end_matches("_output").strip_suffix("_call");
    tool.is_some_and(|tool| !matches!(tool, "function" | "custom_tool"))
        || kind.starts_with("mcp_")
        || kind == "tool_search_output"
}

/// The item as a function's call, its result, or both. There is none if no result was or will be sent.
pub fn as_function(item: Value) -> Vec<Item> {
    let text = |name| item[name].as_str().map(str::to_owned);
    let (kind, is_run_by_client) = (text("type").unwrap_or_default(), item["call_id"].is_string());
    let call_id = text("call_id").or(text("id"));
    let Value::Object(mut fields) = item else { return Vec::new() };
    fields.retain(|name, value| !BOOKKEEPING.contains(&name.as_str()) && !value.is_null());
    if kind.ends_with("_output") {
        return vec![result(call_id, fields)];
    }
    let (results, arguments): (Map<_, _>, Map<_, _>) =
        fields.into_iter().partition(|(name, _)| RESULTS.contains(&name.as_str()));
    let Some(name) = kind.strip_suffix("_call").filter(|_| is_run_by_client || !results.is_empty())
    else {
        return Vec::new();
    };
    let call = Item::FunctionCall {
        call_id: call_id.clone().unwrap_or_default(),
        name: name.into(),
        namespace: None,
        arguments: Some(arguments.into()),
    };
    [call].into_iter().chain((!results.is_empty()).then(|| result(call_id, results))).collect()
}

fn result(call_id: Option<String>, mut fields: Map<String, Value>) -> Item {
    let is_alone = fields.len() == 1;
    let part = match fields.get_mut("output") {
        Some(Value::String(text)) if is_alone => std::mem::take(text).into(),
        Some(output) if output["type"] == "computer_screenshot" => {
            Part::Image(output.take().into())
        }
        _ => Value::Object(fields).to_string().into(),
    };
    Item::FunctionCallOutput {
        call_id,
        output: Some(Content(vec![part])),
        unknown: Default::default(),
    }
}
