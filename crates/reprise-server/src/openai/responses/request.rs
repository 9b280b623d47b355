//! From the fields of a request to a running response.

use std::sync::Arc;

use reprise::ChatRequest;
use serde::Deserialize;
use serde_json::{Value, json};

use super::catalog::{Catalog, Definition};
use super::input::{self, Item};
use super::reply::ResponseWording;
use crate::chat::{self, Content, Delivery, RunningChat, Text, Transcript, tools};
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::openai::tool_choice;
use crate::report::{new_id, unix_time};
use crate::served::Served;
use crate::structured::{Format, Slot};

/// Fields that would change the reply, each with the value that does not.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("background", "false"),
    ("conversation", "null"),
    ("n", "1"),
    ("prompt", "null"),
    ("truncation", r#""disabled""#),
];

/// What a body asks for.
struct Asked {
    request: ChatRequest,
    catalog: Catalog,
    /// The turns to store with the response, unless it is not to be stored.
    turns: Option<Transcript>,
}

pub fn start(served: &Served, fields: &mut Fields<'_>) -> Result<Delivery<ResponseWording>> {
    let head = read_head(served, fields)?;
    let is_streamed = fields.take("stream")?.unwrap_or(false);
    let Asked { request, catalog, turns } = read_all(served, fields)?;
    let keeping = turns.map(|turns| (Arc::clone(&served.service.responses), served.scope, turns));
    let names = request.options.logprobs.map(|_| served.token_names());
    let chat = match RunningChat::start(served, fields, request) {
        // Agents look for this error in the stream, and then shorten their history.
        Err(error) if is_streamed && error.overflow().is_some() => {
            RunningChat::failing(served, error)
        }
        chat => chat?,
    };
    let id = new_id("resp_");
    let wording =
        ResponseWording { id, head, catalog, names, keeping, storing: None, events_sent: 0 };
    Ok(Delivery::new(chat, wording, is_streamed))
}

/// The chat alone.
pub fn read(served: &Served, fields: &mut Fields<'_>) -> Result<ChatRequest> {
    Ok(read_all(served, fields)?.request)
}

fn read_all(served: &Served, fields: &mut Fields<'_>) -> Result<Asked> {
    // These concern hosted tools, and padding against eavesdroppers.
    fields.skip(&["max_tool_calls", "stream_options"]);
    fields.refuse(UNSUPPORTED)?;
    let (store, scope) = (&served.service.responses, served.scope);

    let mut transcript = Transcript::default();
    if let Some(id) = fields.take::<String>("previous_response_id")? {
        let previous = store.get(scope, &id);
        let previous = previous.ok_or(Error::NotStored { field: "previous_response_id" })?;
        transcript = previous.transcript.clone();
    }
    let values = fields.take::<Content<Value>>("input")?.map_or(Vec::new(), |input| input.0);
    let mut items = input::read(values, store, scope)?;
    let mut definitions: Vec<Definition> = fields.take("tools")?.unwrap_or_default();
    let mut updated_effort = None;
    for (_, item) in &mut items {
        match item {
            Item::AdditionalTools { tools } => definitions.append(tools),
            Item::ConfigurationUpdate { reasoning } => {
                updated_effort = reasoning.effort.take().or(updated_effort);
            }
            _ => {}
        }
    }
    let (catalog, mut tools) = Catalog::new(definitions)?;
    input::append(&mut transcript, items, &catalog);
    let turns = fields.take("store")?.unwrap_or(true).then(|| transcript.stored());
    let instructions: String = fields.take("instructions")?.unwrap_or_default();
    transcript.instruct("instructions", Text::from(instructions));

    let mut request = chat::read(served, fields, transcript.into_request(served, "input")?)?;
    if let Some(effort) = updated_effort {
        request.thinking.enabled = Some(effort != "none");
        request.thinking.effort = Some(effort).filter(|effort| effort != "none");
    }
    let choice =
        tool_choice::read(fields, &mut tools, |namespace, name| catalog.known_as(namespace, name))?;
    tools::offer(&mut request, tools, choice)?;
    read_output(fields, &mut request)?;
    Ok(Asked { request, catalog, turns })
}

/// What a response repeats of its request, with the defaults.
fn read_head(served: &Served, fields: &Fields<'_>) -> Result<String> {
    let sampling = served.defaults().generation.sampling.as_ref();
    let mut head = json!({ "created_at": unix_time(), "model": served.name });
    for (name, default) in [
        ("instructions", Value::Null),
        ("max_output_tokens", Value::Null),
        ("metadata", json!({})),
        ("parallel_tool_calls", json!(true)),
        ("previous_response_id", Value::Null),
        ("reasoning", Value::Null),
        ("store", json!(true)),
        ("temperature", json!(sampling.map(|sampling| sampling.temperature))),
        ("text", json!({ "format": { "type": "text" } })),
        ("tool_choice", json!("auto")),
        ("tools", json!([])),
        ("top_p", json!(sampling.map(|sampling| sampling.top_p))),
    ] {
        head[name] = fields.peek(name)?.unwrap_or(default);
    }
    Ok(head.to_string())
}

fn read_output(fields: &mut Fields<'_>, request: &mut ChatRequest) -> Result<()> {
    #[derive(Default, Deserialize)]
    struct TextOptions {
        format: Option<Format>,
        verbosity: Option<String>,
    }
    let TextOptions { format, verbosity } = fields.take("text")?.unwrap_or_default();
    Slot(&mut request.format).format("text", format)?;
    request.variables.extend(verbosity.map(|level| ("verbosity".into(), level.into())));

    let include: Vec<String> = fields.take("include")?.unwrap_or_default();
    let is_scored = include.iter().any(|name| name == "message.output_text.logprobs");
    let alternatives = fields.take("top_logprobs")?.unwrap_or(0);
    request.options.logprobs = (is_scored || alternatives > 0).then_some(alternatives);
    Ok(())
}
