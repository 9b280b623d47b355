//! A conversation as a protocol tells it, on its way to the library's messages.

use reprise::Message;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Part, Text};
use crate::error::{Error, Result};

const MAX_MESSAGES: usize = 10_000;
/// Claude Code opens its system text with such a line. It changes each time, and would defeat the cache.
const BILLING_HEADER: &str = "x-anthropic-billing-header:";

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Default)]
pub struct Transcript(Vec<Turn>);

#[derive(Clone)]
pub struct Turn {
    role: Role,
    pub text: Text,
    pub name: Option<String>,
    /// The call that this is the result of.
    pub call_id: Option<String>,
    reasoning: Text,
    calls: Vec<Call>,
}

#[derive(Clone)]
struct Call {
    id: Option<String>,
    name: String,
    arguments: String,
}

impl Transcript {
    /// Begins a turn.
    pub fn say(&mut self, role: Role, text: impl Into<Text>) -> &mut Turn {
        let (text, reasoning) = (text.into(), Text::default());
        self.0.push(Turn { role, text, name: None, call_id: None, reasoning, calls: Vec::new() });
        self.0.last_mut().expect("it was just added")
    }

    /// The last turn if it is in this role, or else a new one.
    pub fn resume(&mut self, role: Role) -> &mut Turn {
        match self.0.len().checked_sub(1) {
            Some(last) if self.0[last].role == role => &mut self.0[last],
            _ => self.say(role, String::new()),
        }
    }

    /// Makes one system message of these instructions and those that the conversation opens with.
    pub fn instruct(&mut self, mut text: Text) {
        let leading = self.0.iter().take_while(|turn| turn.role == Role::System).count();
        self.0.drain(..leading).for_each(|turn| text.push(turn.text.string.into()));
        if !text.string.is_empty() {
            self.say(Role::System, text);
            self.0.rotate_right(1);
        }
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        let optional = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        let call = |call: &Call| {
            size_of::<Call>() + optional(&call.id) + call.name.len() + call.arguments.len()
        };
        let turn = |turn: &Turn| {
            let texts = turn.text.string.len() + turn.reasoning.string.len();
            let names = optional(&turn.name) + optional(&turn.call_id);
            size_of::<Turn>() + texts + names + turn.calls.iter().map(call).sum::<usize>()
        };
        self.0.iter().map(turn).sum()
    }

    /// `field` is what the protocol calls the conversation.
    pub fn into_messages(mut self, field: &'static str) -> Result<Vec<Message>> {
        self.drop_billing_header();
        if !(1..=MAX_MESSAGES).contains(&self.0.len()) {
            return Err(Error::invalid(field, format!("must have 1 to {MAX_MESSAGES} messages")));
        }
        // What has been answered is history. A last turn of the assistant's is yet to be continued.
        let is_continued = self.0.last().is_some_and(|turn| turn.role == Role::Assistant);
        let newest_first = self.0.iter().rev().skip(is_continued.into());
        let mut unanswered = newest_first.take_while(|turn| turn.role != Role::Assistant);
        let question = unanswered.find(|turn| turn.role == Role::User);
        if let Some(what) = question.and_then(|turn| turn.text.unreadable) {
            let problem = format!("ends with {what}, but this model reads only text; remove it");
            return Err(Error::invalid(field, problem));
        }
        Ok(self.0.into_iter().map(Turn::into_message).collect())
    }

    fn drop_billing_header(&mut self) {
        if let Some(Turn { role: Role::System, text, .. }) = self.0.first_mut()
            && text.string.starts_with(BILLING_HEADER)
        {
            let rest = text.string.split_once('\n').map_or("", |(_, rest)| rest);
            text.string = rest.trim_start_matches('\n').into();
            if text.string.is_empty() {
                self.0.remove(0);
            }
        }
    }
}

impl Turn {
    pub fn reason(&mut self, text: String) {
        self.reasoning.push(Part::from(text));
    }

    /// The arguments are JSON, or its text.
    pub fn call(&mut self, id: Option<String>, name: String, arguments: Option<Value>) {
        let arguments = match arguments {
            Some(Value::String(text)) => text,
            other => other.unwrap_or_else(|| json!({})).to_string(),
        };
        self.calls.push(Call { id, name, arguments });
    }

    fn into_message(self) -> Message {
        let role = match self.role {
            Role::System => "system",
            Role::User => "user",
            Role::Assistant => "assistant",
            Role::Tool => "tool",
        };
        let call = |Call { id, name, arguments }| {
            let function = json!({ "name": name, "arguments": arguments });
            json!({ "id": id, "type": "function", "function": function })
        };
        let calls: Vec<_> = self.calls.into_iter().map(call).collect();
        let reasoning = Some(self.reasoning.string).filter(|text| !text.is_empty());
        let fields = [
            ("name", self.name.map(Value::from)),
            ("tool_call_id", self.call_id.map(Value::from)),
            ("reasoning_content", reasoning.map(Value::from)),
            ("tool_calls", (!calls.is_empty()).then(|| calls.into())),
        ];
        let present = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let message = Message::new(role, self.text.string);
        present.fold(message, |message, (name, value)| message.with_field(name, value))
    }
}
