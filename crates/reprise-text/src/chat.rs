//! A conversation, as a chat template reads it.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::civil::DateTime;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value, json};

/// One turn of a chat: a JSON object with a `role`, whose fields reach the template in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
#[non_exhaustive]
pub struct Message {
    pub(crate) fields: Map<String, Value>,
}

impl Message {
    /// A message in any role that the model's template knows, such as `tool`.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        let message = Self { fields: Map::new() };
        message.with_field("role", role.into()).with_field("content", content.into())
    }

    /// Instructions for the model.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user said.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the model answered.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }

    /// Sets a field, such as `tool_calls` or `reasoning_content`. Null counts as absent.
    #[must_use]
    pub fn with_field(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.fields.insert(name.into(), value.into());
        self
    }

    /// Adds a picture, after any others and before the text. `file` has the bytes of a PNG, JPEG, WebP, GIF or BMP file,
    /// which are checked when the chat is answered. The content becomes a list of parts, as in OpenAI's API.
    #[must_use]
    pub fn with_picture(mut self, file: impl AsRef<[u8]>) -> Self {
        let content = self.fields.entry("content").or_insert(Value::Null);
        let mut parts = match content.take() {
            Value::Array(parts) => parts,
            text if text.is_null() || text == "" => Vec::new(),
            text => vec![json!({ "type": "text", "text": text })],
        };
        let media_type = reprise_image::media_type(file.as_ref()).unwrap_or_default();
        let url = format!("data:{media_type};base64,{}", BASE64_STANDARD.encode(file));
        let place =
            parts.iter().rposition(|part| part["type"] == "image_url").map_or(0, |it| it + 1);
        parts.insert(place, json!({ "type": "image_url", "image_url": { "url": url } }));
        *content = parts.into();
        self
    }

    /// Who is speaking.
    pub fn role(&self) -> &str {
        self.field("role").and_then(Value::as_str).unwrap_or_default()
    }

    /// The text. Empty when the content is absent or a list of parts, which [`Self::field`] gives.
    pub fn content(&self) -> &str {
        self.field("content").and_then(Value::as_str).unwrap_or_default()
    }

    /// Any field, by name.
    pub fn field(&self, name: &str) -> Option<&Value> {
        self.fields.get(name)
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = Map::deserialize(deserializer)?;
        match fields.get("role") {
            Some(Value::String(_)) => Ok(Self { fields }),
            _ => Err(de::Error::custom("a message needs a string `role`")),
        }
    }
}

/// Everything that a chat template turns into a prompt.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Chat {
    pub(crate) messages: Vec<Message>,
    pub(crate) tools: Vec<Value>,
    pub(crate) variables: Map<String, Value>,
    pub(crate) add_generation_prompt: bool,
    /// Markup and a client's text in turn, which follow what the template writes.
    pub(crate) tail: Vec<(String, String)>,
    /// The messages in whose text the template must find no markup.
    pub(crate) verbatim: BTreeSet<usize>,
    pub(crate) time: Option<DateTime>,
}

impl Chat {
    /// A chat that asks for the assistant's next turn.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        Self {
            messages: messages.into_iter().collect(),
            tools: Vec::new(),
            variables: Map::new(),
            add_generation_prompt: true,
            tail: Vec::new(),
            verbatim: BTreeSet::new(),
            time: None,
        }
    }

    /// Offers tools, each a JSON schema as the template expects it. An empty list offers none.
    #[must_use]
    pub fn tools(mut self, tools: impl IntoIterator<Item = Value>) -> Self {
        self.tools = tools.into_iter().collect();
        self
    }

    /// Sets a template variable, such as `enable_thinking`. Rendering refuses the names
    /// `messages`, `tools` and `add_generation_prompt`, which have their own methods.
    #[must_use]
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Whether the prompt ends by opening the assistant's turn. The default is true.
    #[must_use]
    pub fn add_generation_prompt(mut self, add: bool) -> Self {
        self.add_generation_prompt = add;
        self
    }

    /// Extends the prompt with markup, which may spell special tokens, and then with a client's text.
    #[doc(hidden)]
    #[must_use]
    pub fn followed_by(mut self, markup: &str, text: impl Into<String>) -> Self {
        self.tail.push((markup.into(), text.into()));
        self
    }

    /// Keeps the template from finding markup, such as `</think>`, in the messages with these indexes.
    #[doc(hidden)]
    #[must_use]
    pub fn verbatim(mut self, messages: impl IntoIterator<Item = usize>) -> Self {
        self.verbatim = messages.into_iter().collect();
        self
    }

    /// Fixes the local time that the template sees, to compare with recorded output.
    #[doc(hidden)]
    #[must_use]
    pub fn at(mut self, time: DateTime) -> Self {
        self.time = Some(time);
        self
    }
}
