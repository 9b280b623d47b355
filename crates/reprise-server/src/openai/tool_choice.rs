//! `tool_choice`, which the chat route nests and the Responses route does not.

use reprise::{Tool, ToolChoice};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::fields::Fields;

/// Takes the tools that are not allowed out of `tools`. `resolve` gives the name by which the model knows a
/// tool, from its namespace and its own name.
pub fn read(
    fields: &mut Fields<'_>,
    tools: &mut Vec<Tool>,
    resolve: impl Fn(Option<&str>, &str) -> String,
) -> Result<ToolChoice> {
    let Some(choice) = fields.take::<Value>("tool_choice")? else { return Ok(ToolChoice::Auto) };
    let name = |tool: &Value| {
        let name = tool.get("function").unwrap_or(tool)["name"].as_str()?;
        Some(resolve(tool["namespace"].as_str(), name))
    };
    let choice = match choice["type"].as_str() {
        Some("function" | "custom") => name(&choice).map(ToolChoice::Named),
        Some("allowed_tools") => {
            let allowed = choice.get("allowed_tools").unwrap_or(&choice);
            allowed["tools"].as_array().and_then(|list| {
                let names: std::collections::HashSet<_> = list.iter().filter_map(name).collect();
                tools.retain(|tool| names.contains(&tool.name));
                mode(&allowed["mode"])
            })
        }
        _ => mode(&choice),
    };
    let problem = "must be auto, none, required, a function by name, or allowed_tools";
    choice.ok_or_else(|| Error::invalid("tool_choice", problem))
}

fn mode(value: &Value) -> Option<ToolChoice> {
    match value.as_str()? {
        "auto" => Some(ToolChoice::Auto),
        "none" => Some(ToolChoice::None),
        "required" => Some(ToolChoice::Required),
        _ => None,
    }
}
