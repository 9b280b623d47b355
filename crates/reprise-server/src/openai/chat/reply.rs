//! An answer as a chat completion, or as its chunks.

use std::ops::Range;
use std::sync::Arc;

use reprise::ChatFinish;
use serde::Serialize;
use serde_json::{Value, json};

use crate::body;
use crate::chat::{Answer, Block, Choice, Kind, Step, Wording};
use crate::openai::scores::Scores;
use crate::openai::{Failure, done, usage};
use crate::receipt::{new_id, unix_time};
use crate::sse::{self, Event};
use crate::token_names::TokenNames;

pub struct Chunks {
    id: String,
    created: u64,
    /// Is there if log-probabilities were asked for.
    names: Option<Arc<TokenNames>>,
    has_usage: bool,
}

/// A whole reply, or a chunk of one.
#[derive(Serialize)]
struct Reply<'a> {
    id: &'a str,
    object: &'static str,
    created: u64,
    model: &'a str,
    system_fingerprint: &'a str,
    seed: i64,
    choices: Vec<Entry<'a>>,
    usage: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timings: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_token_ids: Option<&'a [u32]>,
}

/// A choice, or a piece of one.
#[derive(Serialize)]
struct Entry<'a> {
    index: usize,
    #[serde(flatten)]
    said: Said,
    logprobs: Option<Logprobs<'a>>,
    finish_reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    token_ids: Option<&'a [u32]>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Said {
    Message(Value),
    Delta(Value),
}

#[derive(Serialize)]
struct Logprobs<'a> {
    content: Scores<'a>,
    refusal: (),
}

impl Chunks {
    pub fn new(names: Option<Arc<TokenNames>>, has_usage: bool) -> Self {
        Self { id: new_id("chatcmpl-"), created: unix_time(), names, has_usage }
    }

    fn entry<'a>(
        &'a self,
        answer: &'a Answer,
        index: usize,
        said: Said,
        scored: Option<Range<usize>>,
    ) -> Entry<'a> {
        let logprobs = self.names.as_deref().zip(scored).map(|(names, scored)| Logprobs {
            content: Scores(names, &answer.choices[index].scored[scored]),
            refusal: (),
        });
        Entry { index, said, logprobs, finish_reason: None, token_ids: None }
    }

    /// A reply with no receipt.
    fn chunk<'a>(&'a self, answer: &'a Answer, choices: Vec<Entry<'a>>) -> Reply<'a> {
        Reply {
            id: &self.id,
            object: "chat.completion.chunk",
            created: self.created,
            model: &answer.model,
            system_fingerprint: &answer.fingerprint,
            seed: answer.seed,
            choices,
            usage: None,
            timings: None,
            prompt_token_ids: None,
        }
    }
}

impl<'a> Entry<'a> {
    fn finished(self, answer: &'a Answer) -> Self {
        let choice = &answer.choices[self.index];
        let finish_reason = Some(match choice.finish {
            Some(ChatFinish::Length) => "length",
            Some(ChatFinish::ToolCalls) => "tool_calls",
            _ => "stop",
        });
        let token_ids = answer.prompt_ids.as_ref().map(|_| &choice.ids[..]);
        Self { finish_reason, token_ids, ..self }
    }
}

impl<'a> Reply<'a> {
    fn with_receipt(self, answer: &'a Answer, has_usage: bool) -> Self {
        Self {
            usage: has_usage.then(|| usage(&answer.meter)),
            timings: Some(answer.meter.timings()),
            prompt_token_ids: answer.prompt_ids.as_deref(),
            ..self
        }
    }
}

impl Wording for Chunks {
    fn whole(&mut self, answer: &Answer) -> String {
        let choices = answer.choices.iter().enumerate().map(|(index, choice)| {
            let said = Said::Message(message(choice));
            self.entry(answer, index, said, Some(0..choice.scored.len())).finished(answer)
        });
        let reply = self.chunk(answer, choices.collect()).with_receipt(answer, true);
        body::json_text(&Reply { object: "chat.completion", ..reply })
    }

    fn events(&mut self, answer: &Answer, step: Step) -> Vec<Event> {
        let send = |reply: Reply<'_>| sse::data(body::json_text(&reply));
        let delta = |choice, delta, scored| {
            send(self.chunk(answer, vec![self.entry(answer, choice, Said::Delta(delta), scored)]))
        };
        let call_index = |choice: usize, block| {
            answer.choices[choice].blocks[..block].iter().filter_map(call).count()
        };
        match step {
            Step::Begin => (0..answer.choices.len())
                .map(|choice| delta(choice, json!({ "role": "assistant", "content": null }), None))
                .collect(),
            Step::Open { choice, block } => {
                let Some(mut call) = call(&answer.choices[choice].blocks[block]) else {
                    return Vec::new();
                };
                call["index"] = call_index(choice, block).into();
                vec![delta(choice, json!({ "tool_calls": [call] }), None)]
            }
            Step::Grow { choice, block, text, scored } => {
                let news = match answer.choices[choice].blocks[block].kind {
                    Kind::Reasoning => json!({ "reasoning_content": text }),
                    Kind::Text => json!({ "content": text }),
                    Kind::Call { .. } => json!({ "tool_calls": [{
                        "index": call_index(choice, block), "function": { "arguments": text },
                    }] }),
                };
                vec![delta(choice, news, Some(scored))]
            }
            Step::Finish { choice, scored } => {
                let entry = self.entry(answer, choice, Said::Delta(json!({})), Some(scored));
                let chunk = self.chunk(answer, vec![entry.finished(answer)]);
                let is_last = answer.is_finished() && !self.has_usage;
                vec![send(if is_last { chunk.with_receipt(answer, false) } else { chunk })]
            }
            Step::Idle => {
                let open = answer.choices.iter().position(|choice| choice.finish.is_none());
                open.map(|choice| delta(choice, json!({}), None)).into_iter().collect()
            }
            Step::End if self.has_usage => {
                vec![send(self.chunk(answer, Vec::new()).with_receipt(answer, true)), done()]
            }
            Step::End => vec![done()],
            Step::Fail(error) => Failure(error).events(),
            Step::Prompt | Step::Close { .. } => Vec::new(),
        }
    }
}

fn message(choice: &Choice) -> Value {
    let joined = |kind: Kind| -> String {
        choice.blocks.iter().filter(|block| block.kind == kind).map(|block| &*block.text).collect()
    };
    let (text, reasoning) = (joined(Kind::Text), joined(Kind::Reasoning));
    let calls: Vec<_> = choice.blocks.iter().filter_map(call).collect();
    let content = (calls.is_empty() || !text.is_empty()).then_some(text);
    let mut message = json!({ "role": "assistant", "content": content, "refusal": null });
    if !reasoning.is_empty() {
        message["reasoning_content"] = reasoning.into();
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}

fn call(Block { kind, text, .. }: &Block) -> Option<Value> {
    let Kind::Call { id, name } = kind else { return None };
    Some(json!({ "id": id, "type": "function", "function": { "name": name, "arguments": text } }))
}
