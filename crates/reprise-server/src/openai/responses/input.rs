//! Input items, and the turns that they make.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::catalog::{Catalog, Definition, INPUT};
use super::item;
use super::store::Store;
use crate::chat::{Content, Role, Text, Transcript};
use crate::error::{Error, Result};
use crate::fields;
use crate::scope::Scope;

/// Ids are short, so the size of a body does not bound what they stand for.
const MAX_REFERENCED_BYTES: usize = 8 << 20;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Item {
    Message {
        role: Role,
        content: Option<Content>,
    },
    Reasoning {
        content: Option<Content>,
        summary: Option<Content>,
    },
    FunctionCall {
        call_id: String,
        name: String,
        namespace: Option<String>,
        arguments: Option<Value>,
    },
    CustomToolCall {
        call_id: String,
        name: String,
        namespace: Option<String>,
        input: String,
    },
    #[serde(alias = "custom_tool_call_output")]
    FunctionCallOutput {
        call_id: Option<String>,
        output: Option<Content>,
    },
    AdditionalTools {
        tools: Vec<Definition>,
    },
}

/// Looks up references, and leaves out the calls of hosted tools.
pub fn read(values: Vec<Value>, store: &Store, scope: Scope) -> Result<Vec<Item>> {
    let (mut items, mut outputs, mut referenced) = (Vec::new(), HashMap::new(), 0);
    for mut value in values {
        if value.is_string() {
            value = json!({ "role": "user", "content": value });
        }
        if value.get("role").is_some() && value["type"].is_null() {
            value["type"] = "message".into();
        }
        let kind = value["type"].as_str().unwrap_or("item_reference");
        if let Some(id) = value["id"].as_str().filter(|_| kind == "item_reference") {
            value = look_up(id, store, scope, &mut outputs)
                .ok_or(Error::NotStored { field: "input" })?;
            referenced += value.to_string().len();
            if referenced > MAX_REFERENCED_BYTES {
                let problem = format!("refers to items of over {MAX_REFERENCED_BYTES} bytes");
                return Err(Error::invalid("input", problem));
            }
        } else if is_hosted(kind) {
            continue;
        }
        items.push(fields::convert("input", value)?);
    }
    Ok(items)
}

/// `outputs` keeps those of the responses that have been parsed.
fn look_up(
    id: &str,
    store: &Store,
    scope: Scope,
    outputs: &mut HashMap<String, Value>,
) -> Option<Value> {
    let (response, index) = item::locate(id)?;
    if !outputs.contains_key(&response) {
        let mut json: Value = serde_json::from_str(&store.get(scope, &response)?.json).ok()?;
        outputs.insert(response.clone(), json["output"].take());
    }
    outputs[&response].get(index).cloned()
}

fn is_hosted(kind: &str) -> bool {
    let tool = kind.trim_end_matches("_output").strip_suffix("_call");
    tool.is_some_and(|tool| !matches!(tool, "function" | "custom_tool"))
        || kind.starts_with("mcp_")
        || kind == "tool_search_output"
}

/// The reasoning, text and calls that follow each other are one turn of the assistant's.
pub fn append(transcript: &mut Transcript, items: Vec<Item>, catalog: &Catalog) {
    for item in items {
        match item {
            Item::Message { role: Role::Assistant, content } => {
                transcript.resume(Role::Assistant).text.push(Text::from(content).string.into());
            }
            Item::Message { role, content } => _ = transcript.say(role, content),
            Item::Reasoning { content, summary } => {
                let text = Text::from(content.filter(|parts| !parts.0.is_empty()).or(summary));
                if !text.string.is_empty() {
                    transcript.resume(Role::Assistant).reason(text.string);
                }
            }
            Item::FunctionCall { call_id, name, namespace, arguments } => {
                let name = catalog.known_as(namespace.as_deref(), &name);
                transcript.resume(Role::Assistant).call(Some(call_id), name, arguments);
            }
            Item::CustomToolCall { call_id, name, namespace, input } => {
                let name = catalog.known_as(namespace.as_deref(), &name);
                let arguments = Some(json!({ INPUT: input }));
                transcript.resume(Role::Assistant).call(Some(call_id), name, arguments);
            }
            Item::FunctionCallOutput { call_id, output } => {
                transcript.say(Role::Tool, output).call_id = call_id;
            }
            Item::AdditionalTools { .. } => {}
        }
    }
}
