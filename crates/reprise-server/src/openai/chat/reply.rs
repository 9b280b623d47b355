//! An answer as a chat completion, or as its chunks.

use std::ops::Range;
use std::sync::Arc;

use reprise::Receipt;
use reprise_surface::answer::{Block, Change, Choice, Kind};
use serde::Serialize;
use serde_json::{Value, json};

use crate::body;
use crate::chat::{RunningChat, Step, Wording};
use crate::openai::scores::Scores;
use crate::openai::{Failure, done, usage};
use crate::report::{new_id, unix_time};
use crate::sse::{self, Event};
use crate::token_names::TokenNames;

pub struct CompletionWording {
    id: String,
    created: u64,
    /// Is there if log-probabilities were asked for.
    names: Option<Arc<TokenNames>>,
    has_usage: bool,
}

/// A whole reply, or a chunk of one.
#[derive(Serialize)]
struct CompletionBody<'a> {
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
    #[serde(skip_serializing_if = "Option::is_none")]
    receipt: Option<&'a Receipt>,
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

impl CompletionWording {
    pub fn new(names: Option<Arc<TokenNames>>, has_usage: bool) -> Self {
        Self { id: new_id("chatcmpl-"), created: unix_time(), names, has_usage }
    }

    fn entry<'a>(
        &'a self,
        chat: &'a RunningChat,
        index: usize,
        said: Said,
        scored: Option<Range<usize>>,
    ) -> Entry<'a> {
        let logprobs = self.names.as_deref().zip(scored).map(|(names, scored)| Logprobs {
            content: Scores(names, &chat.answer.choices[index].scored[scored]),
            refusal: (),
        });
        Entry { index, said, logprobs, finish_reason: None, token_ids: None, receipt: None }
    }

    /// A reply with no report.
    fn chunk<'a>(&'a self, chat: &'a RunningChat, choices: Vec<Entry<'a>>) -> CompletionBody<'a> {
        CompletionBody {
            id: &self.id,
            object: "chat.completion.chunk",
            created: self.created,
            model: &chat.model,
            system_fingerprint: &chat.fingerprint,
            seed: chat.seed(),
            choices,
            usage: None,
            timings: None,
            prompt_token_ids: None,
        }
    }
}

impl<'a> Entry<'a> {
    fn finished(self, chat: &'a RunningChat) -> Self {
        let choice = &chat.answer.choices[self.index];
        let token_ids = chat.prompt_ids.as_ref().map(|_| &choice.ids[..]);
        Self {
            finish_reason: choice.finish_reason(),
            token_ids,
            receipt: choice.receipt.as_ref(),
            ..self
        }
    }
}

impl<'a> CompletionBody<'a> {
    fn with_report(self, chat: &'a RunningChat, has_usage: bool) -> Self {
        Self {
            usage: has_usage.then(|| usage(&chat.answer.meter)),
            timings: Some(chat.timings()),
            prompt_token_ids: chat.prompt_ids.as_deref(),
            ..self
        }
    }
}

impl Wording for CompletionWording {
    type Frame = Event;

    fn whole(&mut self, chat: &RunningChat) -> String {
        let choices = chat.answer.choices.iter().enumerate().map(|(index, choice)| {
            let said = Said::Message(message(choice));
            self.entry(chat, index, said, Some(0..choice.scored.len())).finished(chat)
        });
        let reply = self.chunk(chat, choices.collect()).with_report(chat, true);
        body::json_text(&CompletionBody { object: "chat.completion", ..reply })
    }

    fn events(&mut self, chat: &RunningChat, step: Step) -> Vec<Event> {
        let send = |reply: CompletionBody<'_>| sse::data(body::json_text(&reply));
        let delta = |choice, delta, scored| {
            send(self.chunk(chat, vec![self.entry(chat, choice, Said::Delta(delta), scored)]))
        };
        let call_index = |choice: usize, block| {
            chat.answer.choices[choice].blocks[..block].iter().filter_map(Block::call_json).count()
        };
        match step {
            Step::Begin => (0..chat.answer.choices.len())
                .map(|choice| delta(choice, json!({ "role": "assistant", "content": null }), None))
                .collect(),
            Step::Changed(Change::Open { choice, block }) => {
                let Some(mut call) = chat.answer.choices[choice].blocks[block].call_json() else {
                    return Vec::new();
                };
                call["index"] = call_index(choice, block).into();
                vec![delta(choice, json!({ "tool_calls": [call] }), None)]
            }
            Step::Changed(Change::Grow { choice, block, text, scored }) => {
                let news = match chat.answer.choices[choice].blocks[block].kind {
                    Kind::Reasoning => json!({ "reasoning_content": text }),
                    Kind::Text => json!({ "content": text }),
                    Kind::Call { .. } => json!({ "tool_calls": [{
                        "index": call_index(choice, block), "function": { "arguments": text },
                    }] }),
                };
                vec![delta(choice, news, Some(scored))]
            }
            Step::Changed(Change::Finish { choice, scored }) => {
                let entry = self.entry(chat, choice, Said::Delta(json!({})), Some(scored));
                let chunk = self.chunk(chat, vec![entry.finished(chat)]);
                let is_last = chat.answer.is_finished() && !self.has_usage;
                vec![send(if is_last { chunk.with_report(chat, false) } else { chunk })]
            }
            Step::Idle => {
                let open = chat.answer.choices.iter().position(|choice| choice.finish.is_none());
                open.map(|choice| delta(choice, json!({}), None)).into_iter().collect()
            }
            Step::End if self.has_usage => {
                vec![send(self.chunk(chat, Vec::new()).with_report(chat, true)), done()]
            }
            Step::End => vec![done()],
            Step::Fail(error) => Failure(error).events(),
            Step::Changed(Change::Prompt) | Step::Changed(Change::Close { .. }) => Vec::new(),
        }
    }
}

/// The shared message, with the nulls that OpenAI's has.
fn message(choice: &Choice) -> Value {
    let mut message = choice.message();
    if message["content"] == "" && message["tool_calls"].is_array() {
        message["content"] = Value::Null;
    }
    message["refusal"] = Value::Null;
    message
}
