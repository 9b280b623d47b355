//! A JSON object of options, of which none may go unread.

use std::collections::BTreeMap;

use reprise::replace_lone_surrogates;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use super::{Error, Result};
use crate::options::{Invalid, OptionValue, Source, Untyped};

/// The keys that have yet to be read. A value of null counts as absent.
pub struct Keys {
    unread: Map<String, Value>,
    known: Vec<&'static str>,
}

impl Keys {
    /// Parses a caller's JSON. In messages, tools and texts to embed or rerank, half a surrogate pair becomes U+FFFD, since
    /// these quote what others have cut. In a setting it is a mistake.
    pub fn parse(json: &str) -> serde_json::Result<Value> {
        let Ok(keys) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) else {
            return serde_json::from_str(json);
        };
        let parse = |(key, value): (String, &RawValue)| {
            let value = match &*key {
                "messages" | "tools" | "input" | "query" | "documents" => {
                    serde_json::from_slice(&replace_lone_surrogates(value.get().as_bytes()))
                }
                _ => serde_json::from_str(value.get()),
            };
            value.map(|value: Value| (key, value))
        };
        keys.into_iter().map(parse).collect()
    }

    /// Lets `reader` take what it knows from an object or null, and refuses any key that is left.
    pub fn read<T>(json: Value, reader: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let unread = match json {
            Value::Object(keys) => keys,
            Value::Null => Map::new(),
            _ => return Err(Error::invalid("the options must be a JSON object")),
        };
        let mut keys = Self { unread, known: Vec::new() };
        let result = reader(&mut keys)?;
        let Some(key) = keys.unread.keys().next() else { return Ok(result) };
        let known = keys.known.join(", ");
        Err(Error::invalid(format!("there is no option `{key}`; the options are {known}")))
    }

    /// Takes a key that is no option of the schema, such as the messages.
    pub fn take<T: DeserializeOwned>(&mut self, key: &'static str) -> Result<Option<T>> {
        self.known.push(key);
        serde_json::from_value(self.unread.shift_remove(key).unwrap_or_default())
            .map_err(|cause| Error::invalid(format!("the option `{key}` is wrong: {cause}")))
    }

    /// Takes a key that must be there.
    pub fn require<T: DeserializeOwned>(&mut self, key: &'static str) -> Result<T> {
        self.take(key)?.ok_or_else(|| Error::invalid(format!("`{key}` is missing; add it")))
    }

    /// Whether a key is there, and has not been taken.
    pub(super) fn has(&self, key: &str) -> bool {
        self.unread.get(key).is_some_and(|value| !value.is_null())
    }
}

impl Source for Keys {
    /// Other servers' names are for their clients, so here they are unknown keys.
    fn value<T: OptionValue>(
        &mut self,
        name: &'static str,
        _aliases: &[&'static str],
    ) -> Result<Option<T>, Invalid> {
        self.known.push(name);
        let given = self.unread.shift_remove(name).filter(|value| !value.is_null());
        let Some(value) = given else { return Ok(None) };
        let json = to_raw_value(&value).map_err(|cause| Invalid::new(name, cause.to_string()))?;
        Untyped(&json).read(name).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_surrogate_pair_is_text_only_in_a_chat() {
        let keys = Keys::parse(r#"{"messages": [{"content": "a\ud83e"}]}"#).unwrap();
        assert_eq!(keys["messages"][0]["content"], "a\u{fffd}");
        assert!(Keys::parse(r#"{"stop": "\ud83e"}"#).is_err());
    }
}
