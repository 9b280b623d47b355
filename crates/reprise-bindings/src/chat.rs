//! A chat, with its messages and tools in OpenAI's shape.

use reprise::{ChatRequest, Message, Model, Tool, ToolChoice};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Error, Options, Result};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Function {
    name: String,
    description: Option<String>,
    parameters: Option<Value>,
    strict: Option<bool>,
}

impl Options {
    /// Takes `messages`, the tools, the reasoning settings, `chat_template_kwargs` and all that
    /// [`generation`](Self::generation) does.
    pub fn chat(&mut self, model: &Model) -> Result<ChatRequest> {
        let messages: Vec<Message> = self.require("messages")?;
        if messages.is_empty() {
            return Err(Error::invalid("`messages` is empty; give at least one"));
        }
        let lacks_text = |m: &Message| m.role() != "assistant" && m.field("content").is_none();
        if let Some(index) = messages.iter().position(lacks_text) {
            return Err(Error::invalid(format!("`messages[{index}]` has no `content`; add it")));
        }
        let mut request = ChatRequest::new(messages);
        let tools: Vec<Value> = self.take("tools")?.unwrap_or_default();
        request.tools = tools.iter().map(tool).collect::<Result<_>>()?;
        if let Some(choice) = self.take("tool_choice")? {
            request.tool_choice = tool_choice(&choice)?;
        }
        self.set("parallel_tool_calls", &mut request.parallel_tool_calls)?;
        self.set("chat_template_kwargs", &mut request.variables)?;
        request.thinking.enabled = self.take("thinking")?;
        request.thinking.effort = self.take("reasoning_effort")?;
        request.thinking.budget = self.take("thinking_budget_tokens")?;
        request.options = self.generation(model)?;
        request.format = request.options.grammar.take();
        Ok(request)
    }
}

/// A function may stand alone, or be wrapped as `{"type": "function", "function": ...}`.
fn unwrapped(tool: &Value) -> &Value {
    tool.get("function").unwrap_or(tool)
}

fn tool(definition: &Value) -> Result<Tool> {
    let function = Function::deserialize(unwrapped(definition))
        .map_err(|cause| Error::invalid(format!("one of `tools` is wrong: {cause}")))?;
    let schema = function.parameters.unwrap_or(json!({ "type": "object", "properties": {} }));
    if !schema.is_object() {
        let name = function.name;
        return Err(Error::invalid(format!("the parameters of {name} must be a JSON Schema")));
    }
    let mut tool = Tool::new(function.name, schema);
    (tool.description, tool.strict) = (function.description, function.strict == Some(true));
    Ok(tool)
}

fn tool_choice(choice: &Value) -> Result<ToolChoice> {
    match (choice.as_str(), unwrapped(choice)["name"].as_str()) {
        (Some("auto"), _) => Ok(ToolChoice::Auto),
        (Some("none"), _) => Ok(ToolChoice::None),
        (Some("required"), _) => Ok(ToolChoice::Required),
        (_, Some(name)) => Ok(ToolChoice::Named(name.into())),
        _ => Err(Error::invalid(r#"tool_choice must be auto, none, required or {"name": ...}"#)),
    }
}
