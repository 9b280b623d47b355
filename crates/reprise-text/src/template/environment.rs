//! What transformers adds to Jinja, and where Python's Jinja differs from minijinja.

use jiff::civil::DateTime;
use jiff::fmt::strtime::{BrokenDownTime, Config};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Tuple, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value};

use super::context::MAX_DEPTH;
use super::json::{python_float, tojson};

/// The filter that every value passes on its way into a namespace.
pub(super) const SNAPSHOT: &str = "_snapshot";

/// Far longer than any date format. A field can pad itself to 255 bytes.
const MAX_DATE_FORMAT_BYTES: usize = 1024;

/// The message of `raise_exception`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Refusal(pub String);

pub(super) fn new() -> Environment<'static> {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
    environment.set_syntax(syntax.expect("the default delimiters are valid"));
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_formatter(|out, state, value| match as_float(value) {
        Some(float) => Ok(out.write_str(&python_float(float))?),
        None => minijinja::escape_formatter(out, state, value),
    });
    environment.add_filter("tojson", tojson);
    environment.add_filter(SNAPSHOT, |state: &State, value: &Value| snapshot(state, value, 0));
    environment.add_test("sequence", |value: &Value| {
        use ValueKind::{Map, Seq, String, Undefined};
        matches!(value.kind(), Seq | String | Map | Undefined)
    });
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_function("raise_exception", |message: String| -> Result<Value, Error> {
        Err(Error::from(ErrorKind::InvalidOperation).with_source(Refusal(message)))
    });
    environment.remove_global("debug");
    environment
}

pub(super) fn invalid(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

pub(super) fn as_float(value: &Value) -> Option<f64> {
    let is_float = value.kind() == ValueKind::Number && !value.is_integer();
    is_float.then(|| f64::try_from(value.clone()).ok()).flatten()
}

pub(super) fn strftime_now(now: DateTime) -> Value {
    Value::from_function(move |format: &str| {
        if format.len() > MAX_DATE_FORMAT_BYTES {
            return Err(invalid("the date format is too long"));
        }
        // Like C's, this leaves an unknown directive as it is.
        let config = Config::new().lenient(true);
        BrokenDownTime::from(now).to_string_with_config(&config, format).map_err(invalid)
    })
}

/// A copy of `value` in plain containers. Only a namespace carries values from one turn of a loop
/// to the next, so this is what stops cycles and endless nesting, which would overflow the stack.
fn snapshot(state: &State, value: &Value, depth: usize) -> Result<Value, Error> {
    if value.as_object().is_none() {
        return Ok(value.clone());
    }
    if depth > MAX_DEPTH {
        return Err(invalid("a namespace's value is nested too deeply"));
    }
    let copy = |item: &Value| state.consume_fuel(1).and_then(|()| snapshot(state, item, depth + 1));
    let items = value.try_iter()?;
    if value.kind() == ValueKind::Map {
        let pairs = items.map(|key| Ok((copy(&key)?, copy(&value.get_item(&key)?)?)));
        return pairs.collect::<Result<Vec<_>, _>>().map(Value::from_pairs);
    }
    let items = items.map(|item| copy(&item)).collect::<Result<Vec<_>, _>>()?;
    Ok(if value.is_tuple() { Tuple::from(items).into() } else { items.into() })
}
