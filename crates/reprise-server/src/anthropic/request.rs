//! From the fields of a message to the library's request.

use reprise::{ChatRequest, Tool, ToolChoice};
use serde::Deserialize;
use serde_json::Value;

use super::messages;
use crate::chat::tools::{self, Function};
use crate::chat::{self, Content};
use crate::error::Result;
use crate::fields::{self, Fields};
use crate::served::Served;
use crate::structured::{Format, Slot};

/// Fields that would change the reply, each with the value that does not.
const UNSUPPORTED: &[(&str, &str)] = &[("container", "null"), ("mcp_servers", "[]"), ("n", "1")];

#[derive(Deserialize)]
struct Choice {
    #[serde(flatten)]
    mode: Mode,
    disable_parallel_tool_use: Option<bool>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Mode {
    Auto,
    Any,
    None,
    Tool { name: String },
}

#[derive(Default, Deserialize)]
struct OutputConfig {
    effort: Option<String>,
    format: Option<Format>,
}

/// Call this before [`read`], which takes the field.
pub fn hides_thinking(fields: &Fields<'_>) -> Result<bool> {
    Ok(fields.peek::<Value>("thinking")?.is_some_and(|thinking| thinking["display"] == "omitted"))
}

pub fn read(served: &Served, fields: &mut Fields<'_>) -> Result<ChatRequest> {
    fields.refuse(UNSUPPORTED)?;
    let mut transcript = messages::transcript(fields.require("messages")?)?;
    transcript.instruct("system", fields.take::<Content>("system")?.into());
    let mut request = chat::read(served, fields, transcript.into_request(served, "messages")?)?;
    let stops: Vec<String> = fields.take("stop_sequences")?.unwrap_or_default();
    request.options.stop.extend(stops.into_iter().filter(|stop| !stop.is_empty()));

    let OutputConfig { effort, format } = fields.take("output_config")?.unwrap_or_default();
    let mut slot = Slot(&mut request.format);
    slot.format("output_config", format)?;
    slot.format("output_format", fields.take("output_format")?)?;
    request.thinking.effort = effort.or(request.thinking.effort);
    // In this protocol, thinking has to be asked for.
    request.thinking.enabled.get_or_insert(false);
    read_tools(fields, &mut request)?;
    Ok(request)
}

fn read_tools(fields: &mut Fields<'_>, request: &mut ChatRequest) -> Result<()> {
    let mut offered: Vec<Tool> = Vec::new();
    for tool in fields.take::<Vec<Value>>("tools")?.into_iter().flatten() {
        if tool["type"].as_str().is_some_and(|kind| kind != "custom") {
            tools::warn_of_hosted();
        } else {
            offered.push(fields::convert::<Function>("tools", tool)?.into());
        }
    }
    let choice = fields.take::<Choice>("tool_choice")?;
    if choice.as_ref().is_some_and(|choice| choice.disable_parallel_tool_use == Some(true)) {
        request.parallel_tool_calls = false;
    }
    let choice = match choice.map_or(Mode::Auto, |choice| choice.mode) {
        Mode::Auto => ToolChoice::Auto,
        Mode::Any => ToolChoice::Required,
        Mode::None => ToolChoice::None,
        Mode::Tool { name } => ToolChoice::Named(name),
    };
    tools::offer(request, offered, choice)
}
