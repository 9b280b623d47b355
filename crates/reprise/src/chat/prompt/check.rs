//! Checks that a rendered prompt holds every text of the chat, in order.
//!
//! Each search starts where the turn before ended, so the cost is linear in the prompt.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::Range;

use serde_json::{Value, json};

use super::Demands;
use super::turn::{Call, Kind, Origin, Turn};
use crate::Message;

/// Templates may sort a call's arguments, so each is looked for from the call's start. Only the longest
/// so many are, which keeps the cost linear.
const MAX_ARGUMENTS: usize = 16;

pub struct Check<'a> {
    pub prompt: &'a str,
    pub demands: &'a Demands,
    pub markers: &'a Markers,
}

/// What encloses the model's reasoning.
pub struct Markers {
    pub open: String,
    pub close: String,
}

impl Markers {
    /// A turn's text, without any reasoning that the client has left at its start. Templates drop that.
    pub fn without_reasoning<'a>(&self, turn: &'a Turn) -> &'a str {
        let is_reasoning = |(before, after): &(&str, &str)| {
            // The tag that opens it may have been part of the prompt. The other then has a line of its own.
            let is_alone = before.ends_with('\n') && after.starts_with('\n');
            let is_in_code = before.matches("```").count() % 2 == 1;
            before.trim_start().starts_with(self.open.trim())
                || is_alone
                    && !is_in_code
                    && turn.reasoning.is_empty()
                    && !before.contains(self.open.trim())
        };
        let parts = turn.content.split_once(self.close.trim()).filter(|_| turn.role == "assistant");
        parts.filter(is_reasoning).map_or(&turn.content, |(_, answer)| answer)
    }

    /// Whether the template may split a turn's text at a marker, as it does with old reasoning.
    pub fn has_only_reasoning(&self, turn: &Turn) -> bool {
        let answer = self.without_reasoning(turn);
        answer.len() < turn.content.len() && !answer.contains(self.close.trim())
    }
}

impl Check<'_> {
    /// The origin of the first turn that is not all there.
    pub fn first_lost(&self, turns: &[Turn]) -> Option<Origin> {
        let mut start = 0;
        for (index, turn) in turns.iter().enumerate() {
            let text = self.find(self.markers.without_reasoning(turn), start);
            let Some((text, calls)) = text.zip(self.find_calls(turn, start)) else {
                return Some(turn.origin);
            };
            // The first system text may stand anywhere.
            if index > 0 || turn.kind() != Kind::System {
                start = text.max(calls);
            }
        }
        None
    }

    pub fn has_tools(&self, tools: &[Value]) -> bool {
        let mut names = tools.iter().filter_map(|tool| tool["function"]["name"].as_str());
        let next = |start, name| self.find(name, start).or_else(|| self.find(name, 0));
        names.try_fold(0, next).is_some()
    }

    /// For a message without content: a field whose text the template does not show.
    pub fn unread_field(&self, message: &Message) -> Option<String> {
        let content = message.field("content").filter(|content| !content.is_null());
        if content.is_some_and(|content| content != "" && *content != json!([])) {
            return None;
        }
        let Value::Object(fields) = json!(message) else { return None };
        let may_be_text =
            |name: &str| may_hold_text(name, message.role() == "user" && content.is_none());
        let is_unread = |(name, value): &(String, Value)| {
            let is_lost = |text: &&str| self.find(text, 0).is_none();
            may_be_text(name) && longest_strings(value).iter().any(is_lost)
        };
        fields.into_iter().find(is_unread).map(|(name, _)| name)
    }

    /// Where a turn's calls end, if they come after `start`.
    pub fn find_calls(&self, turn: &Turn, start: usize) -> Option<usize> {
        turn.calls.iter().try_fold(start, |start, call| self.find_call(call, start))
    }

    fn find_call(&self, call: &Call, start: usize) -> Option<usize> {
        let arguments = call.object();
        let mut texts = longest_strings(&arguments).into_iter().chain([call.name.as_str()]);
        texts.try_fold(start, |end, text| Some(end.max(self.find(text, start)?)))
    }

    /// Where `text` ends, if it comes after `start`.
    pub fn find(&self, text: &str, start: usize) -> Option<usize> {
        let text = self.without_switches(text);
        self.pieces(&text)
            .try_fold(start, |at, piece| Some(at + self.prompt[at..].find(piece)? + piece.len()))
    }

    /// The shortest stretch that ends there and holds it.
    pub fn span(&self, text: &str, start: usize) -> Option<Range<usize>> {
        let (end, text) = (self.find(text, start)?, self.without_switches(text));
        Some(self.pieces(&text).try_rfold(end, |at, piece| self.prompt[..at].rfind(piece))?..end)
    }

    fn without_switches<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.demands
            .switches
            .iter()
            .fold(text.into(), |text, switch| text.replace(switch, "\n").into())
    }

    /// Templates trim and escape, so a text is looked for as the pieces between the characters that they may change.
    fn pieces<'t>(&self, text: &'t str) -> impl DoubleEndedIterator<Item = &'t str> + use<'t> {
        let escapes_non_ascii = self.demands.escapes_non_ascii;
        let may_change = move |letter: char| match letter {
            '"' | '\'' | '\\' | '<' | '>' | '&' => true,
            ' '..='~' => false,
            _ => escapes_non_ascii || letter.escape_debug().len() > 1,
        };
        text.split(may_change).map(str::trim).filter(|piece| !piece.is_empty())
    }
}

/// Whether a message without content may have its text in a field of this name. Clients add all kinds of
/// notes to messages, so only `is_text_missing` makes any name suspect: a user's message that lacks even an empty text.
pub fn may_hold_text(field: &str, is_text_missing: bool) -> bool {
    match field {
        "message" | "output" | "parts" | "result" | "summary" | "text" => true,
        "cache_control" | "id" | "name" | "role" | "status" | "tool_call_id" | "type" => false,
        _ => is_text_missing,
    }
}

pub fn longest_strings(value: &Value) -> Vec<&str> {
    let mut texts = Vec::new();
    gather_strings(value, &mut texts);
    texts.sort_by_key(|text| Reverse(text.len()));
    texts.truncate(MAX_ARGUMENTS);
    texts
}

fn gather_strings<'a>(value: &'a Value, texts: &mut Vec<&'a str>) {
    match value {
        Value::String(text) => texts.push(text),
        Value::Array(items) => items.iter().for_each(|item| gather_strings(item, texts)),
        Value::Object(fields) => fields.values().for_each(|item| gather_strings(item, texts)),
        _ => {}
    }
}
