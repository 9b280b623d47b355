//! A JSON object of options, of which none may go unread.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Error, Result};

/// The keys that have yet to be read. A value of null counts as absent.
pub struct Options {
    unread: Map<String, Value>,
    known: Vec<&'static str>,
}

impl Options {
    /// Lets `reader` take what it knows from an object or null, and refuses any key that is left.
    pub fn read<T>(json: Value, reader: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let unread = match json {
            Value::Object(keys) => keys,
            Value::Null => Map::new(),
            _ => return Err(Error::invalid("the options must be a JSON object")),
        };
        let mut options = Self { unread, known: Vec::new() };
        let result = reader(&mut options)?;
        let Some(key) = options.unread.keys().next() else { return Ok(result) };
        let known = options.known.join(", ");
        Err(Error::invalid(format!("there is no option `{key}`; the options are {known}")))
    }

    /// Takes one key.
    pub fn take<T: DeserializeOwned>(&mut self, key: &'static str) -> Result<Option<T>> {
        self.known.push(key);
        serde_json::from_value(self.unread.shift_remove(key).unwrap_or_default())
            .map_err(|cause| Error::invalid(format!("the option `{key}` is wrong: {cause}")))
    }

    /// Takes a key that must be there.
    pub fn require<T: DeserializeOwned>(&mut self, key: &'static str) -> Result<T> {
        self.take(key)?.ok_or_else(|| Error::invalid(format!("`{key}` is missing; add it")))
    }

    /// Overwrites `place` if the key is there, and says whether it was.
    pub(crate) fn set<T: DeserializeOwned>(
        &mut self,
        key: &'static str,
        place: &mut T,
    ) -> Result<bool> {
        Ok(self.take(key)?.map(|value| *place = value).is_some())
    }
}
