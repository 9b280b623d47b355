//! A request's fields, taken one by one, so that every error names its field. Null means absent.

use std::collections::BTreeMap;

pub use reprise_surface::options::Untyped;
use reprise_surface::options::{Invalid, OptionValue, Source};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::error::{Error, Result};

const MAX_DEPTH: usize = 64;

/// Values stay unparsed until their type is known: a tree of token ids would take 30 times their text.
pub struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Fields<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        if depth(body) > MAX_DEPTH {
            return Err(Error::Body(format!("it nests deeper than the limit of {MAX_DEPTH}")));
        }
        let mut fields: BTreeMap<_, &RawValue> =
            serde_json::from_slice(body).map_err(|cause| Error::Body(cause.to_string()))?;
        fields.retain(|_, value| value.get() != "null");
        Ok(Self(fields))
    }

    pub fn take<T: DeserializeOwned>(&mut self, name: &'static str) -> Result<Option<T>> {
        let value = self.peek(name);
        self.0.remove(name);
        value
    }

    pub fn require<T: DeserializeOwned>(&mut self, name: &'static str) -> Result<T> {
        self.take(name)?.ok_or_else(|| Error::invalid(name, "is required"))
    }

    /// Reads a field, and leaves it to be taken.
    pub fn peek<T: DeserializeOwned>(&self, name: &'static str) -> Result<Option<T>> {
        let parse = |value: &&RawValue| serde_json::from_str(value.get());
        let value = self.0.get(name).map(parse).transpose();
        value.map_err(|cause| Error::invalid(name, unreadable(&cause)))
    }

    /// Takes a field that goes by several names, which must agree.
    pub fn take_any<T>(&mut self, names: &[&'static str]) -> Result<Option<T>>
    where
        T: DeserializeOwned + PartialEq,
    {
        agreed(names.iter().copied(), |name| self.take(name))
    }

    /// Takes a field that `read` makes sense of, if it is as `expected` describes.
    pub fn take_with<T>(
        &mut self,
        name: &'static str,
        expected: &str,
        read: impl FnOnce(Untyped<'_>) -> Option<T>,
    ) -> Result<Option<T>> {
        let invalid = || Error::invalid(name, format!("must be {expected}"));
        self.0.remove(name).map(|value| read(Untyped(value)).ok_or_else(invalid)).transpose()
    }

    /// Has `read` take the fields of the object `name`, which counts as empty if it is absent. Those that it leaves are unknown.
    pub fn take_object<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let json = self.0.remove(name).map_or("{}", RawValue::get);
        let invalid = |_| Error::invalid(name, "must be an object");
        let mut inner = Self::parse(json.as_bytes()).map_err(invalid)?;
        let value = read(&mut inner)?;
        self.0.extend(inner.0.into_iter().map(|(key, json)| (format!("{name}.{key}"), json)));
        Ok(value)
    }

    /// Makes `8.0` count as `8`, for clients whose numbers are all floats.
    pub fn drop_zero_fractions(&mut self) {
        for value in self.0.values_mut() {
            let whole = value.get().strip_suffix(".0").and_then(|it| serde_json::from_str(it).ok());
            *value = whole.unwrap_or(*value);
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Refuses each of these fields, unless it has the JSON value beside it, which asks for nothing.
    pub fn refuse(&mut self, unsupported: &[(&'static str, &str)]) -> Result<()> {
        for &(field, neutral) in unsupported {
            if self.0.remove(field).is_some_and(|value| !is_same_json(value.get(), neutral)) {
                return Err(Error::Unsupported { field, remedy: "leave it out" });
            }
        }
        Ok(())
    }

    /// Drops fields that have no bearing on the reply.
    pub fn skip(&mut self, names: &[&str]) {
        self.0.retain(|name, _| !names.contains(&name.as_str()));
    }

    pub fn skip_all(&mut self) {
        self.0.clear();
    }

    /// The names of the fields that were not taken.
    pub fn into_unknown(self) -> impl Iterator<Item = String> {
        self.0.into_keys()
    }
}

impl Source for Fields<'_> {
    fn is_lenient(&self) -> bool {
        true
    }

    fn value<T: OptionValue>(
        &mut self,
        name: &'static str,
        aliases: &[&'static str],
    ) -> Result<Option<T>, Invalid> {
        let names = [name].into_iter().chain(aliases.iter().copied());
        agreed(names, |name| self.0.remove(name).map(|json| Untyped(json).read(name)).transpose())
    }
}

/// The one value that `take` finds under any of these names.
fn agreed<T: PartialEq, E: From<Invalid>>(
    names: impl Iterator<Item = &'static str>,
    mut take: impl FnMut(&'static str) -> Result<Option<T>, E>,
) -> Result<Option<T>, E> {
    let mut found = None;
    for name in names {
        match (take(name)?, &found) {
            (Some(value), None) => found = Some((name, value)),
            (Some(value), Some((first, other))) if value != *other => {
                return Err(Invalid::new(name, format!("differs from {first}; send one")).into());
            }
            _ => {}
        }
    }
    Ok(found.map(|(_, value)| value))
}

/// Reads a part of the field `name`.
pub fn convert<T: DeserializeOwned>(name: &'static str, part: Value) -> Result<T> {
    serde_json::from_value(part).map_err(|cause| Error::invalid(name, unreadable(&cause)))
}

/// Says why a value cannot be read. A long string is not quoted, since it may be a picture.
pub fn unreadable(cause: &serde_json::Error) -> String {
    const LONGEST_QUOTE: usize = 64;
    let cause = cause.to_string();
    // The position is one within the field, which would mislead.
    let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
    match cause.rsplit_once(", expected ") {
        Some((found, expected)) if found.len() > LONGEST_QUOTE && found.ends_with(['"', '`']) => {
            format!("cannot be read: found a long string, expected {expected}")
        }
        _ => format!("cannot be read: {cause}"),
    }
}

/// One object with the fields of two.
pub fn joined(mut first: Value, second: Value) -> Value {
    if let (Value::Object(first), Value::Object(second)) = (&mut first, second) {
        first.extend(second);
    }
    first
}

/// How deep brackets nest outside strings. Templates and grammars recurse over what they are given.
fn depth(json: &[u8]) -> usize {
    let (mut bytes, mut depth, mut deepest, mut in_string) = (json.iter(), 0_usize, 0, false);
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

fn is_same_json(given: &str, neutral: &str) -> bool {
    const LONGEST_NEUTRAL: usize = 256;
    let parse = |text: &str| {
        let value: Value = serde_json::from_str(text).ok()?;
        Some(value.as_f64().map_or(value, Value::from))
    };
    given.len() <= LONGEST_NEUTRAL && parse(given) == parse(neutral)
}
