//! Finds the format of a template's calls.

use serde_json::{Map, Value, json};

use super::format::Lead;
use super::markup::{INDEX, NAME};
use super::sample::{KEYS, STRINGS, TEXT, TOOL, Turns};
use super::{Dialect, Envelope, Format, Frame, Notation, arguments};
use crate::chat::parse;

pub fn probe(turns: &Turns, has_channels: bool) -> Option<Format> {
    let sample = json!({ KEYS[0]: STRINGS[0], KEYS[1]: STRINGS[1] });
    let one = turns.calls("", std::slice::from_ref(&sample))?;
    let (lead, notation, end) = arguments::notation(turns, &one)?;
    let (open, head) = lead.split_at(lead.find(NAME)?);
    if open.trim().is_empty() && !has_channels {
        // No grammar could tell such a call from text.
        return None;
    }

    let first = one.strip_suffix(&end)?;
    let two = turns.calls("", &[sample.clone(), sample.clone()]).unwrap_or_default();
    let next = two.strip_prefix(first).and_then(|rest| rest.split_once(NAME));
    let preamble = || {
        let both = turns.calls(TEXT, &[sample])?;
        let (before, after) = both.split_once(NAME)?.0.split_once(TEXT)?;
        let close = after.strip_suffix(open).filter(|close| !close.trim().is_empty())?;
        Some(Frame::from((before, close)))
    };
    let own = Lead { open: open.into(), head: head.into() };
    Some(Format {
        next: next.map(|(next, _)| next.into()),
        envelope: envelope(&lead, &end).filter(|_| matches!(notation, Notation::Json)),
        preamble: has_channels.then(preamble).flatten(),
        ..Format::new(own, notation, arguments::values(turns)?, end)
    })
}

/// The keys of the JSON object that the arguments stand in, if the name is in it too.
fn envelope(lead: &str, end: &str) -> Option<Envelope> {
    let object = [&lead[lead.rfind('{')?..], "{}", &end[..=end.find('}')?]].concat();
    let object: Map<String, Value> = serde_json::from_str(&object.replace(INDEX, "0")).ok()?;
    let key = |value: Value| object.iter().find(|field| *field.1 == value).map(|field| field.0);
    Some(Envelope { name: key(NAME.into())?.clone(), arguments: key(json!({}))?.clone() })
}

/// Whether the parser, in this dialect, gets calls back from the text that the template makes of them.
pub fn parse_back(turns: &Turns, dialect: &Dialect) -> bool {
    let nested = json!({ "list": [35, { "on": true }], "say": "a \"b\" <c>\nd" });
    let calls = [nested, json!({})];
    let calls = &calls[..if dialect.format.next.is_some() { 2 } else { 1 }];
    turns.written("", calls).is_some_and(|text| parse::arguments(&text, TOOL, dialect) == calls)
}
