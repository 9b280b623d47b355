//! What a chat asks for, whatever the model's own format.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde_json::{Map, Value};

use crate::{GenerateOptions, Grammar, Message};

/// A conversation to continue, with its tools and the form of the answer.
///
/// Messages have OpenAI's shape: `content` is text; an assistant's may have `reasoning_content`, and
/// `tool_calls` of `{"id", "type": "function", "function": {"name", "arguments"}}` with the arguments as an
/// object or as JSON text; a result has the role `tool` and a `tool_call_id`. A last message from the
/// assistant is continued.
///
/// For a model that sees, `content` may be a list of parts, of which a picture is
/// `{"type": "image_url", "image_url": {"url": "data:image/png;base64,...", "detail": "low"}}`.
/// [`Message::with_picture`] writes one. No URL is fetched, and no path is opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChatRequest {
    /// The conversation so far.
    pub messages: Vec<Message>,
    /// What the model may call.
    pub tools: Vec<Tool>,
    /// Whether it must.
    pub tool_choice: ToolChoice,
    /// Allows several calls in one answer.
    pub parallel_tool_calls: bool,
    /// What the answer's text must match. Reasoning and calls are free of it.
    pub format: Option<Grammar>,
    /// How the model reasons before it answers.
    pub thinking: Thinking,
    /// Further variables for the chat template.
    pub variables: Map<String, Value>,
    /// Sampling, and when to stop.
    pub options: GenerateOptions,
    /// Answers to generate, up to 64.
    pub choices: usize,
    /// See [`Request::scope`](crate::Request::scope).
    pub scope: u64,
    /// See [`Request::is_transient`](crate::Request::is_transient). Only an engine reads it.
    #[doc(hidden)]
    pub is_transient: bool,
    /// The name of one of the model's [adapters](crate::Loader::adapter). Without one, an engine runs the base
    /// model, and a context what [`Context::set_adapter`](crate::Context::set_adapter) gave it.
    pub adapter: Option<String>,
    /// Once this is set, rendering and encoding give up. The server sets it when the client leaves.
    #[doc(hidden)]
    pub cancel: Arc<AtomicBool>,
    /// What an error calls each message, where a protocol counts them in its own way.
    #[doc(hidden)]
    pub origins: Vec<String>,
    /// The tokens of earlier turns, for a protocol that keeps those and not the messages.
    #[doc(hidden)]
    pub preceding: Vec<u32>,
}

impl ChatRequest {
    /// One answer, with no tools and the model's defaults.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        Self {
            messages: messages.into_iter().collect(),
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            parallel_tool_calls: true,
            format: None,
            thinking: Thinking::default(),
            variables: Map::new(),
            options: GenerateOptions::default(),
            choices: 1,
            scope: 0,
            is_transient: false,
            adapter: None,
            cancel: Arc::default(),
            origins: Vec::new(),
            preceding: Vec::new(),
        }
    }

    /// What an error calls the message with this index.
    pub(super) fn name_of(&self, index: usize) -> String {
        self.origins.get(index).cloned().unwrap_or_else(|| format!("messages[{index}]"))
    }
}

/// A function that the model may call.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tool {
    /// What it is called by.
    pub name: String,
    /// What it does, for the model to read.
    pub description: Option<String>,
    /// A JSON Schema of its arguments.
    pub parameters: Value,
    /// Holds the arguments to the schema while they are generated.
    pub strict: bool,
}

impl Tool {
    /// A tool that is not strict.
    pub fn new(name: impl Into<String>, parameters: Value) -> Self {
        Self { name: name.into(), description: None, parameters, strict: false }
    }
}

/// Whether an answer calls tools. It is enforced while decoding.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// No call.
    None,
    /// At least one call.
    Required,
    /// A call of this tool.
    Named(String),
}

/// Settings for models that reason. `None` leaves each to the model.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Thinking {
    /// Switches reasoning on or off.
    pub enabled: Option<bool>,
    /// Such as `low`, `medium` or `high`. The template gets the nearest level that it takes.
    pub effort: Option<String>,
    /// The most tokens of reasoning. Then it is closed, and the answer follows.
    pub budget: Option<usize>,
}

impl Thinking {
    /// The switch, or what the effort implies.
    pub(super) fn is_on(&self) -> Option<bool> {
        self.enabled.or(self.effort.as_ref().map(|effort| effort != "none"))
    }

    /// The budget, which also holds a template that has no switch to "off".
    pub(super) fn limit(&self) -> Option<usize> {
        if self.is_on() == Some(false) { Some(0) } else { self.budget }
    }
}
