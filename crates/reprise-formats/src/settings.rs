//! Typed look-ups in a JSON file or in GGUF metadata, with errors that name the file and the key.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::Error;
use crate::file::read_text;

/// Named values from one file. A null counts as absent.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub path: PathBuf,
    pub values: Map<String, Value>,
    /// What the file writes before each key.
    prefix: String,
    /// The keys that have been looked up.
    read: RefCell<BTreeSet<String>>,
}

impl Settings {
    pub fn new(path: &Path, values: Map<String, Value>) -> Self {
        Self { path: path.into(), values, prefix: String::new(), read: RefCell::default() }
    }

    /// Reads a JSON object. A file that does not exist has no values.
    pub fn read(path: &Path) -> Result<Self, Error> {
        if !path.exists() {
            return Ok(Self::new(path, Map::new()));
        }
        let values = serde_json::from_str(&quote_non_finite(&read_text(path)?))
            .map_err(|error| Error::malformed(path, error))?;
        Ok(Self::new(path, values))
    }

    /// The values whose keys start with `prefix`, under the rest of their keys.
    pub fn with_prefix(&self, prefix: &str) -> Self {
        let values = self
            .values
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.into(), value.clone())));
        Self {
            path: self.path.clone(),
            values: values.collect(),
            prefix: format!("{}{prefix}", self.prefix),
            read: RefCell::default(),
        }
    }

    /// The object under `key`, unless it is absent or empty.
    pub fn object(&self, key: &str) -> Result<Option<Self>, Error> {
        Ok(self.get::<&Map<_, _>>(key)?.filter(|values| !values.is_empty()).map(|values| Self {
            path: self.path.clone(),
            values: values.clone(),
            prefix: format!("{}{key}.", self.prefix),
            read: RefCell::default(),
        }))
    }

    /// Adds the defaults in a JSON object. A null stays, since it turns a feature off, unless the default is an object.
    pub fn fill(&mut self, defaults: &str) {
        let defaults: Map<_, _> =
            serde_json::from_str(defaults).expect("defaults are a JSON object");
        for (key, default) in defaults {
            if self.values.get(&key).is_none_or(|value| value.is_null() && default.is_object()) {
                self.values.insert(key, default);
            }
        }
    }

    /// Counts a key as read, whatever its value.
    pub fn accept(&self, key: &str) {
        self.read.borrow_mut().insert(key.into());
    }

    pub fn is_unread(&self, key: &str) -> bool {
        !self.read.borrow().contains(key)
    }

    pub fn value(&self, key: &str) -> Option<&Value> {
        self.accept(key);
        self.values.get(key).filter(|value| !value.is_null())
    }

    pub fn get<'a, T: Setting<'a>>(&'a self, key: &str) -> Result<Option<T>, Error> {
        self.value(key)
            .map(|value| T::parse(value).ok_or_else(|| self.expected(key, T::EXPECTED)))
            .transpose()
    }

    pub fn require<'a, T: Setting<'a>>(&'a self, key: &str) -> Result<T, Error> {
        self.get(key)?.ok_or_else(|| {
            Error::malformed(&self.path, format!("it has no `{}{key}`", self.prefix))
        })
    }

    pub fn list<'a, T: Setting<'a>>(&'a self, key: &str) -> Result<Option<Vec<T>>, Error> {
        let parse =
            |value: &'a Value| value.as_array()?.iter().map(T::parse).collect::<Option<_>>();
        let invalid =
            || self.expected(key, &format!("a list in which each item is {}", T::EXPECTED));
        self.value(key).map(|value| parse(value).ok_or_else(invalid)).transpose()
    }

    /// A number for each layer, from a list or from one number for all.
    pub fn per_layer(&self, key: &str, layers: usize) -> Result<Option<Vec<usize>>, Error> {
        match self.value(key) {
            Some(Value::Array(items)) if items.len() >= layers => self.list(key),
            Some(Value::Array(_)) => Err(self.expected(key, &format!("a list of {layers} layers"))),
            _ => Ok(self.get(key)?.map(|number| vec![number; layers])),
        }
    }

    /// As [`refuse_unless`](Self::refuse_unless), for a setting that only some families read.
    pub fn refuse_unread(&self, key: &str, neutral: &[Value]) -> Result<(), Error> {
        if self.is_unread(key) { self.refuse_unless(key, neutral) } else { Ok(()) }
    }

    /// Refuses a setting that is present with any value but the given ones, which change nothing.
    pub fn refuse_unless(&self, key: &str, neutral: &[Value]) -> Result<(), Error> {
        let same =
            |a: &Value, b: &Value| a == b || a.as_f64().is_some_and(|a| Some(a) == b.as_f64());
        match self.value(key) {
            Some(value) if !neutral.iter().any(|other| same(value, other)) => {
                Err(self.unsupported(key))
            }
            _ => Ok(()),
        }
    }

    pub fn unsupported(&self, key: &str) -> Error {
        Error::unsupported(&self.path, format!("`{}{key}` = {}", self.prefix, self.show(key)))
    }

    pub fn expected(&self, key: &str, what: &str) -> Error {
        Error::malformed(
            &self.path,
            format!("`{}{key}` must be {what}, not {}", self.prefix, self.show(key)),
        )
    }

    fn show(&self, key: &str) -> String {
        let text = self.value(key).unwrap_or(&Value::Null).to_string();
        match text.char_indices().nth(120) {
            Some((cut, _)) => format!("{}...", &text[..cut]),
            None => text,
        }
    }
}

/// Python writes `NaN` and `Infinity`, which JSON lacks. As strings, they are a fault only in a setting that is read.
fn quote_non_finite(json: &str) -> String {
    let (mut quoted, mut rest, mut is_in_string) = (String::with_capacity(json.len()), json, false);
    while !rest.is_empty() {
        let word = ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| rest.starts_with(word));
        if let Some(word) = word.filter(|_| !is_in_string) {
            quoted.extend(["\"", word, "\""]);
            rest = &rest[word.len()..];
            continue;
        }
        is_in_string ^= rest.starts_with('"');
        // An escaped quote does not end a string.
        let (mut chars, count) = (rest.chars(), if rest.starts_with('\\') { 2 } else { 1 });
        quoted.extend(chars.by_ref().take(count));
        rest = chars.as_str();
    }
    quoted
}

/// A type that a setting can have.
pub(crate) trait Setting<'a>: Sized {
    const EXPECTED: &'static str;
    fn parse(value: &'a Value) -> Option<Self>;
}

/// A number that may be negative, as few settings may.
pub(crate) struct Signed(pub f32);

macro_rules! settings {
    ($($type:ty, $expected:literal, $parse:expr;)*) => {$(
        impl<'a> Setting<'a> for $type {
            const EXPECTED: &'static str = $expected;
            fn parse(value: &'a Value) -> Option<Self> {
                $parse(value)
            }
        }
    )*};
}

settings! {
    bool, "true or false", Value::as_bool;
    &'a str, "a string", Value::as_str;
    &'a Map<String, Value>, "an object", Value::as_object;
    i64, "a whole number", whole;
    usize, "a whole number, zero or more", |value| usize::try_from(whole(value)?).ok();
    f64, "a number, zero or more", |value: &Value| value.as_f64().filter(|&number| number >= 0.0);
    f32, "a number, zero or more", |value| Some(f64::parse(value)? as f32).filter(|number| number.is_finite());
    Signed, "a number", |value: &Value| Some(Signed(value.as_f64()? as f32)).filter(|it| it.0.is_finite());
}

/// Python writes a computed size as `8192.0`.
fn whole(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| {
        value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i64)
    })
}
