//! A conversation as a protocol tells it, on its way to the library's messages.

use std::fmt;
use std::sync::Arc;

use reprise::{ChatRequest, Message};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::text::{Text, readable};
use crate::body::MAX_TEXT_BYTES;
use crate::error::{Error, Result};
use crate::served::Served;

const MAX_MESSAGES: usize = 10_000;
/// A model that sees takes far fewer, but one that cannot passes over those in a long history.
const MAX_PICTURES: usize = 10_000;
/// Claude Code opens its system text with such a line. It changes each time, and would defeat the cache.
const BILLING_HEADER: &str = "x-anthropic-billing-header:";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
    Tool,
}

/// Its serialised form, and that of its parts, is a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Transcript {
    turns: Vec<Turn>,
    /// Where the client wrote what is being read.
    #[serde(skip)]
    pub origin: Origin,
}

/// A place in a request, by which an error names a turn.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Origin {
    /// A response that the server has stored.
    #[default]
    Stored,
    Field(&'static str),
    /// A list, and an index in it.
    Item(&'static str, usize),
    /// One of Anthropic's messages, and a block of its content.
    Block(usize, usize),
}

impl Origin {
    pub const STORED: &str = "a message behind previous_response_id";
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stored => f.write_str(Self::STORED),
            Self::Field(name) => f.write_str(name),
            Self::Item(list, index) => write!(f, "{list}[{index}]"),
            Self::Block(message, block) => write!(f, "messages[{message}].content[{block}]"),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Turn {
    role: Role,
    /// Of the first and the last of the items that it is made of.
    #[serde(skip)]
    origins: [Origin; 2],
    pub text: Text,
    pub name: Option<String>,
    /// The call that this is the result of.
    pub call_id: Option<String>,
    reasoning: Text,
    calls: Vec<Call>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Call {
    id: Option<String>,
    name: String,
    arguments: String,
}

/// Each picture takes far more memory than the few bytes that a request needs to spell one.
pub fn check_picture_count(field: &'static str, count: usize) -> Result<()> {
    let problem = || format!("has {count} pictures, far more than a chat may have; remove some");
    if count > MAX_PICTURES { Err(Error::invalid(field, problem())) } else { Ok(()) }
}

impl Transcript {
    /// Begins a turn.
    pub fn say(&mut self, role: Role, text: impl Into<Text>) -> &mut Turn {
        let (text, reasoning) = (text.into(), Text::default());
        let origins = [self.origin; 2];
        self.turns.push(Turn {
            role,
            origins,
            text,
            name: None,
            call_id: None,
            reasoning,
            calls: Vec::new(),
        });
        self.turns.last_mut().expect("it was just added")
    }

    /// The last turn if it is in this role, or else a new one.
    pub fn resume(&mut self, role: Role) -> &mut Turn {
        match self.turns.len().checked_sub(1) {
            Some(last) if self.turns[last].role == role => {
                self.turns[last].origins[1] = self.origin;
                &mut self.turns[last]
            }
            _ => self.say(role, String::new()),
        }
    }

    /// Makes one system message of these instructions and those that the conversation opens with.
    pub fn instruct(&mut self, field: &'static str, mut text: Text) {
        let leading = self.turns.iter().take_while(|turn| turn.role == Role::System).count();
        let mut origins = Vec::from_iter((!text.is_empty()).then_some(Origin::Field(field)));
        for turn in self.turns.drain(..leading) {
            origins.extend(turn.origins);
            text.push(turn.text);
        }
        if !text.is_empty() {
            self.say(Role::System, text).origins = [origins[0], origins[origins.len() - 1]];
            self.turns.rotate_right(1);
        }
    }

    /// A copy for the store. A later request's indexes do not count these turns.
    pub fn stored(&self) -> Self {
        let stored = |turn: &Turn| Turn { origins: [Origin::Stored; 2], ..turn.clone() };
        Self { turns: self.turns.iter().map(stored).collect(), origin: Origin::Stored }
    }

    /// Its pictures' data, which its copies share.
    pub fn files(&self) -> impl Iterator<Item = &Arc<String>> {
        let texts = self.turns.iter().flat_map(|turn| [&turn.text, &turn.reasoning]);
        texts.flat_map(Text::pictures).flat_map(|picture| &picture.url)
    }

    /// About the memory that it takes beside those.
    pub fn bytes(&self) -> usize {
        let turn = |turn: &Turn| {
            let records = size_of::<Turn>() + size_of_val(&turn.calls[..]);
            records + turn.word_bytes() + turn.text.other_bytes() + turn.reasoning.other_bytes()
        };
        self.turns.iter().map(turn).sum()
    }

    /// `field` is what the protocol calls the conversation.
    pub fn into_request(mut self, served: &Served, field: &'static str) -> Result<ChatRequest> {
        self.drop_billing_header();
        if !(1..=MAX_MESSAGES).contains(&self.turns.len()) {
            return Err(Error::invalid(field, format!("must have 1 to {MAX_MESSAGES} messages")));
        }
        // The look at the body may have taken a document or a call's argument for a picture.
        if self.turns.iter().map(Turn::word_bytes).sum::<usize>() > MAX_TEXT_BYTES {
            return Err(Error::BodyTooLarge);
        }
        // What has been answered is history. A last turn of the assistant's is yet to be continued.
        let is_continued = self.turns.last().is_some_and(|turn| turn.role == Role::Assistant);
        let newest_first = self.turns.iter().rev().skip(is_continued.into());
        let mut unanswered = newest_first.take_while(|turn| turn.role != Role::Assistant);
        let question = unanswered.find(|turn| turn.role == Role::User);
        let sees = served.sees();
        if let Some(what) = question.and_then(|turn| turn.text.unreadable()) {
            let problem =
                format!("ends with {what}, but this model reads {}; remove it", readable(sees));
            return Err(Error::invalid(field, problem));
        }
        let forbids_resizing = |turn: &&Turn| turn.text.pictures().any(|it| it.forbids_resizing);
        if let Some(origin) =
            self.turns.iter().find(forbids_resizing).filter(|_| sees).map(Turn::origin)
        {
            let problem = format!(
                "has `oversized_image` set to error in {origin}, but pictures are always resized; leave it out"
            );
            return Err(Error::invalid(field, problem));
        }
        let count = self.turns.iter().flat_map(|turn| turn.text.pictures()).count();
        check_picture_count(field, count)?;
        served.admit_pictures(count, self.files().map(|file| file.len()).sum())?;

        let origins = self.turns.iter().map(Turn::origin).collect();
        let mut request = ChatRequest::new(self.turns.into_iter().map(|it| it.into_message(sees)));
        request.origins = origins;
        Ok(request)
    }

    fn drop_billing_header(&mut self) {
        if let Some(Turn { role: Role::System, text, .. }) = self.turns.first_mut()
            && text.drop_line(BILLING_HEADER)
            && text.is_empty()
        {
            self.turns.remove(0);
        }
    }
}

impl Turn {
    pub fn reason(&mut self, text: impl Into<Text>) {
        self.reasoning.push(text);
    }

    /// The arguments are JSON, or its text.
    pub fn call(&mut self, id: Option<String>, name: String, arguments: Option<Value>) {
        let arguments = match arguments {
            Some(Value::String(text)) => text,
            other => other.unwrap_or_else(|| json!({})).to_string(),
        };
        self.calls.push(Call { id, name, arguments });
    }

    fn word_bytes(&self) -> usize {
        let optional = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        let call = |call: &Call| optional(&call.id) + call.name.len() + call.arguments.len();
        let texts = self.text.word_bytes() + self.reasoning.word_bytes();
        let names = optional(&self.name) + optional(&self.call_id);
        texts + names + self.calls.iter().map(call).sum::<usize>()
    }

    fn origin(&self) -> String {
        let [first, last] = self.origins;
        if first == last { first.to_string() } else { format!("{first} to {last}") }
    }

    fn into_message(self, sees: bool) -> Message {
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
        let reasoning = Some(self.reasoning.into_string(sees)).filter(|text| !text.is_empty());
        let fields = [
            ("name", self.name.map(Value::from)),
            ("tool_call_id", self.call_id.map(Value::from)),
            ("reasoning_content", reasoning.map(Value::from)),
            ("tool_calls", (!calls.is_empty()).then(|| calls.into())),
        ];
        let present = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let message = Message::new(role, "").with_field("content", self.text.into_content(sees));
        present.fold(message, |message, (name, value)| message.with_field(name, value))
    }
}
