//! An answer as Ollama words it: one object, or a line for each piece and a last one with the counts.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use reprise::ChatFinish;
use reprise_surface::answer::{Block, Change, Kind};
use serde_json::{Map, Value, json};

use super::{Failure, time};
use crate::chat::{RunningChat, Step, Wording};
use crate::fields::joined;
use crate::openai::Scores;
use crate::stream::Line;
use crate::token_names::TokenNames;

#[derive(Clone, Copy)]
pub enum Route {
    Chat,
    Generate,
}

/// An answer, or a piece of one.
#[derive(Default)]
struct Said {
    text: String,
    thinking: String,
    calls: Vec<Value>,
}

impl Said {
    /// `index` counts the calls before this block.
    fn add(&mut self, block: &Block, text: &str, index: usize) {
        match &block.kind {
            Kind::Reasoning => self.thinking.push_str(text),
            Kind::Text => self.text.push_str(text),
            Kind::Call { id, name } => match serde_json::from_str::<Map<_, _>>(text) {
                Ok(arguments) => {
                    let function = json!({ "index": index, "name": name, "arguments": arguments });
                    self.calls.push(json!({ "id": id, "function": function }));
                }
                // This protocol has no form for a call that was cut short.
                Err(_) => self.text.push_str(&format!("{name}({text}")),
            },
        }
    }
}

impl Route {
    fn piece(self, model: &str, Said { text, thinking, calls }: Said) -> Value {
        let mut said = match self {
            Self::Chat => json!({ "role": "assistant", "content": text }),
            Self::Generate => json!({ "response": text }),
        };
        if !thinking.is_empty() {
            said["thinking"] = thinking.into();
        }
        if !calls.is_empty() {
            said["tool_calls"] = calls.into();
        }
        let head = json!({ "model": model, "created_at": time(Timestamp::now()), "done": false });
        joined(head, if matches!(self, Self::Chat) { json!({ "message": said }) } else { said })
    }

    /// The reply to a request that only loads or unloads a model.
    pub fn without_answer(self, model: &str, reason: &str) -> Value {
        joined(self.piece(model, Said::default()), json!({ "done": true, "done_reason": reason }))
    }
}

pub struct OllamaWording {
    route: Route,
    /// As the client wrote it.
    model: String,
    /// Is there if log-probabilities were asked for.
    names: Option<Arc<TokenNames>>,
}

impl OllamaWording {
    pub fn new(route: Route, model: String, names: Option<Arc<TokenNames>>) -> Self {
        Self { route, model, names }
    }

    fn piece(&self, chat: &RunningChat, said: Said, scored: Range<usize>) -> Value {
        let mut piece = self.route.piece(&self.model, said);
        if let Some(names) = self.names.as_ref().filter(|_| !scored.is_empty()) {
            piece["logprobs"] = json!(Scores(names, &chat.answer.choices[0].scored[scored]));
        }
        piece
    }

    fn last(&self, chat: &RunningChat, said: Said, scored: Range<usize>) -> String {
        let (choice, meter) = (&chat.answer.choices[0], &chat.answer.meter);
        let mut end = json!({
            "done": true,
            "done_reason": if choice.finish == Some(ChatFinish::Length) { "length" } else { "stop" },
            "total_duration": nanoseconds(chat.record.age()),
            "load_duration": nanoseconds(chat.record.load_time()),
            "prompt_eval_count": meter.prompt,
            "prompt_cached_count": meter.cached,
            "prompt_eval_duration": nanoseconds(meter.prompt_time),
            "eval_count": meter.generated,
            "eval_duration": nanoseconds(meter.decode_time()),
            "seed": chat.seed(),
            "system_fingerprint": chat.fingerprint,
            "timings": chat.timings(),
        });
        if let Some(prompt) = &chat.prompt_ids {
            end["context"] = json!([&prompt[..], &choice.ids].concat());
        }
        joined(joined(self.piece(chat, said, scored), end), chat.receipt_field()).to_string()
    }
}

/// Never 0, since clients divide by it.
pub fn nanoseconds(time: Duration) -> u64 {
    (time.as_nanos() as u64).max(1)
}

fn is_call(block: &Block) -> bool {
    matches!(block.kind, Kind::Call { .. })
}

impl Wording for OllamaWording {
    type Frame = Line;

    fn whole(&mut self, chat: &RunningChat) -> String {
        let (choice, mut said) = (&chat.answer.choices[0], Said::default());
        choice.blocks.iter().for_each(|block| said.add(block, &block.text, said.calls.len()));
        self.last(chat, said, 0..choice.scored.len())
    }

    fn events(&mut self, chat: &RunningChat, step: Step) -> Vec<Line> {
        let (blocks, mut said) = (&chat.answer.choices[0].blocks, Said::default());
        let scored = match step {
            Step::Changed(Change::Grow { block, text, scored, .. }) if !is_call(&blocks[block]) => {
                said.add(&blocks[block], &text, 0);
                scored
            }
            // A call comes whole.
            Step::Changed(Change::Close { block }) if is_call(&blocks[block]) => {
                let index = blocks[..block].iter().filter(|block| is_call(block)).count();
                said.add(&blocks[block], &blocks[block].text, index);
                blocks[block].scored.clone()
            }
            Step::Idle => 0..0,
            Step::Changed(Change::Finish { scored, .. }) => {
                return vec![Line(self.last(chat, said, scored))];
            }
            Step::Fail(error) => return vec![Line(Failure(error).report().to_string())],
            Step::Begin | Step::Changed(_) | Step::End => return Vec::new(),
        };
        vec![Line(self.piece(chat, said, scored).to_string())]
    }
}
