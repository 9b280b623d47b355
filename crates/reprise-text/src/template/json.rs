//! transformers' `tojson`, which is Python's `json.dumps`.

use std::fmt::Write as _;

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Error, State, Value};

use super::context::MAX_DEPTH;
use super::environment::{arguments, as_float, invalid, margin, pay};
use crate::mask::PLACEHOLDERS;

/// `tojson(ensure_ascii=false, indent=none, separators=none, sort_keys=false)`
pub(super) fn tojson(
    state: &State,
    value: &Value,
    given: Rest<ValueOrKwargs>,
) -> Result<String, Error> {
    let [ensure_ascii, indent, separators, sort_keys] =
        arguments(given, ["ensure_ascii", "indent", "separators", "sort_keys"])?;
    let (comma, colon) = match separators {
        Some(pair) => (pair.get_item_by_index(0)?, pair.get_item_by_index(1)?),
        None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    let not_text = || invalid("tojson's separators must be two strings");
    let mut writer = Writer {
        state,
        ensure_ascii: ensure_ascii.is_some_and(|flag| flag.is_true()),
        sort_keys: sort_keys.is_some_and(|flag| flag.is_true()),
        indent: indent.map(margin).transpose()?,
        comma: comma.as_str().ok_or_else(not_text)?,
        colon: colon.as_str().ok_or_else(not_text)?,
        json: String::new(),
    };
    writer.value(value, 0)?;
    Ok(writer.json)
}

struct Writer<'a> {
    state: &'a State<'a, 'a>,
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    comma: &'a str,
    colon: &'a str,
    json: String,
}

impl Writer<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        if depth > MAX_DEPTH {
            return Err(invalid("the value is nested too deeply for tojson"));
        }
        if let Some(text) = value.as_str() {
            return self.string(text);
        }
        match value.kind() {
            ValueKind::Seq | ValueKind::Iterable => {
                self.container(["[", "]"], value.try_iter()?, depth, |w, item| {
                    w.value(&item, depth + 1)
                })
            }
            ValueKind::Map => {
                let mut keys: Vec<_> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                self.container(["{", "}"], keys.into_iter(), depth, |writer, key| {
                    match key.as_str() {
                        Some(text) => writer.string(text)?,
                        None => writer.string(&scalar(&key)?)?,
                    }
                    writer.push(writer.colon)?;
                    writer.value(&value.get_item(&key)?, depth + 1)
                })
            }
            _ => self.push(&scalar(value)?),
        }
    }

    fn container(
        &mut self,
        [open, close]: [&str; 2],
        items: impl Iterator<Item = Value>,
        depth: usize,
        write: impl Fn(&mut Self, Value) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.push(open)?;
        let mut empty = true;
        for item in items {
            if !std::mem::take(&mut empty) {
                self.push(self.comma)?;
            }
            self.new_line(depth + 1)?;
            write(self, item)?;
        }
        if !empty {
            self.new_line(depth)?;
        }
        self.push(close)
    }

    fn new_line(&mut self, depth: usize) -> Result<(), Error> {
        if let Some(indent) = &self.indent {
            pay(self.state, indent.len().saturating_mul(depth))?;
            self.json.push('\n');
            self.json.extend(std::iter::repeat_n(indent.as_str(), depth));
        }
        Ok(())
    }

    fn string(&mut self, text: &str) -> Result<(), Error> {
        // An escape is at most six bytes for one.
        pay(self.state, 6 * text.len())?;
        for letter in serde_json::to_string(text).map_err(invalid)?.chars() {
            // An escaped placeholder could not be restored.
            if self.ensure_ascii && letter > '~' && !PLACEHOLDERS.contains(&letter) {
                for unit in letter.encode_utf16(&mut [0; 2]) {
                    write!(self.json, "\\u{unit:04x}")?;
                }
            } else {
                self.json.push(letter);
            }
        }
        Ok(())
    }

    fn push(&mut self, text: &str) -> Result<(), Error> {
        pay(self.state, text.len()).map(|()| self.json.push_str(text))
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    match (value.kind(), as_float(value)) {
        (_, Some(float)) => {
            Ok(python_float(float).replace("inf", "Infinity").replace("nan", "NaN"))
        }
        (ValueKind::Number, None) => Ok(value.to_string()),
        (ValueKind::Bool, _) => Ok(value.is_true().to_string()),
        (ValueKind::None, _) => Ok("null".into()),
        (kind, _) => Err(invalid(format!("tojson cannot write a value that is {kind}"))),
    }
}

/// Python's `repr` of a float: Rust's, but with a signed exponent of at least two digits.
pub(super) fn python_float(float: f64) -> String {
    let text = format!("{float:?}").to_lowercase();
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}
