//! A block of the answer as an output item, and the events that tell of it.

use std::ops::Range;

use reprise::ChatFinish;
use reprise_surface::answer::{Block, Choice, Kind};
use serde_json::{Value, json};

use super::catalog::{Catalog, Entry, INPUT};
use crate::fields::joined;
use crate::openai::scores::Scores;
use crate::token_names::TokenNames;

/// The type of an event, and its fields.
pub type News = (&'static str, Value);

pub struct Item<'a> {
    /// The id of the response.
    pub response: &'a str,
    pub catalog: &'a Catalog,
    pub names: Option<&'a TokenNames>,
    pub choice: &'a Choice,
    pub index: usize,
}

/// The response and the index that an item's id stands for.
pub fn locate(id: &str) -> Option<(String, usize)> {
    let (response, index) = id.split_once('_')?.1.split_once('_')?;
    Some((format!("resp_{response}"), index.parse().ok()?))
}

impl Item<'_> {
    pub fn opening(&self) -> Vec<News> {
        let mut item = self.json("", "in_progress");
        let part = item.get_mut("content").and_then(Value::as_array_mut).and_then(Vec::pop);
        let added = json!({ "output_index": self.index, "item": item });
        let part =
            part.map(|part| self.news("response.content_part.added", json!({ "part": part })));
        [("response.output_item.added", added)].into_iter().chain(part).collect()
    }

    pub fn growth(&self, text: &str, scored: Range<usize>) -> Option<News> {
        let delta = json!({ "delta": text });
        Some(match self.block().kind {
            Kind::Reasoning => self.news("response.reasoning_text.delta", delta),
            Kind::Text => {
                let delta = json!({ "delta": text, "logprobs": self.logprobs(scored) });
                self.news("response.output_text.delta", delta)
            }
            // Its input is known once the arguments can be parsed.
            Kind::Call { .. } if self.is_custom() => return None,
            Kind::Call { .. } => self.news("response.function_call_arguments.delta", delta),
        })
    }

    pub fn closing(&self) -> Vec<News> {
        let (item, text) = (self.finished(), &self.block().text);
        let part = &item["content"][0];
        let part_done = || self.news("response.content_part.done", json!({ "part": part }));
        let mut news = match self.block().kind {
            Kind::Reasoning => {
                vec![
                    self.news("response.reasoning_text.done", json!({ "text": text })),
                    part_done(),
                ]
            }
            Kind::Text => {
                let done = json!({ "text": text, "logprobs": part["logprobs"] });
                vec![self.news("response.output_text.done", done), part_done()]
            }
            Kind::Call { .. } if self.is_custom() => vec![
                self.news(
                    "response.custom_tool_call_input.delta",
                    json!({ "delta": item["input"] }),
                ),
                self.news(
                    "response.custom_tool_call_input.done",
                    json!({ "input": item["input"] }),
                ),
            ],
            Kind::Call { .. } => {
                let done = json!({ "name": item["name"], "arguments": text });
                vec![self.news("response.function_call_arguments.done", done)]
            }
        };
        news.push((
            "response.output_item.done",
            json!({ "output_index": self.index, "item": item }),
        ));
        news
    }

    pub fn finished(&self) -> Value {
        let is_last = self.index + 1 == self.choice.blocks.len();
        let is_cut = is_last && matches!(self.choice.finish, None | Some(ChatFinish::Length));
        let Block { kind, text, .. } = self.block();
        let is_broken =
            matches!(kind, Kind::Call { .. }) && serde_json::from_str::<Value>(text).is_err();
        self.json(text, if is_cut || is_broken { "incomplete" } else { "completed" })
    }

    fn json(&self, text: &str, status: &str) -> Value {
        let fields = match &self.block().kind {
            Kind::Reasoning => json!({
                "type": "reasoning", "summary": [],
                "content": [{ "type": "reasoning_text", "text": text }],
            }),
            Kind::Text => {
                let scored = if text.is_empty() { 0..0 } else { self.block().scored.clone() };
                let part = json!({
                    "type": "output_text", "text": text, "annotations": [],
                    "logprobs": self.logprobs(scored),
                });
                json!({ "type": "message", "role": "assistant", "content": [part] })
            }
            Kind::Call { id, name } => {
                let mut call = if self.is_custom() {
                    let arguments: Value = serde_json::from_str(text).unwrap_or_default();
                    let input = arguments[INPUT].as_str().unwrap_or_default();
                    json!({ "type": "custom_tool_call", "input": input })
                } else {
                    json!({ "type": "function_call", "arguments": text })
                };
                call["call_id"] = json!(id);
                call["name"] = json!(self.tool().map_or(name, |tool| &tool.name));
                if let Some(namespace) = self.tool().and_then(|tool| tool.namespace.as_ref()) {
                    call["namespace"] = json!(namespace);
                }
                call
            }
        };
        joined(json!({ "id": self.id(), "status": status }), fields)
    }

    fn news(&self, kind: &'static str, fields: Value) -> News {
        let mut place = json!({ "item_id": self.id(), "output_index": self.index });
        if !matches!(self.block().kind, Kind::Call { .. }) {
            place["content_index"] = 0.into();
        }
        (kind, joined(place, fields))
    }

    fn id(&self) -> String {
        let prefix = match self.block().kind {
            Kind::Reasoning => "rs",
            Kind::Text => "msg",
            Kind::Call { .. } if self.is_custom() => "ctc",
            Kind::Call { .. } => "fc",
        };
        format!("{prefix}{}_{}", self.response.trim_start_matches("resp"), self.index)
    }

    fn logprobs(&self, scored: Range<usize>) -> Value {
        self.names.map_or(json!([]), |names| json!(Scores(names, &self.choice.scored[scored])))
    }

    fn block(&self) -> &Block {
        &self.choice.blocks[self.index]
    }

    fn tool(&self) -> Option<&Entry> {
        let Kind::Call { name, .. } = &self.block().kind else { return None };
        self.catalog.find(name)
    }

    fn is_custom(&self) -> bool {
        self.tool().is_some_and(|tool| tool.is_custom)
    }
}
