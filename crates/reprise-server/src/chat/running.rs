//! A chat that the engine is answering.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use reprise::{ChatRequest, Finish, GenerateOptions, Request};
use reprise_surface::answer::{Answer, Change, Update};
use reprise_surface::receipt;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::fields::{Fields, joined};
use crate::log::Record;
use crate::report;
use crate::served::Served;

/// The answer so far, what its reply says about it, and the events that are still to come.
pub struct RunningChat {
    pub answer: Answer,
    pub model: String,
    pub fingerprint: String,
    /// The prompt, if token ids were asked for.
    pub prompt_ids: Option<Vec<u32>>,
    pub record: Arc<Record>,
    events: BoxStream<'static, Result<Update>>,
}

/// What a stream has to tell.
pub enum Step {
    Begin,
    Changed(Change),
    /// Nothing has been sent for a while.
    Idle,
    End,
    /// Comes in place of the end.
    Fail(Error),
}

impl RunningChat {
    pub fn start(served: &Served, fields: &mut Fields<'_>, request: ChatRequest) -> Result<Self> {
        Self::of_chat(served, request, fields.take("return_token_ids")?.unwrap_or(false))
    }

    /// With `has_ids` it keeps the prompt's tokens.
    pub fn of_chat(served: &Served, request: ChatRequest, has_ids: bool) -> Result<Self> {
        // The clock starts before the prompt is encoded, since the client waits for that too.
        let mut chat = Self::new(served, request.choices);
        let chatting = served.chat(request)?;
        chat.answer.seed = chatting.seed;
        chat.answer.meter.prompt = chatting.prompt.len();
        chat.prompt_ids = has_ids.then_some(chatting.prompt);
        chat.events = chatting.events.map_ok(Update::Chat).boxed();
        Ok(chat)
    }

    /// The continuation of a raw prompt, all of which is text.
    pub fn of_prompt(served: &Served, prompt: Vec<u32>, options: GenerateOptions) -> Result<Self> {
        let mut chat = Self::new(served, 1);
        let submitted = served.submit(&Request::new(Vec::new(), options), &[&prompt])?;
        chat.answer.seed = submitted.seeds[0];
        chat.answer.meter.prompt = prompt.len();
        chat.events = submitted.events.map_ok(|(_, event)| Update::Engine(event)).boxed();
        Ok(chat)
    }

    /// One that fails as soon as it has begun.
    pub fn failing(served: &Served, error: Error) -> Self {
        Self { events: stream::iter([Err(error)]).boxed(), ..Self::new(served, 1) }
    }

    fn new(served: &Served, choices: usize) -> Self {
        let mut answer = Answer::new(0, choices, 0);
        answer.new_call_id = Some(|| report::new_id("call_"));
        Self {
            answer,
            model: served.name.clone(),
            fingerprint: report::fingerprint(served),
            prompt_ids: None,
            record: Arc::clone(&served.record),
            events: stream::empty().boxed(),
        }
    }

    /// Signed, as OpenAI's are, so that a negative seed comes back as it was sent.
    pub fn seed(&self) -> i64 {
        self.answer.seed.cast_signed()
    }

    pub fn timings(&self) -> Value {
        report::timings(&self.answer.meter, &self.record)
    }

    /// The receipt of the one choice, as a field, if it has one.
    pub fn receipt_field(&self) -> Value {
        let receipt = self.answer.choices[0].receipt.as_ref();
        receipt.map_or(json!({}), |receipt| json!({ "receipt": receipt::to_value(receipt) }))
    }

    /// For the protocols that have one choice.
    pub fn report(&self) -> Value {
        let mut report = json!({
            "seed": self.seed(),
            "system_fingerprint": self.fingerprint,
            "timings": self.timings(),
        });
        if let Some(prompt) = &self.prompt_ids {
            report["prompt_token_ids"] = json!(prompt);
            report["token_ids"] = json!(self.answer.choices[0].ids);
        }
        joined(report, self.receipt_field())
    }

    /// Ends the one choice as a limit would, without its last so many bytes.
    pub(super) fn cut_short(&mut self, bytes: usize) {
        if let Some(block) = self.answer.choices[0].blocks.last_mut() {
            block.text.truncate(block.text.len() - bytes);
        }
        self.events = stream::iter([Ok(Update::Finished(Finish::Length, None))]).boxed();
    }

    /// Waits for an event, and records it.
    pub(super) async fn advance(&mut self) -> Vec<Step> {
        match self.events.next().await {
            None => vec![Step::End],
            Some(Err(error)) => vec![Step::Fail(error)],
            Some(Ok(update)) => self.answer.record(update).into_iter().map(Step::Changed).collect(),
        }
    }
}
