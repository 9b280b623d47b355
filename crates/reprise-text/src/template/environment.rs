//! What transformers adds to Jinja, and where Python's Jinja differs from minijinja.

use jiff::civil::DateTime;
use jiff::fmt::strtime::{BrokenDownTime, Config};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Rest, Tuple, ValueKind, ValueOrKwargs, from_args};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value};

use super::amendments;
use super::context::MAX_DEPTH;
use super::json::{python_float, tojson};
use crate::MAX_TEXT_BYTES;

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
    environment.set_unknown_method_callback(python_method);
    environment.set_formatter(|out, state, value| match as_float(value) {
        Some(float) => Ok(out.write_str(&python_float(float))?),
        None => minijinja::escape_formatter(out, state, value),
    });
    environment.add_filter("tojson", tojson);
    environment.add_filter("indent", indent);
    environment.add_filter(amendments::FILTER, amendments::with_calls_written);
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

/// Charges for bytes before they exist.
pub(super) fn pay(state: &State, bytes: usize) -> Result<(), Error> {
    state.consume_fuel(1 + bytes as u64 / 64)
}

/// Reads a filter's arguments, which Python lets a caller give by position or by name.
pub(super) fn arguments<const N: usize>(
    given: Rest<ValueOrKwargs>,
    names: [&str; N],
) -> Result<[Option<Value>; N], Error> {
    let given = given.into_values();
    let (positional, named): (&[Value], Kwargs) = from_args(&given)?;
    if positional.len() > N {
        return Err(ErrorKind::TooManyArguments.into());
    }
    let mut values = [const { None }; N];
    for (at, name) in names.into_iter().enumerate() {
        values[at] = match positional.get(at) {
            Some(value) => Some(value.clone()).filter(|value| !value.is_none()),
            None => named.get(name)?,
        };
    }
    named.assert_all_used().map(|()| values)
}

/// Python's methods of strings, lists and dicts. The library charges only for their results,
/// which is too late for those that can make or visit far more than they are given.
fn python_method(
    state: &mut State,
    value: &Value,
    method: &str,
    given: &[Value],
) -> Result<Value, Error> {
    for list in given.iter().chain([value]).filter(|v| v.kind() != ValueKind::Map) {
        state.consume_fuel(list.as_object().and_then(|_| list.len()).unwrap_or(0) as u64)?;
    }
    match (value.as_str(), method, given) {
        (Some(_), "join", [items]) => {
            return state.apply_filter("join", &[items.clone(), value.clone()]);
        }
        (Some(format), "format", _) => {
            // At worst every field is the longest argument, padded to the largest number written.
            let numbers = format.split('{').skip(1).flat_map(|field| {
                let field = field.split('}').next().unwrap_or_default();
                field.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse::<usize>().ok())
            });
            let mut longest = numbers.max().unwrap_or(0);
            for argument in given {
                let text = state.apply_filter("string", &[Value::from(vec![argument.clone()])])?;
                longest = longest.max(text.as_str().map_or(0, str::len));
            }
            pay(state, longest.saturating_mul(format.matches('{').count()))?;
        }
        _ => {}
    }
    minijinja_contrib::pycompat::unknown_method_callback(state, value, method, given)
}

/// Jinja's `indent`, which unlike minijinja's keeps a final line break.
fn indent(state: &State, text: &str, given: Rest<ValueOrKwargs>) -> Result<String, Error> {
    let [width, first, blank] = arguments(given, ["width", "first", "blank"])?;
    let [first, blank] = [first, blank].map(|flag| flag.is_some_and(|flag| flag.is_true()));
    let margin = margin(width.unwrap_or(4.into()))?;
    let mut indented = String::new();
    for (at, line) in format!("{text}\n").lines().enumerate() {
        pay(state, margin.len())?;
        let wanted = if at == 0 { first } else { blank || !line.is_empty() };
        indented.extend([if at == 0 { "" } else { "\n" }, if wanted { &margin } else { "" }, line]);
    }
    Ok(indented)
}

/// An indentation, given as text or as a number of spaces.
pub(super) fn margin(width: Value) -> Result<String, Error> {
    match width.as_str() {
        Some(text) => Ok(text.to_owned()),
        None => u8::try_from(width).map(|width| " ".repeat(width.into())),
    }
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
    if value.as_str().is_some_and(|text| text.len() > MAX_TEXT_BYTES) {
        // No prompt could hold it, and a long chat's fuel would let it grow much further.
        return Err(ErrorKind::OutOfFuel.into());
    }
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
