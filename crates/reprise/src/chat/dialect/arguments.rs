//! Finds how a template writes a call's arguments.

use serde_json::{Value, json};

use super::format::Values;
use super::markup::{common_prefix, common_suffix};
use super::sample::{KEYS, STRINGS, Turns};
use super::{Frame, Literal, Notation, Spelling, Tags};

const NUMBERS: [&str; 2] = ["7731", "7732"];

/// The markup before the arguments, their notation, and the markup after them. `call` has two strings.
pub fn notation(turns: &Turns, call: &str) -> Option<(String, Notation, String)> {
    if let Some((lead, end)) = around_json(call) {
        return Some((lead.into(), Notation::Json, end.into()));
    }
    let numbers = turns.calls("", &[json!({ KEYS[0]: 7731, KEYS[1]: 7732 })])?;
    let [lead, infix, between, _, end] =
        split(&numbers, [KEYS[0], NUMBERS[0], KEYS[1], NUMBERS[1]])?;
    let close = common_prefix(between, end);
    if close.trim().is_empty() {
        let [_, string_infix, _] = split(call, [KEYS[0], STRINGS[0]])?;
        let quote = string_infix.strip_prefix(infix).filter(|quote| !quote.is_empty())?.into();
        let close = end.chars().next().filter(|close| "})".contains(*close))?;
        let literal = Literal { assign: infix.into(), separator: between.into(), quote, close };
        let is_bare = lead.ends_with(['{', '(']) && [":", "="].contains(&infix.trim());
        return is_bare.then(|| (lead.into(), Notation::Literal(literal), end[1..].into()));
    }
    let (between, end) = (&between[close.len()..], &end[close.len()..]);
    let open = common_suffix(between, lead);
    let lead = lead.strip_suffix(open)?;
    let none = turns.calls("", &[json!({})]).unwrap_or_default();
    let empty = none.strip_prefix(lead).and_then(|rest| rest.strip_suffix(end));
    let mut tags = Tags {
        open: open.into(),
        infixes: infixes(turns, infix, close),
        close: close.into(),
        separator: between.strip_suffix(open)?.into(),
        empty: empty.filter(|empty| empty.trim().is_empty()).unwrap_or_default().into(),
        guard: None,
    };
    tags.guard = guard(turns, &tags);
    Some((lead.into(), Notation::Tags(tags), end.into()))
}

/// The text before, between and after these words.
fn split<'a, const WORDS: usize, const PARTS: usize>(
    mut text: &'a str,
    words: [&str; WORDS],
) -> Option<[&'a str; PARTS]> {
    let mut parts = Vec::new();
    for word in words {
        let (before, after) = text.split_once(word)?;
        parts.push(before);
        text = after;
    }
    parts.push(text);
    parts.try_into().ok()
}

/// The text around the arguments, if they are a JSON object.
fn around_json(call: &str) -> Option<(&str, &str)> {
    let (lead, rest) = call.split_at(call[..call.find(KEYS[0])?].rfind('{')?);
    let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
    (values.next()?.ok()?[KEYS[0]] == STRINGS[0]).then(|| (lead, &rest[values.byte_offset()..]))
}

/// Some formats name each value's type between the key and the value.
fn infixes(turns: &Turns, usual: &str, close: &str) -> Vec<(&'static str, String)> {
    let samples: [(_, _, &[&str]); 6] = [
        ("string", json!(STRINGS[0]), &[STRINGS[0]]),
        ("number", json!(7731), &[NUMBERS[0]]),
        ("boolean", json!(true), &["true", "True"]),
        ("null", json!(null), &["null", "None"]),
        ("array", json!([]), &["[]"]),
        ("object", json!({}), &["{}"]),
    ];
    let infix = |value: Value, spellings: &[&str]| {
        let call = turns.calls("", &[json!({ KEYS[0]: value })])?;
        let [_, member, _] = split(&call, [KEYS[0], close])?;
        spellings.iter().find_map(|spelling| member.strip_suffix(spelling)).map(str::to_owned)
    };
    let found = |(kind, value, spellings)| (kind, infix(value, spellings).unwrap_or(usual.into()));
    samples.map(found).into()
}

fn guard(turns: &Turns, tags: &Tags) -> Option<Frame> {
    let call = turns.calls("", &[json!({ KEYS[0]: STRINGS.join("<&\n") })])?;
    let words = [KEYS[0], tags.infix("string"), STRINGS[0], STRINGS[1], &tags.close];
    let [_, _, open, _, close, _] = split(&call, words)?;
    (!open.is_empty() && !close.is_empty()).then(|| (open, close).into())
}

/// How values within an argument are written.
pub fn values(turns: &Turns) -> Option<Values> {
    let call = turns.calls("", &[json!({ "list": [{ KEYS[1]: 7731, KEYS[0]: 7732 }, "é"] })])?;
    let sorts_keys = call.find(KEYS[0]) < call.find(KEYS[1]);
    let words = match sorts_keys {
        true => [KEYS[0], NUMBERS[1], KEYS[1]],
        false => [KEYS[1], NUMBERS[0], KEYS[0]],
    };
    let [_, colon, comma, _] = split(&call, words)?;
    let spelling = match colon.chars().next()? {
        '"' if comma.contains('\n') => Spelling::LooseJson,
        '"' => Spelling::Json,
        '\'' => Spelling::Python,
        _ => Spelling::Bare,
    };
    let [colon, comma] = [colon, comma].map(|sign| sign.trim_matches(['"', '\'']).to_owned());
    Some(Values { spelling, comma, colon, sorts_keys, escapes_non_ascii: call.contains(r"\u00e9") })
}
