//! A client's messages, rearranged into what the model's template accepts.

use std::collections::HashMap;

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::Demands;
use super::generic::spaced;
use crate::{Error, Message, Result};

pub struct Turn {
    pub role: String,
    pub content: String,
    pub reasoning: String,
    pub calls: Vec<Call>,
    /// Holds the fields that only the template knows.
    rest: Message,
}

pub struct Call {
    id: String,
    pub name: String,
    /// As the client gave them.
    pub arguments: Value,
}

impl Turn {
    pub fn new(role: &str, content: impl Into<String>) -> Self {
        let (reasoning, calls, rest) = (String::new(), Vec::new(), Message::new(role, ""));
        Self { role: role.into(), content: content.into(), reasoning, calls, rest }
    }

    fn read(message: &Message) -> Result<Self> {
        let field = |name| message.field(name).unwrap_or(&Value::Null);
        let content = match field("content") {
            Value::Null => Some(String::new()),
            Value::Array(parts) => {
                let texts: Option<Vec<_>> =
                    parts.iter().map(|part| part["text"].as_str()).collect();
                texts.map(|texts| texts.join("\n"))
            }
            other => other.as_str().map(Into::into),
        };
        let expected = "a string, or a list of text parts";
        Error::check("a message's content", "not text", content.is_some(), expected)?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let calls = field("tool_calls").as_array().into_iter().flatten().map(|call| {
            let function = call.get("function").unwrap_or(call);
            let arguments = function["arguments"].clone();
            Call { id: text(&call["id"]), name: text(&function["name"]), arguments }
        });
        let reasoning = REASONING.into_iter().find_map(|name| field(name).as_str());
        Ok(Self {
            role: if message.role() == "developer" { "system" } else { message.role() }.into(),
            content: content.unwrap_or_default(),
            reasoning: reasoning.unwrap_or_default().into(),
            calls: calls.collect(),
            rest: message.clone(),
        })
    }

    fn answers(&self) -> &str {
        self.rest.field("tool_call_id").and_then(Value::as_str).unwrap_or_default()
    }

    fn join(&mut self, next: Self) {
        append(&mut self.content, "\n\n", &next.content);
        append(&mut self.reasoning, "\n\n", &next.reasoning);
        self.calls.extend(next.calls);
    }
}

const REASONING: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

pub fn append(text: &mut String, separator: &str, more: &str) {
    if !text.is_empty() && !more.is_empty() {
        text.push_str(separator);
    }
    text.push_str(more);
}

pub fn read(messages: &[Message]) -> Result<Vec<Turn>> {
    messages.iter().map(Turn::read).collect()
}

/// Keeps every turn in its place, so that a longer chat begins with the same tokens.
pub fn arrange(turns: Vec<Turn>, demands: &Demands) -> Vec<Turn> {
    let mut arranged: Vec<Turn> = Vec::new();
    let (mut is_opening, mut last_is_instructions) = (true, false);
    for mut turn in turns {
        let is_system = turn.role == "system";
        is_opening &= is_system;
        let fits = if is_opening { demands.takes_first_system } else { demands.takes_later_system };
        if is_system && !fits {
            turn.role = "user".into();
        }
        let must_join = match turn.role.as_str() {
            "tool" => false,
            "system" => is_opening,
            _ => demands.alternates || last_is_instructions,
        };
        last_is_instructions = is_opening;
        let last_role = arranged.last().map_or("system", |last| &last.role);
        match (last_role, turn.role.as_str()) {
            ("tool", "user") if demands.alternates => arranged.push(Turn::new("assistant", " ")),
            ("system", "assistant") if demands.alternates => arranged.push(Turn::new("user", " ")),
            _ => {}
        }
        match arranged.last_mut() {
            Some(last) if must_join && last.role == turn.role => last.join(turn),
            _ => arranged.push(turn),
        }
    }
    if demands.takes_several_calls { arranged } else { one_call_each(arranged) }
}

/// Gives each call a turn of its own, followed by its result.
fn one_call_each(turns: Vec<Turn>) -> Vec<Turn> {
    let (mut split, mut turns) = (Vec::new(), turns.into_iter().peekable());
    while let Some(mut turn) = turns.next() {
        if turn.calls.len() < 2 {
            split.push(turn);
            continue;
        }
        let calls = std::mem::take(&mut turn.calls);
        let places: HashMap<_, _> = calls.iter().map(|call| call.id.clone()).zip(0..).collect();
        let mut groups = Vec::new();
        for call in calls {
            let caller = std::mem::replace(&mut turn, Turn::new("assistant", ""));
            groups.push(vec![Turn { calls: vec![call], ..caller }]);
        }
        for (index, result) in
            std::iter::from_fn(|| turns.next_if(|t| t.role == "tool")).enumerate()
        {
            let by_id = places.get(result.answers()).filter(|_| places.len() == groups.len());
            let place = by_id.copied().unwrap_or(index.min(groups.len() - 1));
            groups[place].push(result);
        }
        split.extend(groups.into_iter().flatten());
    }
    split
}

pub fn write(turns: Vec<Turn>, demands: &Demands) -> Vec<Message> {
    let id = |id: &str| if demands.needs_short_ids { nine_characters(id) } else { id.to_owned() };
    let mut names = HashMap::new();
    let write = |mut turn: Turn| {
        if !turn.calls.is_empty() && demands.text_joins_reasoning {
            // These templates have no other place for text that comes before a call.
            append(&mut turn.reasoning, "\n\n", &std::mem::take(&mut turn.content));
        }
        let mut fields = Vec::from(REASONING.map(|name| (name, Value::Null)));
        fields[0].1 = Some(turn.reasoning.as_str()).filter(|text| !text.is_empty()).into();
        if turn.role == "tool" {
            fields.push(("tool_call_id", id(turn.answers()).into()));
            fields.extend(names.get(turn.answers()).map(|name| ("name", json!(name))));
        }
        let calls = turn.calls.into_iter().map(|call| {
            names.insert(call.id.clone(), call.name.clone());
            let arguments = match object(call.arguments) {
                object if demands.needs_arguments_as_text => spaced(&object).into(),
                object => object,
            };
            let function = json!({ "name": call.name, "arguments": arguments });
            json!({ "id": id(&call.id), "type": "function", "function": function })
        });
        let calls = Some(calls.collect::<Vec<_>>()).filter(|calls| !calls.is_empty());
        fields.extend([("role", turn.role.into()), ("content", turn.content.into())]);
        fields.push(("tool_calls", calls.into()));
        fields.into_iter().fold(turn.rest, |message, (name, value)| message.with_field(name, value))
    };
    turns.into_iter().map(write).collect()
}

/// Arguments that were cut off or never valid count as none, so that the chat goes on.
fn object(arguments: Value) -> Value {
    match arguments {
        Value::String(text) => Value::Object(serde_json::from_str(&text).unwrap_or_default()),
        Value::Object(_) => arguments,
        _ => json!({}),
    }
}

fn nine_characters(id: &str) -> String {
    if id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return id.into();
    }
    format!("{:09x}", xxh3_64(id.as_bytes()) >> 28)
}
