//! The tools that a request offers.

use std::collections::HashSet;
use std::sync::Once;

use reprise::{ChatRequest, Tool, ToolChoice};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{Error, Result};

const MAX_TOOLS: usize = 512;
const MAX_NAME_BYTES: usize = 256;

/// A function, as every protocol defines one.
#[derive(Deserialize)]
pub struct Function {
    pub name: String,
    pub description: Option<String>,
    #[serde(alias = "input_schema")]
    pub parameters: Option<Value>,
    pub strict: Option<bool>,
}

/// An earlier call, as OpenAI and Ollama write one. Without ids, results are bound to calls by name and order.
#[derive(Deserialize)]
pub struct Call {
    pub id: Option<String>,
    pub function: Called,
}

#[derive(Deserialize)]
pub struct Called {
    pub name: String,
    pub arguments: Option<Value>,
}

impl From<Function> for Tool {
    fn from(Function { name, description, parameters, strict }: Function) -> Self {
        let none = || json!({ "type": "object", "properties": {} });
        let mut tool = Self::new(name, parameters.unwrap_or_else(none));
        tool.description = description;
        tool.strict = strict.unwrap_or(false);
        tool
    }
}

/// Checks the tools and the choice among them, and puts them in the request.
pub fn offer(request: &mut ChatRequest, tools: Vec<Tool>, choice: ToolChoice) -> Result<()> {
    let invalid = |problem: String| Err(Error::invalid("tools", problem));
    check_count(tools.len())?;
    let mut names = HashSet::new();
    for Tool { name, parameters, .. } in &tools {
        check_name(name)?;
        if !names.insert(name) {
            return invalid(format!("has {name} twice; give each tool a name of its own"));
        } else if !parameters.is_object() {
            return invalid(format!("must give {name} a JSON Schema that is an object"));
        }
    }
    let is_possible = match &choice {
        ToolChoice::Named(name) => names.contains(name),
        ToolChoice::Required => !tools.is_empty(),
        _ => true,
    };
    if !is_possible {
        return Err(Error::invalid(
            "tool_choice",
            "asks for a function that is not among the tools",
        ));
    }
    (request.tools, request.tool_choice) = (tools, choice);
    Ok(())
}

pub fn check_name(name: &str) -> Result<()> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(Error::invalid("tools", format!("must have names of 1 to {MAX_NAME_BYTES} bytes")))
}

pub fn check_count(count: usize) -> Result<()> {
    let problem = || format!("must be {MAX_TOOLS} at most");
    if count > MAX_TOOLS { Err(Error::invalid("tools", problem())) } else { Ok(()) }
}

/// Agents offer these unasked, so a refusal would stop them from working at all.
pub fn warn_of_hosted() {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        tracing::warn!("hosted and built-in tools, such as web search, are left out of the prompt");
    });
}
