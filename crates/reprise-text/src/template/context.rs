//! The variables that a template sees.

use std::collections::BTreeMap;

use jiff::civil::DateTime;
use minijinja::Value;
use serde_json::Value as Json;

use super::environment::strftime_now;
use crate::mask::Mask;
use crate::{Chat, Error, MAX_TEXT_BYTES, Message};

/// The names that clients give a message's reasoning, in order of precedence.
const REASONING_FIELDS: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

/// As deep as serde_json parses.
pub(super) const MAX_DEPTH: usize = 128;

pub(super) struct Context {
    pub variables: Value,
    pub messages: Vec<Value>,
    /// The size of the client's strings.
    pub bytes: usize,
}

impl Context {
    pub fn new(
        chat: &Chat,
        named_tokens: &BTreeMap<String, String>,
        now: DateTime,
        mask: &mut Mask,
    ) -> Result<Self, Error> {
        let mut client = Client { mask, bytes: 0 };
        let messages = chat.messages.iter().enumerate();
        let messages =
            messages.map(|(i, message)| client.message(message, chat.verbatim.contains(&i)));
        let messages = messages.collect::<Result<Vec<_>, _>>()?;
        let tools = (!chat.tools.is_empty()).then(|| client.list(&chat.tools, 0)).transpose()?;
        let fixed = [
            ("messages", Value::from(messages.clone())),
            ("tools", tools.into()),
            ("add_generation_prompt", chat.add_generation_prompt.into()),
        ];
        if let Some((name, _)) = fixed.iter().find(|(name, _)| chat.variables.contains_key(*name)) {
            return Err(Error::Template(format!("`{name}` cannot be set as a variable")));
        }

        let mut variables =
            BTreeMap::from([("documents", ().into()), ("strftime_now", strftime_now(now))]);
        variables.extend(named_tokens.iter().map(|(name, token)| (&**name, Value::from(&**token))));
        for (name, value) in &chat.variables {
            variables.insert(name, client.value(value, 0)?);
        }
        variables.extend(fixed);
        Ok(Self { variables: Value::from_pairs(variables), messages, bytes: client.bytes })
    }

    /// The variables of the chat's first `count` messages.
    pub fn shortened(&self, count: usize) -> Value {
        let messages = Value::from_iter(self.messages.iter().take(count).cloned());
        let variables = self.variables.as_object().and_then(|map| map.try_iter_pairs());
        Value::from_pairs(variables.into_iter().flatten().chain([("messages".into(), messages)]))
    }
}

/// Converts a client's JSON, masking every string and key.
struct Client<'a, 'b> {
    mask: &'a mut Mask<'b>,
    bytes: usize,
}

impl Client<'_, '_> {
    /// As in transformers, null fields are dropped and reasoning goes by both its usual names.
    fn message(&mut self, message: &Message, is_verbatim: bool) -> Result<Value, Error> {
        let present = |name| message.field(name).filter(|value| !value.is_null());
        let reasoning = REASONING_FIELDS.into_iter().find_map(present);
        let fields = message.fields.iter().filter(|(_, value)| !value.is_null());
        // A repeated key keeps its first place and its last value.
        let fields = (reasoning.map(|text| ("thinking", text)).into_iter())
            .chain(fields.map(|(name, value)| (name.as_str(), value)))
            .chain(reasoning.map(|text| ("reasoning_content", text)));
        let pairs = fields.map(|(name, value)| {
            let value = match (name, value) {
                ("role", Json::String(role)) => {
                    self.count(role)?;
                    self.mask.hide_role(role)?.into()
                }
                ("content" | "thinking" | "reasoning_content", Json::String(text))
                    if is_verbatim =>
                {
                    self.count(text)?;
                    self.mask.hide_markup(text)?.into()
                }
                _ => self.value(value, 1)?,
            };
            Ok((self.string(name)?, value))
        });
        pairs.collect::<Result<Vec<_>, _>>().map(Value::from_pairs)
    }

    fn value(&mut self, json: &Json, depth: usize) -> Result<Value, Error> {
        if depth > MAX_DEPTH {
            return Err(Error::Template(format!("the chat nests deeper than {MAX_DEPTH} levels")));
        }
        match json {
            Json::Null => Ok(().into()),
            Json::Bool(flag) => Ok((*flag).into()),
            Json::Number(number) => Ok(match (number.as_i64(), number.as_u64()) {
                (Some(signed), _) => signed.into(),
                (_, Some(unsigned)) => unsigned.into(),
                _ => number.as_f64().into(),
            }),
            Json::String(text) => self.string(text),
            Json::Array(items) => self.list(items, depth),
            Json::Object(fields) => self.map(fields.iter().map(|(k, v)| (k.as_str(), v)), depth),
        }
    }

    fn list(&mut self, items: &[Json], depth: usize) -> Result<Value, Error> {
        items.iter().map(|item| self.value(item, depth + 1)).collect()
    }

    fn map<'j>(
        &mut self,
        fields: impl Iterator<Item = (&'j str, &'j Json)>,
        depth: usize,
    ) -> Result<Value, Error> {
        let pairs =
            fields.map(|(key, value)| Ok((self.string(key)?, self.value(value, depth + 1)?)));
        pairs.collect::<Result<Vec<_>, _>>().map(Value::from_pairs)
    }

    fn string(&mut self, text: &str) -> Result<Value, Error> {
        self.count(text)?;
        self.mask.hide(text).map(Value::from)
    }

    fn count(&mut self, text: &str) -> Result<(), Error> {
        self.bytes += text.len();
        if self.bytes > MAX_TEXT_BYTES {
            return Err(Error::TextTooLong { limit: MAX_TEXT_BYTES });
        }
        Ok(())
    }
}
