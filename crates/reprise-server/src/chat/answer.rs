//! An answer as it grows, in blocks of reasoning, text and calls. Streams and whole replies are both worded
//! from this one record, so they agree.

use std::ops::Range;

use futures_util::stream::{self, BoxStream, StreamExt};
use reprise::{ChatEvent, ChatFinish, ChatRequest, Delta, Token};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::receipt::{self, Meter};
use crate::scope::Scope;
use crate::service::Service;

pub struct Answer {
    pub model: String,
    pub fingerprint: String,
    /// Signed, as OpenAI's are, so that a negative seed comes back as it was sent.
    pub seed: i64,
    /// The prompt, if token ids were asked for.
    pub prompt_ids: Option<Vec<u32>>,
    pub meter: Meter,
    pub choices: Vec<Choice>,
    events: BoxStream<'static, Result<ChatEvent>>,
}

#[derive(Clone, Default)]
pub struct Choice {
    pub blocks: Vec<Block>,
    pub ids: Vec<u32>,
    /// The same tokens, if their log-probabilities were asked for.
    pub scored: Vec<Token>,
    pub finish: Option<ChatFinish>,
}

#[derive(Clone)]
pub struct Block {
    pub kind: Kind,
    /// For a call, its arguments.
    pub text: String,
    /// The scored tokens that led to it.
    pub scored: Range<usize>,
}

#[derive(Clone, PartialEq)]
pub enum Kind {
    Reasoning,
    Text,
    Call { id: String, name: String },
}

/// What a stream has to tell. Blocks do not overlap.
pub enum Step {
    Begin,
    /// The prompt has been processed.
    Prompt,
    Open {
        choice: usize,
        block: usize,
    },
    Grow {
        choice: usize,
        block: usize,
        text: String,
        scored: Range<usize>,
    },
    Close {
        block: usize,
    },
    Finish {
        choice: usize,
        scored: Range<usize>,
    },
    /// Nothing has been sent for a while.
    Idle,
    End,
    /// Comes in place of the end.
    Fail(Error),
}

impl Answer {
    pub fn start(
        service: &Service,
        fields: &mut Fields<'_>,
        mut request: ChatRequest,
        scope: Scope,
    ) -> Result<Self> {
        let has_ids = fields.take("return_token_ids")?.unwrap_or(false);
        request.scope = scope.0;
        let mut answer = Self::new(service, request.choices);
        let chatting = service.chat(&request)?;
        answer.seed = chatting.seed.cast_signed();
        answer.meter.prompt = chatting.prompt.len();
        answer.prompt_ids = has_ids.then_some(chatting.prompt);
        answer.events = chatting.events;
        Ok(answer)
    }

    /// One that fails as soon as it has begun.
    pub fn failing(service: &Service, error: Error) -> Self {
        Self { events: stream::iter([Err(error)]).boxed(), ..Self::new(service, 1) }
    }

    fn new(service: &Service, choices: usize) -> Self {
        Self {
            model: service.name.clone(),
            fingerprint: receipt::fingerprint(service),
            seed: 0,
            prompt_ids: None,
            meter: Meter::start(0, choices),
            choices: vec![Choice::default(); choices],
            events: stream::empty().boxed(),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.choices.iter().all(|choice| choice.finish.is_some())
    }

    /// For the protocols that have one choice.
    pub fn receipt(&self) -> Value {
        let mut receipt = json!({
            "seed": self.seed,
            "system_fingerprint": self.fingerprint,
            "timings": self.meter.timings(),
        });
        if let Some(prompt) = &self.prompt_ids {
            receipt["prompt_token_ids"] = json!(prompt);
            receipt["token_ids"] = json!(self.choices[0].ids);
        }
        receipt
    }

    /// Waits for an event, and records it.
    pub(super) async fn advance(&mut self) -> Vec<Step> {
        match self.events.next().await {
            None => vec![Step::End],
            Some(Err(error)) => vec![Step::Fail(error)],
            Some(Ok(ChatEvent::Prompt { cached, .. })) => {
                self.meter.count_prompt(cached);
                vec![Step::Prompt]
            }
            Some(Ok(ChatEvent::Token { choice, token, is_reasoning, .. })) => {
                self.meter.count_token(is_reasoning);
                self.choices[choice].ids.push(token.id());
                self.choices[choice].scored.extend(token.logprob().map(|_| token));
                Vec::new()
            }
            Some(Ok(ChatEvent::Delta { choice, delta, .. })) => {
                self.choices[choice].extend(choice, delta)
            }
            Some(Ok(ChatEvent::Finished { choice, reason, .. })) => {
                let own = &mut self.choices[choice];
                own.finish = Some(reason);
                let finish = Step::Finish { choice, scored: own.unclaimed() };
                own.close().into_iter().chain([finish]).collect()
            }
            Some(Ok(_)) => Vec::new(),
        }
    }
}

impl Choice {
    fn extend(&mut self, choice: usize, delta: Delta) -> Vec<Step> {
        let (kind, text) = match delta {
            Delta::Reasoning(text) => (Some(Kind::Reasoning), text),
            Delta::Text(text) => (Some(Kind::Text), text),
            Delta::Call(name) => {
                (Some(Kind::Call { id: receipt::new_id("call_"), name }), String::new())
            }
            Delta::Arguments(text) => (None, text),
            _ => return Vec::new(),
        };
        let (mut steps, scored) = (Vec::new(), self.unclaimed());
        if let Some(kind) = kind
            && self.blocks.last().is_none_or(|block| block.kind != kind)
        {
            steps.extend(self.close());
            steps.push(Step::Open { choice, block: self.blocks.len() });
            let scored = scored.start..scored.start;
            self.blocks.push(Block { kind, text: String::new(), scored });
        }
        if let Some(last) = self.blocks.last_mut().filter(|_| !text.is_empty()) {
            last.text.push_str(&text);
            last.scored.end = scored.end;
            steps.push(Step::Grow { choice, block: self.blocks.len() - 1, text, scored });
        }
        steps
    }

    fn close(&self) -> Option<Step> {
        Some(Step::Close { block: self.blocks.len().checked_sub(1)? })
    }

    /// The scored tokens that have added nothing to a block yet.
    fn unclaimed(&self) -> Range<usize> {
        self.blocks.last().map_or(0, |block| block.scored.end)..self.scored.len()
    }
}
