//! Input items, and the turns that they make.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::catalog::{Catalog, Definition, INPUT};
use super::store::Store;
use super::{built_in, item};
use crate::chat::{Content, Origin, Part, Role, Text, Transcript, UnknownFields, tools};
use crate::error::{Error, Result};
use crate::fields::{self, Fields};
use crate::scope::Scope;

/// Ids are short, so the size of a body does not bound what they stand for.
const MAX_REFERENCED_BYTES: usize = 8 << 20;
/// Memory holds no more responses than this.
const MAX_RECALLED: usize = 1024;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Item {
    Message {
        role: Role,
        content: Option<Content>,
        #[serde(flatten)]
        unknown: UnknownFields,
    },
    /// What one of Codex's agents tells another.
    AgentMessage {
        author: String,
        recipient: String,
        content: Content,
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
        #[serde(flatten)]
        unknown: UnknownFields,
    },
    AdditionalTools {
        tools: Vec<Definition>,
    },
    /// Codex changes the effort in mid-conversation with this.
    ConfigurationUpdate {
        reasoning: Configuration,
    },
    #[serde(alias = "compaction_summary", alias = "context_compaction")]
    Compaction {
        encrypted_content: Option<String>,
        #[serde(flatten)]
        unknown: UnknownFields,
    },
}

#[derive(Deserialize)]
pub struct Configuration {
    pub effort: Option<String>,
}

/// The ids of the responses that a request refers to. What cannot be read is left to be refused later.
pub fn references(fields: &Fields<'_>) -> BTreeSet<String> {
    #[derive(Deserialize)]
    struct Reference {
        id: String,
        r#type: Option<String>,
        role: Option<IgnoredAny>,
    }
    let items = fields.peek::<Vec<Box<RawValue>>>("input").ok().flatten().into_iter().flatten();
    let references = items.filter_map(|json| serde_json::from_str::<Reference>(json.get()).ok());
    let references = references
        .filter(|it| it.r#type.as_ref().map_or(it.role.is_none(), |kind| kind == "item_reference"));
    let responses = references.filter_map(|it| Some(item::locate(&it.id)?.0));
    fields
        .peek("previous_response_id")
        .ok()
        .flatten()
        .into_iter()
        .chain(responses)
        .take(MAX_RECALLED)
        .collect()
}

/// Looks up references, and gives each item with its place in the request.
pub fn read(values: Vec<Value>, store: &Store, scope: Scope) -> Result<Vec<(Origin, Item)>> {
    let (mut items, mut outputs, mut referenced) = (Vec::new(), HashMap::new(), 0);
    for (index, mut value) in values.into_iter().enumerate() {
        let origin = Origin::Item("input", index);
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
        } else if built_in::is_item(kind) {
            let calls = built_in::as_function(value);
            if calls.is_empty() {
                tools::warn_of_hosted();
            }
            items.extend(calls.into_iter().map(|item| (origin, item)));
            continue;
        }
        let item = serde_json::from_value(value)
            .map_err(|cause| Error::invalid_item("input", index, fields::unreadable(&cause)))?;
        check(&item, index)?;
        items.push((origin, item));
    }
    Ok(items)
}

/// Refuses an item whose text would not reach the model.
fn check(item: &Item, index: usize) -> Result<()> {
    let place = ("input", index);
    match item {
        Item::Message { role, content, unknown } => {
            unknown.refuse_text(*role, content.as_ref(), place)
        }
        Item::FunctionCallOutput { output, unknown, .. } => {
            unknown.refuse_text(Role::Tool, output.as_ref(), place)
        }
        Item::Compaction { encrypted_content: None, unknown } => {
            unknown.refuse_text::<Part>(Role::Assistant, None, place)
        }
        Item::Compaction { .. } => {
            let problem = "is a summary that only the service that wrote it can read; \
                           send the earlier items, or a summary as a message";
            Err(Error::invalid_item("input", index, problem))
        }
        _ => Ok(()),
    }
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

/// The reasoning, text and calls that follow each other are one turn of the assistant's.
pub fn append(transcript: &mut Transcript, items: Vec<(Origin, Item)>, catalog: &Catalog) {
    for (origin, item) in items {
        transcript.origin = origin;
        match item {
            Item::Message { role: Role::Assistant, content, unknown } => {
                transcript.resume(Role::Assistant).text.push(unknown.before(content));
            }
            Item::Message { role, content, unknown } => {
                _ = transcript.say(role, unknown.before(content))
            }
            Item::AgentMessage { author, recipient, mut content } => {
                content
                    .0
                    .insert(0, Part::from(format!("[A message from {author} to {recipient}]")));
                // As a placeholder, what cannot be read does not block the agent that it is sent to.
                transcript.say(Role::User, Text::from(Some(content)).optional());
            }
            Item::Reasoning { content, summary } => {
                let text = Text::from(content.filter(|parts| !parts.0.is_empty()).or(summary));
                if !text.is_empty() {
                    transcript.resume(Role::Assistant).reason(text);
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
            Item::FunctionCallOutput { call_id, output, unknown } => {
                transcript.say(Role::Tool, unknown.before(output)).call_id = call_id;
            }
            // These have no text.
            Item::AdditionalTools { .. }
            | Item::ConfigurationUpdate { .. }
            | Item::Compaction { .. } => {}
        }
    }
}
