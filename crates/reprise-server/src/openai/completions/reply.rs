//! From the engine's events to a reply. A whole reply is its stream's pieces joined, so the two agree.

use std::sync::Arc;

use futures_util::stream::{BoxStream, TryStreamExt};
use reprise::{Event, Finish, Receipt, Score, Token};
use reprise_surface::answer::Meter;
use serde::Serialize;
use serde_json::Value;

use super::logprobs::{Logprobs, Recorder};
use crate::error::Result;
use crate::log::Record;
use crate::openai::{Failure, Streaming, done, usage};
use crate::report::{fingerprint, new_id, timings, unix_time};
use crate::served::{Served, Submitted};
use crate::{body, sse, stream};

/// A prompt, and its text if the reply repeats that.
pub struct Source {
    pub tokens: Vec<u32>,
    pub echo: Option<String>,
}

/// What a request asks of its reply.
pub struct Shape {
    pub per_prompt: usize,
    pub logprobs: Option<usize>,
    pub has_ids: bool,
    pub streaming: Streaming,
}

pub struct Completion {
    head: Head,
    events: BoxStream<'static, Result<(usize, Event)>>,
    sources: Vec<Source>,
    seeds: Vec<i64>,
    shape: Shape,
    /// One for each choice, if log-probabilities were asked for.
    recorders: Vec<Recorder>,
    /// The tokens of each choice that has not ended.
    open: Vec<Option<Vec<u32>>>,
    meter: Meter,
    record: Arc<Record>,
    is_over: bool,
}

/// What all chunks of a reply have in common.
#[derive(Serialize)]
struct Head {
    id: String,
    object: &'static str,
    created: u64,
    model: String,
    system_fingerprint: String,
    /// Absent if each prompt drew its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    seed: Option<i64>,
}

/// A choice, or a piece of one.
#[derive(Default, Serialize)]
struct Choice {
    index: usize,
    text: String,
    logprobs: Option<Logprobs>,
    finish_reason: Option<&'static str>,
    seed: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_token_ids: Option<Vec<u32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    token_ids: Option<Vec<u32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    receipt: Option<Receipt>,
}

/// A whole reply, or a chunk of one.
#[derive(Serialize)]
struct CompletionBody<'a> {
    #[serde(flatten)]
    head: &'a Head,
    choices: &'a [Choice],
    usage: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timings: Option<Value>,
}

impl Completion {
    pub fn new(
        served: &Served,
        Submitted { seeds, events }: Submitted,
        sources: Vec<Source>,
        shape: Shape,
    ) -> Self {
        // Signed, as OpenAI's are, so that a negative seed comes back as it was sent.
        let seeds: Vec<_> = seeds.into_iter().map(u64::cast_signed).collect();
        let head = Head {
            id: new_id("cmpl-"),
            object: "text_completion",
            created: unix_time(),
            model: served.name.clone(),
            system_fingerprint: fingerprint(served),
            seed: seeds.first().copied().filter(|first| seeds.iter().all(|seed| seed == first)),
        };
        let choices = sources.len() * shape.per_prompt;
        let recorders = shape.logprobs.map_or(Vec::new(), |alternatives| {
            vec![Recorder::new(served.token_names(), alternatives); choices]
        });
        let meter = Meter::start(sources.iter().map(|source| source.tokens.len()).sum(), choices);
        let open = vec![Some(Vec::new()); choices];
        Self {
            head,
            events,
            sources,
            seeds,
            shape,
            recorders,
            open,
            meter,
            record: Arc::clone(&served.record),
            is_over: false,
        }
    }

    pub fn is_streamed(&self) -> bool {
        self.shape.streaming.is_on
    }

    /// The JSON of the whole reply.
    pub async fn whole(mut self) -> Result<String> {
        let empty = |index| {
            let logprobs = self.recorders.get(index).map(|_| Logprobs::default());
            Choice { logprobs, ..self.piece(index) }
        };
        let mut choices: Vec<_> = (0..self.open.len()).map(empty).collect();
        while let Some(pieces) = self.advance().await? {
            for piece in pieces {
                let choice = &mut choices[piece.index];
                choice.text.push_str(&piece.text);
                choice.finish_reason = piece.finish_reason;
                choice.prompt_token_ids = piece.prompt_token_ids;
                choice.token_ids = piece.token_ids;
                choice.receipt = piece.receipt;
                if let Some((logprobs, more)) = choice.logprobs.as_mut().zip(piece.logprobs) {
                    logprobs.extend(more);
                }
            }
        }
        Ok(self.json(&choices, true))
    }

    /// What the next event adds to the choices.
    async fn advance(&mut self) -> Result<Option<Vec<Choice>>> {
        let Some((prompt, event)) = self.events.try_next().await? else { return Ok(None) };
        let first = prompt * self.shape.per_prompt;
        Ok(Some(match event {
            Event::Prompt { cached, scores, .. } => {
                self.meter.count_prompt(cached);
                (first..first + self.shape.per_prompt)
                    .map_while(|index| self.echo(index, &scores))
                    .collect()
            }
            Event::Token { choice, token, .. } => {
                self.meter.count_token(&token, false);
                self.open[first + choice].get_or_insert_default().push(token.id());
                self.token(first + choice, &token).into_iter().collect()
            }
            Event::Finished { choice, reason, receipt, .. } => vec![Choice {
                receipt,
                finish_reason: Some(if reason == Finish::Length { "length" } else { "stop" }),
                prompt_token_ids: self.shape.has_ids.then(|| self.sources[prompt].tokens.clone()),
                token_ids: self.open[first + choice].take().filter(|_| self.shape.has_ids),
                ..self.piece(first + choice)
            }],
            _ => Vec::new(),
        }))
    }

    fn echo(&mut self, index: usize, scores: &[Score]) -> Option<Choice> {
        let source = &self.sources[index / self.shape.per_prompt];
        let text = source.echo.clone()?;
        let recorder = self.recorders.get_mut(index);
        let logprobs = recorder.map(|recorder| recorder.prompt(&text, &source.tokens, scores));
        Some(Choice { text, logprobs, ..self.piece(index) })
    }

    fn token(&mut self, index: usize, token: &Token) -> Option<Choice> {
        let logprobs = self.recorders.get_mut(index).map(|recorder| recorder.token(token));
        let has_news = logprobs.is_some() || !token.text().is_empty();
        has_news.then(|| Choice { text: token.text().into(), logprobs, ..self.piece(index) })
    }

    fn piece(&self, index: usize) -> Choice {
        Choice { index, seed: self.seeds[index / self.shape.per_prompt], ..Choice::default() }
    }

    fn json(&self, choices: &[Choice], is_last: bool) -> String {
        let Streaming { is_on, has_usage } = self.shape.streaming;
        let usage = (is_last && (has_usage || !is_on)).then(|| usage(&self.meter));
        let timings = is_last.then(|| timings(&self.meter, &self.record));
        body::json_text(&CompletionBody { head: &self.head, choices, usage, timings })
    }
}

impl stream::Source for Completion {
    type Frame = sse::Event;

    /// An error ends the stream, and cancels the other choices.
    async fn next(&mut self) -> Option<Vec<sse::Event>> {
        if self.is_over {
            return None;
        }
        let pieces = self.advance().await;
        self.is_over = !matches!(pieces, Ok(Some(_)));
        let has_usage = self.shape.streaming.has_usage;
        Some(match pieces {
            Ok(Some(pieces)) => {
                let is_last = !has_usage && self.open.iter().all(Option::is_none);
                pieces.chunks(1).map(|piece| sse::data(self.json(piece, is_last))).collect()
            }
            Ok(None) if has_usage => vec![sse::data(self.json(&[], true)), done()],
            Ok(None) => vec![done()],
            Err(error) => Failure(error).events(),
        })
    }

    fn keep_alive(&mut self) -> Vec<sse::Event> {
        let open = self.open.iter().position(Option::is_some);
        open.map(|index| sse::data(self.json(&[self.piece(index)], false))).into_iter().collect()
    }
}
