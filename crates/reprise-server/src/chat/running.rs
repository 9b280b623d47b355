//! A chat that the engine is answering.

use futures_util::stream::{self, BoxStream, StreamExt};
use reprise::{ChatEvent, ChatRequest};
use reprise_surface::answer::{Answer, Change, Update};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::receipt;
use crate::scope::Scope;
use crate::service::Service;

/// The answer so far, what its reply says about it, and the events that are still to come.
pub struct RunningChat {
    pub answer: Answer,
    pub model: String,
    pub fingerprint: String,
    /// The prompt, if token ids were asked for.
    pub prompt_ids: Option<Vec<u32>>,
    events: BoxStream<'static, Result<ChatEvent>>,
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
    pub fn start(
        service: &Service,
        fields: &mut Fields<'_>,
        mut request: ChatRequest,
        scope: Scope,
    ) -> Result<Self> {
        let has_ids = fields.take("return_token_ids")?.unwrap_or(false);
        request.scope = scope.0;
        // The clock starts before the prompt is encoded, since the client waits for that too.
        let mut chat = Self::new(service, request.choices);
        let chatting = service.chat(&request)?;
        chat.answer.seed = chatting.seed;
        chat.answer.meter.prompt = chatting.prompt.len();
        chat.prompt_ids = has_ids.then_some(chatting.prompt);
        chat.events = chatting.events;
        Ok(chat)
    }

    /// One that fails as soon as it has begun.
    pub fn failing(service: &Service, error: Error) -> Self {
        Self { events: stream::iter([Err(error)]).boxed(), ..Self::new(service, 1) }
    }

    fn new(service: &Service, choices: usize) -> Self {
        let mut answer = Answer::new(0, choices, 0);
        answer.new_call_id = Some(|| receipt::new_id("call_"));
        Self {
            answer,
            model: service.name.clone(),
            fingerprint: receipt::fingerprint(service),
            prompt_ids: None,
            events: stream::empty().boxed(),
        }
    }

    /// Signed, as OpenAI's are, so that a negative seed comes back as it was sent.
    pub fn seed(&self) -> i64 {
        self.answer.seed.cast_signed()
    }

    /// For the protocols that have one choice.
    pub fn receipt(&self) -> Value {
        let mut receipt = json!({
            "seed": self.seed(),
            "system_fingerprint": self.fingerprint,
            "timings": receipt::timings(&self.answer.meter),
        });
        if let Some(prompt) = &self.prompt_ids {
            receipt["prompt_token_ids"] = json!(prompt);
            receipt["token_ids"] = json!(self.answer.choices[0].ids);
        }
        receipt
    }

    /// Waits for an event, and records it.
    pub(super) async fn advance(&mut self) -> Vec<Step> {
        match self.events.next().await {
            None => vec![Step::End],
            Some(Err(error)) => vec![Step::Fail(error)],
            Some(Ok(event)) => {
                self.answer.record(Update::Chat(event)).into_iter().map(Step::Changed).collect()
            }
        }
    }
}
