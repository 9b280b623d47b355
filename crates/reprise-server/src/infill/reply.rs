//! A suggestion as llama.cpp words it.

use reprise::ChatFinish;
use reprise_surface::answer::Change;
use serde_json::{Map, Value, json};

use super::cut::Cut;
use crate::chat::{RunningChat, Step, Wording};
use crate::fields::joined;
use crate::openai::Failure;
use crate::sse::{self, Event};

pub struct InfillWording {
    cut: Cut,
    /// The paths of the fields to send, or none for all.
    wanted: Vec<String>,
}

impl InfillWording {
    pub fn new(cut: Cut, wanted: Vec<String>) -> Self {
        Self { cut, wanted }
    }

    fn last(&self, chat: &RunningChat, content: &str) -> String {
        let (choice, meter) = (&chat.answer.choices[0], &chat.answer.meter);
        let reply = json!({
            "content": content,
            "stop": true,
            "stop_type": if choice.finish == Some(ChatFinish::Length) { "limit" } else { "eos" },
            "model": chat.model,
            "tokens_evaluated": meter.prompt,
            "tokens_predicted": meter.generated,
            "tokens_cached": meter.cached,
            "truncated": false,
        });
        let reply = joined(reply, chat.report());
        if self.wanted.is_empty() {
            return reply.to_string();
        }
        let field =
            |path: &String| Some((path.clone(), reply.pointer(&format!("/{path}"))?.clone()));
        Value::from(self.wanted.iter().filter_map(field).collect::<Map<_, _>>()).to_string()
    }
}

impl Wording for InfillWording {
    type Frame = Event;

    fn ends_within<'a>(&mut self, chat: &RunningChat, text: &'a str) -> Option<&'a str> {
        self.cut.find(text, chat.answer.meter.decode_time())
    }

    fn whole(&mut self, chat: &RunningChat) -> String {
        self.last(chat, &chat.answer.choices[0].text())
    }

    fn events(&mut self, chat: &RunningChat, step: Step) -> Vec<Event> {
        let piece = |text: &str| json!({ "content": text, "stop": false }).to_string();
        let data = match step {
            Step::Changed(Change::Grow { text, .. }) => piece(&text),
            Step::Idle => piece(""),
            Step::End => self.last(chat, ""),
            Step::Fail(error) => Failure(error).report().to_string(),
            Step::Begin | Step::Changed(_) => return Vec::new(),
        };
        vec![sse::data(data)]
    }
}
