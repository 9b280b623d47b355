//! Small chats for probing a template, each spelt with a letter for a message.
//!
//! | letter | message |
//! | --- | --- |
//! | `S`, `U`, `A` | the system's, the user's and the assistant's text |
//! | `C`, `D` | one call, and two |
//! | `T`, `K`, `B` | a call after text, after reasoning, and after both |
//! | `R` | the result of the first call that has none, in the latest turn of calls |
//! | `O` | a result whose call is gone |
//! | `s`, `u`, `a`, `r` | as the capital, with no text |

use std::cell::Cell;
use std::collections::VecDeque;

use serde_json::{Value, json};

use crate::{Chat, Message, TextError, Tokenizer};

/// What every id of a call starts with, unless they are long.
pub const ID: &str = "a1b2c3d4";

#[derive(Clone)]
pub struct Sampler<'a> {
    pub tokenizer: &'a Tokenizer,
    /// Set once the template has run out of fuel, which is too slow to repeat for each probe.
    pub has_run_away: &'a Cell<bool>,
    pub tool: Option<Value>,
    pub has_arguments_as_text: bool,
    pub has_long_ids: bool,
    /// Whether the assistant's messages have the field for reasoning even when it is empty.
    pub has_reasoning: bool,
}

/// A sample's messages, and how many numbered words they hold.
#[derive(Default)]
struct Sample {
    messages: Vec<Message>,
    words: usize,
}

impl Sample {
    /// The accent shows whether the template escapes what is not ASCII.
    fn word(&mut self) -> String {
        self.words += 1;
        format!("word{}.é", self.words - 1)
    }
}

impl Sampler<'_> {
    /// Whether the template shows every text, and in order. The first system text may be anywhere.
    pub fn takes(&self, letters: &str) -> bool {
        let Some(text) = self.render(letters) else { return false };
        let places = (0..self.sample(letters).words).map(|i| text.find(&format!("word{i}.")));
        let skipped = usize::from(letters.starts_with('S'));
        places.collect::<Option<Vec<_>>>().is_some_and(|places| places[skipped..].is_sorted())
    }

    pub fn render(&self, letters: &str) -> Option<String> {
        self.render_with(letters, |chat| chat)
    }

    pub fn render_with(&self, letters: &str, change: impl FnOnce(Chat) -> Chat) -> Option<String> {
        if self.has_run_away.get() {
            return None;
        }
        let chat = Chat::new(self.sample(letters).messages).tools(self.tool.clone());
        let text = self.tokenizer.prompt(&change(chat)).map(|prompt| prompt.text().to_owned());
        self.has_run_away.set(matches!(text, Err(TextError::TemplateBudget)));
        text.ok()
    }

    fn sample(&self, letters: &str) -> Sample {
        let (mut sample, mut open) = (Sample::default(), VecDeque::new());
        for letter in letters.chars() {
            let reasoning = "KB".contains(letter).then(|| sample.word());
            let reasoning = reasoning.or(self.has_reasoning.then(String::new));
            let text = if "SUATBRO".contains(letter) { sample.word() } else { String::new() };
            let message = match letter.to_ascii_uppercase() {
                'S' => Message::system(text),
                'U' => Message::user(text),
                'A' => Message::assistant(text).with_field("reasoning_content", reasoning),
                'O' => Message::new("tool", text).with_field("tool_call_id", "z9y8x7w6v"),
                'R' => Message::new("tool", text)
                    .with_field("tool_call_id", open.pop_front())
                    .with_field("name", "probe"),
                _ => {
                    let count = if letter == 'D' { 2 } else { 1 };
                    let calls = Vec::from_iter((0..count).map(|_| self.call(&mut sample)));
                    open = calls.iter().map(|call| call["id"].clone()).collect();
                    let message = Message::assistant(text).with_field("tool_calls", calls);
                    message.with_field("reasoning_content", reasoning)
                }
            };
            sample.messages.push(message);
        }
        sample
    }

    fn call(&self, sample: &mut Sample) -> Value {
        let id = format!("{}{ID}{}", if self.has_long_ids { "call_" } else { "" }, sample.words);
        let arguments = match self.has_arguments_as_text {
            true => format!(r#"{{"key": "{}"}}"#, sample.word()).into(),
            false => json!({ "key": sample.word() }),
        };
        json!({ "id": id, "type": "function", "function": { "name": "probe", "arguments": arguments } })
    }
}

/// A tool with a string parameter of each name.
pub fn tool(description: Option<&str>, names: &[&str]) -> Value {
    let parameter = |&name| (name, json!({ "type": "string", "description": about(name) }));
    let properties = Value::from_iter(names.iter().map(parameter));
    let parameters = json!({ "type": "object", "properties": properties, "required": names });
    let mut function = json!({ "name": "probe", "parameters": parameters });
    if let Some(description) = description {
        function["description"] = description.into();
    }
    json!({ "type": "function", "function": function })
}

/// The name of a property within a parameter.
pub const INNER: &str = "innermost";

/// A tool whose parameter is an object that stands behind `$ref` or `anyOf`.
pub fn tool_with(keyword: &str) -> Value {
    let mut tool = tool(Some("described"), &["key"]);
    let inner = json!({ "type": "object", "properties": { INNER: { "type": "string" } } });
    let parameters = &mut tool["function"]["parameters"];
    let value = if keyword == "$ref" {
        parameters["$defs"] = json!({ "Key": inner });
        json!("#/$defs/Key")
    } else {
        json!([inner, { "type": "null" }])
    };
    parameters["properties"]["key"] = json!({ keyword: value, "description": about("key") });
    tool
}

/// The description of a sample tool's parameter.
pub fn about(name: &str) -> String {
    format!("about {name}.")
}
