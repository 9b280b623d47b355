//! An answer as a message, or as its events.

use reprise::ChatFinish;
use reprise_surface::answer::{Block, Change, Kind};
use serde_json::{Map, Value, json};

use super::Failure;
use crate::chat::{RunningChat, Step, Wording};
use crate::fields::joined;
use crate::report::new_id;
use crate::sse::{self, Event};

/// Clients send back only thinking that is signed. Thinking that is not displayed follows this, so that it
/// comes back too.
pub const SIGNATURE: &str = "reprise:";

pub struct MessageWording {
    id: String,
    hides_thinking: bool,
}

impl MessageWording {
    pub fn new(hides_thinking: bool) -> Self {
        Self { id: new_id("msg_"), hides_thinking }
    }

    /// The message before its first token.
    fn opening(&self, chat: &RunningChat) -> Value {
        json!({
            "id": self.id, "type": "message", "role": "assistant", "model": chat.model,
            "content": [], "stop_reason": null, "stop_sequence": null, "usage": usage(chat),
        })
    }

    fn block(&self, Block { kind, text, .. }: &Block) -> Value {
        match kind {
            Kind::Reasoning => {
                let (shown, hidden) =
                    if self.hides_thinking { ("", &**text) } else { (&**text, "") };
                let signature = format!("{SIGNATURE}{hidden}");
                json!({ "type": "thinking", "thinking": shown, "signature": signature })
            }
            Kind::Text => json!({ "type": "text", "text": text }),
            Kind::Call { id, name } => {
                // The arguments do not parse if the cap fell among them.
                let input: Map<_, _> = serde_json::from_str(text).unwrap_or_default();
                json!({ "type": "tool_use", "id": id, "name": name, "input": input })
            }
        }
    }
}

impl Wording for MessageWording {
    type Frame = Event;

    fn whole(&mut self, chat: &RunningChat) -> String {
        let mut message = joined(self.opening(chat), stop(chat));
        message["content"] =
            chat.answer.choices[0].blocks.iter().map(|block| self.block(block)).collect();
        joined(message, chat.report()).to_string()
    }

    fn events(&mut self, chat: &RunningChat, step: Step) -> Vec<Event> {
        let blocks = &chat.answer.choices[0].blocks;
        let delta = |index: usize, kind: &str, field: &str, text: Value| {
            let fields = json!({ "index": index, "delta": { "type": kind, field: text } });
            sse::typed("content_block_delta", fields)
        };
        match step {
            Step::Begin | Step::Changed(Change::Finish { .. }) => Vec::new(),
            Step::Idle => vec![sse::typed("ping", json!({}))],
            // Only now is it known how much of the prompt was cached.
            Step::Changed(Change::Prompt) => {
                vec![sse::typed("message_start", json!({ "message": self.opening(chat) }))]
            }
            Step::Changed(Change::Open { block, .. }) => {
                let empty = match &blocks[block].kind {
                    Kind::Reasoning => {
                        json!({ "type": "thinking", "thinking": "", "signature": "" })
                    }
                    Kind::Text => json!({ "type": "text", "text": "" }),
                    Kind::Call { .. } => self.block(&blocks[block]),
                };
                let fields = json!({ "index": block, "content_block": empty });
                vec![sse::typed("content_block_start", fields)]
            }
            Step::Changed(Change::Grow { block, text, .. }) => {
                let (kind, field) = match blocks[block].kind {
                    Kind::Reasoning if self.hides_thinking => return Vec::new(),
                    Kind::Reasoning => ("thinking_delta", "thinking"),
                    Kind::Text => ("text_delta", "text"),
                    Kind::Call { .. } => ("input_json_delta", "partial_json"),
                };
                vec![delta(block, kind, field, text.into())]
            }
            Step::Changed(Change::Close { block, .. }) => {
                let signature = (blocks[block].kind == Kind::Reasoning).then(|| {
                    let signature = self.block(&blocks[block])["signature"].take();
                    delta(block, "signature_delta", "signature", signature)
                });
                let stop = sse::typed("content_block_stop", json!({ "index": block }));
                signature.into_iter().chain([stop]).collect()
            }
            Step::End => {
                let delta = json!({ "delta": stop(chat), "usage": usage(chat) });
                let delta = sse::typed("message_delta", joined(delta, chat.report()));
                vec![delta, sse::typed("message_stop", json!({}))]
            }
            Step::Fail(error) => vec![sse::typed("error", Failure(error).report())],
        }
    }
}

fn stop(chat: &RunningChat) -> Value {
    let (reason, sequence) = match &chat.answer.choices[0].finish {
        Some(ChatFinish::Length) => ("max_tokens", None),
        Some(ChatFinish::ToolCalls) => ("tool_use", None),
        Some(ChatFinish::StopString(text)) => ("stop_sequence", Some(text)),
        _ => ("end_turn", None),
    };
    json!({ "stop_reason": reason, "stop_sequence": sequence })
}

/// The three counts of input add up to the prompt.
fn usage(chat: &RunningChat) -> Value {
    let meter = &chat.answer.meter;
    json!({
        "input_tokens": meter.fresh(),
        "cache_read_input_tokens": meter.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": meter.generated,
        "output_tokens_details": { "thinking_tokens": meter.reasoning },
    })
}
