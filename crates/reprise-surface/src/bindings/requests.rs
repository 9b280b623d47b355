//! Requests to generate. Messages and tools have OpenAI's shape, and all else is an option of the schema.

use reprise::{ChatRequest, Context, GenerateOptions, Message, Model, Request, Tool, ToolChoice};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Error, Keys, Result};
use crate::context::ContextRequest;
use crate::options::{self, ChatOptions, ChoiceOptions, Group, Invalid, LogprobOptions};
use crate::picture::Picture;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Function {
    name: String,
    description: Option<String>,
    parameters: Option<Value>,
    strict: Option<bool>,
}

impl Keys {
    /// Takes the options for continuing `prompt` on an engine whose context has this `limit`.
    pub fn continuation(
        &mut self,
        model: &Model,
        prompt: Vec<u32>,
        limit: usize,
    ) -> Result<Request> {
        let mut request = Request::new(prompt, self.generation(model, limit)?);
        request.choices = ChoiceOptions::read(self)?.count();
        request.adapter = self.take("adapter")?;
        Ok(request)
    }

    /// Takes a chat if there are `messages`, and otherwise the options for continuing a context's tokens.
    pub fn context_request(&mut self, context: &Context) -> Result<ContextRequest> {
        let (model, limit) = (context.model(), context.limit());
        let (choices, request) = if self.has("messages") {
            let chat = self.chat(model, limit)?;
            (chat.choices, ContextRequest::Chat(Box::new(chat)))
        } else {
            let Request { choices, options, adapter, .. } =
                self.continuation(model, Vec::new(), limit)?;
            if adapter.is_some() {
                let problem = "must be left out when a context continues its tokens; set the context's adapter";
                return Err(Invalid::new("adapter", problem).into());
            }
            (choices, ContextRequest::Continue(Box::new(options)))
        };
        if choices > 1 {
            return Err(Invalid::new("n", "must be 1 on a context; an engine gives several").into());
        }
        Ok(request)
    }

    /// Takes `messages`, the tools, and the options of a chat in a context of this `limit`.
    pub fn chat(&mut self, model: &Model, limit: usize) -> Result<ChatRequest> {
        let messages: Vec<Message> = self.require("messages")?;
        let messages = Vec::from_iter(messages.into_iter().map(with_pictures_as_parts));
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
        ChatOptions::read(self)?.apply(&mut request);
        request.options = self.generation(model, limit)?;
        request.format = request.options.grammar.take();
        request.adapter = self.take("adapter")?;
        request.choices = ChoiceOptions::read(self)?.count();
        Ok(request)
    }

    fn generation(&mut self, model: &Model, limit: usize) -> Result<GenerateOptions> {
        let defaults = model.options();
        let encode =
            |text: String| crate::prompt::encode(model, &text, 0, limit).map_err(Error::from);
        let mut options = options::read_generation(self, defaults, encode)?;
        options.logprobs = LogprobOptions::read(self)?.alternatives();
        Ok(options)
    }
}

/// Gives every picture the library's form. Those in Ollama's field `images` go before the content.
fn with_pictures_as_parts(message: Message) -> Message {
    let is_picture =
        |part: &Value| matches!(part["type"].as_str(), Some("image_url" | "input_image" | "image"));
    let images = Picture::all_in(message.field("images").cloned().unwrap_or_default());
    let mut parts = Vec::from_iter(images.map(Picture::into_part));
    match message.field("content").unwrap_or(&Value::Null) {
        Value::Array(own) if !parts.is_empty() || own.iter().any(is_picture) => {
            let respelled =
                |part| if is_picture(&part) { Picture::from(part).into_part() } else { part };
            parts.extend(own.iter().cloned().map(respelled));
        }
        _ if parts.is_empty() => return message,
        none if none.is_null() || none == "" => {}
        Value::String(text) => parts.push(json!({ "type": "text", "text": text })),
        other => parts.push(other.clone()),
    }
    message.with_field("images", Value::Null).with_field("content", parts)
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
