//! From mended turns to the messages that the template reads.

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::Demands;
use super::generic::spaced;
use super::turn::{Call, Kind, REASONING, Turn, append};
use crate::Message;

pub fn message(turn: &Turn, demands: &Demands) -> Message {
    let (mut content, mut reasoning) = (turn.content.clone(), turn.reasoning.clone());
    if turn.kind() == Kind::Calls && demands.text_joins_reasoning {
        append(&mut reasoning, "\n\n", &std::mem::take(&mut content));
    }
    // Null counts as absent.
    let mut fields = Vec::from(REASONING.map(|name| (name, Value::Null)));
    if !reasoning.is_empty() || demands.needs_reasoning && turn.role == "assistant" {
        fields[0].1 = reasoning.into();
    }
    if turn.kind() == Kind::Result {
        fields.push(("tool_call_id", id(&turn.call_id, demands).into()));
    }
    let calls = Vec::from_iter(turn.calls.iter().map(|each| call(each, demands)));
    fields.extend([("role", turn.role.as_str().into()), ("content", content.into())]);
    fields.push(("tool_calls", Some(calls).filter(|calls| !calls.is_empty()).into()));
    let rest = turn.rest.clone();
    fields.into_iter().fold(rest, |message, (name, value)| message.with_field(name, value))
}

fn call(call: &Call, demands: &Demands) -> Value {
    let arguments = match call.object() {
        object if demands.needs_arguments_as_text => spaced(&object).into(),
        object => object,
    };
    let function = json!({ "name": call.name, "arguments": arguments });
    json!({ "id": id(&call.id, demands), "type": "function", "function": function })
}

fn id(id: &str, demands: &Demands) -> String {
    let is_short = id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if is_short || !demands.needs_short_ids {
        return id.into();
    }
    format!("{:09x}", xxh3_64(id.as_bytes()) >> 28)
}
