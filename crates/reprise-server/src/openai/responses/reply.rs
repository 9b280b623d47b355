//! An answer as a response, or as its events.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use reprise::ChatFinish;
use reprise_surface::answer::Change;
use serde_json::{Value, json};

use super::catalog::Catalog;
use super::input;
use super::item::Item;
use super::store::{Store, Stored};
use crate::chat::{Origin, RunningChat, Step, Transcript, Wording};
use crate::fields::joined;
use crate::openai::Failure;
use crate::report::unix_time;
use crate::scope::Scope;
use crate::sse::{self, Event};
use crate::token_names::TokenNames;

pub struct ResponseWording {
    pub id: String,
    /// The fields that never change, most of which repeat the request's. Parsed, they could take 30 times
    /// the memory for as long as the request waits.
    pub head: String,
    pub catalog: Catalog,
    /// Is there if log-probabilities were asked for.
    pub names: Option<Arc<TokenNames>>,
    /// Where to keep the response, and the turns that lead to it.
    pub keeping: Option<(Arc<Store>, Scope, Transcript)>,
    /// Ends once other servers can find it.
    pub storing: Option<BoxFuture<'static, ()>>,
    pub events_sent: usize,
}

impl ResponseWording {
    fn item<'a>(&'a self, chat: &'a RunningChat, index: usize) -> Item<'a> {
        let (names, choice) = (self.names.as_deref(), &chat.answer.choices[0]);
        Item { response: &self.id, catalog: &self.catalog, names, choice, index }
    }

    fn output(&self, chat: &RunningChat) -> Vec<Value> {
        let indexes = 0..chat.answer.choices[0].blocks.len();
        indexes.map(|index| self.item(chat, index).finished()).collect()
    }

    fn response(&self, status: &str, output: &[Value]) -> Value {
        let state = json!({
            "id": self.id, "object": "response", "status": status, "output": output,
            "error": null, "incomplete_details": null, "usage": null,
        });
        joined(state, serde_json::from_str(&self.head).unwrap_or_default())
    }

    /// The final response. It is stored before the client can learn that it is finished.
    fn finish(&mut self, chat: &RunningChat) -> Value {
        let (output, meter) = (self.output(chat), &chat.answer.meter);
        let mut response = joined(self.response("completed", &output), chat.report());
        if chat.answer.choices[0].finish == Some(ChatFinish::Length) {
            response["status"] = "incomplete".into();
            response["incomplete_details"] = json!({ "reason": "max_output_tokens" });
        } else {
            response["completed_at"] = unix_time().into();
        }
        response["usage"] = json!({
            "input_tokens": meter.prompt,
            "input_tokens_details": { "cached_tokens": meter.cached, "cache_write_tokens": 0 },
            "output_tokens": meter.generated,
            "output_tokens_details": { "reasoning_tokens": meter.reasoning },
            "total_tokens": meter.prompt + meter.generated,
        });
        if let Some((store, scope, mut transcript)) = self.keeping.take() {
            // By way of the items, so that a chat by id has the tokens of one that is sent back.
            let items = output.into_iter().filter_map(|item| serde_json::from_value(item).ok());
            let items = items.map(|item| (Origin::Stored, item));
            input::append(&mut transcript, items.collect(), &self.catalog);
            self.storing =
                store.insert(scope, &self.id, Stored { json: response.to_string(), transcript });
        }
        response
    }
}

impl Wording for ResponseWording {
    type Frame = Event;

    fn take_condition(&mut self) -> Option<BoxFuture<'static, ()>> {
        self.storing.take()
    }

    fn whole(&mut self, chat: &RunningChat) -> String {
        self.finish(chat).to_string()
    }

    fn events(&mut self, chat: &RunningChat, step: Step) -> Vec<Event> {
        let running = |kind| (kind, json!({ "response": self.response("in_progress", &[]) }));
        let news = match step {
            Step::Begin => vec![running("response.created"), running("response.in_progress")],
            Step::Idle => vec![running("response.in_progress")],
            Step::Changed(Change::Open { block, .. }) => self.item(chat, block).opening(),
            Step::Changed(Change::Grow { block, text, scored, .. }) => {
                self.item(chat, block).growth(&text, scored).into_iter().collect()
            }
            Step::Changed(Change::Close { block, .. }) => self.item(chat, block).closing(),
            Step::Changed(Change::Prompt) | Step::Changed(Change::Finish { .. }) => Vec::new(),
            Step::End => {
                let response = self.finish(chat);
                let is_whole = response["status"] == "completed";
                let kind = if is_whole { "response.completed" } else { "response.incomplete" };
                vec![(kind, json!({ "response": response }))]
            }
            Step::Fail(error) => {
                let mut response = self.response("failed", &self.output(chat));
                let mut error = Failure(error).report()["error"].take();
                if error["code"].is_null() {
                    let is_ours = error["type"] == "server_error";
                    error["code"] = if is_ours { "server_error" } else { "invalid_prompt" }.into();
                }
                response["error"] = error;
                vec![("response.failed", json!({ "response": response }))]
            }
        };
        let number = |(kind, mut fields): (&str, Value)| {
            fields["sequence_number"] = self.events_sent.into();
            self.events_sent += 1;
            sse::typed(kind, fields)
        };
        news.into_iter().map(number).collect()
    }
}
