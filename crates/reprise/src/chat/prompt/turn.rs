//! A client's message, in the form in which it is mended.

use serde_json::Value;

use crate::{Error, Message, Result};

/// The names that clients give a message's reasoning, in order of precedence.
pub const REASONING: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

#[derive(Clone)]
pub struct Turn {
    pub role: String,
    pub content: String,
    pub reasoning: String,
    pub calls: Vec<Call>,
    /// Of a result: the id of its call.
    pub call_id: String,
    /// Of a result: where its call is.
    pub link: Link,
    pub origin: Origin,
    /// The fields that only the template knows.
    pub rest: Message,
}

#[derive(Clone)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// As the client gave them.
    pub arguments: Value,
}

/// Where a result's call is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    /// Among the calls that it follows.
    Direct,
    /// It is the latest call, but the user has spoken since.
    Late,
    /// It is further back, or gone.
    Stray,
}

/// The first and the last of the client's messages that a turn is made of, or stands beside.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub first: usize,
    pub last: usize,
}

impl Origin {
    pub fn cover(&mut self, other: Self) {
        *self = Self { first: self.first.min(other.first), last: self.last.max(other.last) };
    }
}

/// What a template tells apart when it decides which turn may follow which.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Before the first turn, and after the last.
    Edge,
    /// The system message that opens the chat.
    Instructions,
    System,
    User,
    /// The assistant's, without calls.
    Answer,
    Calls,
    Result,
    /// A role that only the template may know.
    Other,
}

impl Turn {
    pub fn new(role: &str, content: impl Into<String>, origin: Origin) -> Self {
        Self {
            role: role.into(),
            content: content.into(),
            reasoning: String::new(),
            calls: Vec::new(),
            call_id: String::new(),
            link: Link::Stray,
            origin,
            rest: Message::new(role, ""),
        }
    }

    /// What stands for the result of a call that has none.
    pub fn missing_result(call: &Call, origin: Origin) -> Self {
        let turn = Self::new("tool", "[no result was sent]", origin);
        let rest = turn.rest.with_field("name", call.name.as_str());
        Self { call_id: call.id.clone(), link: Link::Direct, rest, ..turn }
    }

    pub fn read(message: &Message, index: usize) -> Result<Self> {
        let field = |name| message.field(name).unwrap_or(&Value::Null);
        let content = match field("content") {
            Value::Null => Some(String::new()),
            Value::Array(parts) => {
                let texts: Option<Vec<_>> = parts
                    .iter()
                    .map(|part| part["text"].as_str().or(part["refusal"].as_str()))
                    .collect();
                texts.map(|texts| texts.join("\n"))
            }
            other => other.as_str().map(Into::into),
        };
        let found = format_args!("not text in messages[{index}]");
        let expected = "a string, or a list of text parts";
        Error::check("a message's content", found, content.is_some(), expected)?;
        let mut content = content.unwrap_or_default();
        append(&mut content, "\n", field("refusal").as_str().unwrap_or_default());
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let calls = field("tool_calls").as_array().into_iter().flatten().map(|call| {
            let function = call.get("function").unwrap_or(call);
            let arguments = function["arguments"].clone();
            Call { id: text(&call["id"]), name: text(&function["name"]), arguments }
        });
        let mut reasonings = REASONING.into_iter().filter_map(|name| field(name).as_str());
        let reasoning = reasonings.find(|text| !text.is_empty());
        // The texts are held once, but their fields keep their places.
        let held = ["content", "refusal", "tool_calls"].into_iter().chain(REASONING);
        let held = held.filter(|name| message.field(name).is_some());
        Ok(Self {
            role: if message.role() == "developer" { "system" } else { message.role() }.into(),
            content,
            reasoning: reasoning.unwrap_or_default().into(),
            calls: calls.collect(),
            call_id: text(field("tool_call_id")),
            link: Link::Stray,
            origin: Origin { first: index, last: index },
            rest: held.fold(message.clone(), |rest, name| rest.with_field(name, Value::Null)),
        })
    }

    /// A system message is never [`Kind::Instructions`] by itself, but only by its place.
    pub fn kind(&self) -> Kind {
        match &*self.role {
            "system" => Kind::System,
            "user" => Kind::User,
            "assistant" if self.calls.is_empty() => Kind::Answer,
            "assistant" => Kind::Calls,
            "tool" => Kind::Result,
            _ => Kind::Other,
        }
    }

    pub fn join(&mut self, next: Self) {
        append(&mut self.content, "\n\n", &next.content);
        append(&mut self.reasoning, "\n\n", &next.reasoning);
        self.calls.extend(next.calls);
        self.origin.cover(next.origin);
    }
}

impl Call {
    /// The arguments as an object. Those that were cut off or never JSON count as none, so that the
    /// chat goes on.
    pub fn object(&self) -> Value {
        let parse = |text: &str| {
            serde_json::from_slice::<Value>(&crate::replace_lone_surrogates(text.as_bytes())).ok()
        };
        let value = match &self.arguments {
            Value::String(text) => parse(text).unwrap_or_default(),
            other => other.clone(),
        };
        // Some clients encode the JSON twice.
        match value.as_str().and_then(parse).filter(Value::is_object).unwrap_or(value) {
            Value::Null => Value::Object(Default::default()),
            object @ Value::Object(_) => object,
            other => Value::from_iter([("arguments", other)]),
        }
    }
}

pub fn append(text: &mut String, separator: &str, more: &str) {
    if !text.is_empty() && !more.is_empty() {
        text.push_str(separator);
    }
    text.push_str(more);
}
