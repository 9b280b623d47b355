//! A JSON object of options, of which none may go unread.

use serde::de::DeserializeOwned;
use serde_json::value::to_raw_value;
use serde_json::{Map, Value};

use super::{Error, Result};
use crate::options::{Invalid, OptionValue, Source, Untyped};

/// The keys that have yet to be read. A value of null counts as absent.
pub struct Keys {
    unread: Map<String, Value>,
    known: Vec<&'static str>,
}

impl Keys {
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
