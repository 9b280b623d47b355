//! From the engine's events to a reply. A whole reply is its stream's pieces joined, so the two agree.

use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use reprise::{Event, Score, Token};
use serde::Serialize;
use serde_json::Value;

use super::logprobs::{Logprobs, Recorder};
use crate::body;
use crate::error::Result;
use crate::openai::{Usage, finish_reason, new_id, unix_time};
use crate::service::{Service, Submitted};

/// A prompt, and its text if the reply repeats that.
pub struct Source {
    pub tokens: Vec<u32>,
    pub echo: Option<String>,
}

pub struct Completion {
    head: Head,
    events: BoxStream<'static, Result<(usize, Event)>>,
    sources: Vec<Source>,
    seeds: Vec<i64>,
    per_prompt: usize,
    /// One for each choice, if log-probabilities were asked for.
    recorders: Vec<Recorder>,
    usage: Usage,
}

/// What all chunks of a reply have in common.
#[derive(Serialize)]
struct Head {
    id: String,
    object: &'static str,
    created: u64,
    model: String,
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
}

/// A whole reply, or a chunk of one.
#[derive(Serialize)]
struct Reply<'a> {
    #[serde(flatten)]
    head: &'a Head,
    choices: &'a [Choice],
    usage: Option<Value>,
}

impl Completion {
    pub fn new(
        service: &Service,
        Submitted { seeds, events }: Submitted,
        sources: Vec<Source>,
        per_prompt: usize,
        logprobs: Option<usize>,
    ) -> Self {
        // Signed, as OpenAI's are, so that a negative seed comes back as it was sent.
        let seeds: Vec<_> = seeds.into_iter().map(u64::cast_signed).collect();
        let head = Head {
            id: new_id("cmpl"),
            object: "text_completion",
            created: unix_time(),
            model: service.name.clone(),
            seed: seeds.first().copied().filter(|first| seeds.iter().all(|seed| seed == first)),
        };
        let recorders = logprobs.map_or(Vec::new(), |alternatives| {
            vec![Recorder::new(service.token_names(), alternatives); sources.len() * per_prompt]
        });
        Self { head, events, sources, seeds, per_prompt, recorders, usage: Usage::default() }
    }

    /// The JSON of the whole reply.
    pub async fn whole(mut self) -> Result<String> {
        let empty = |index| {
            let logprobs = self.recorders.get(index).map(|_| Logprobs::default());
            Choice { logprobs, ..self.piece(index) }
        };
        let mut choices: Vec<_> = (0..self.sources.len() * self.per_prompt).map(empty).collect();
        while let Some(pieces) = self.next().await? {
            for piece in pieces {
                let choice = &mut choices[piece.index];
                choice.text.push_str(&piece.text);
                choice.finish_reason = piece.finish_reason;
                if let Some((logprobs, more)) = choice.logprobs.as_mut().zip(piece.logprobs) {
                    logprobs.extend(more);
                }
            }
        }
        Ok(self.json(&choices, Some(self.usage)))
    }

    /// The JSON of each chunk. An error ends the stream, and cancels the other choices.
    pub fn chunks(self, has_usage: bool) -> impl Stream<Item = Result<String>> {
        let batches = stream::try_unfold(Some(self), move |completion| async move {
            let Some(mut completion) = completion else { return Result::<_>::Ok(None) };
            Ok(match completion.next().await? {
                Some(pieces) => {
                    let chunks = pieces.chunks(1).map(|piece| completion.json(piece, None));
                    Some((chunks.collect(), Some(completion)))
                }
                None => {
                    has_usage.then(|| (vec![completion.json(&[], Some(completion.usage))], None))
                }
            })
        });
        batches.map_ok(|chunks| stream::iter(chunks).map(Ok)).try_flatten()
    }

    /// What the next event adds to the choices.
    async fn next(&mut self) -> Result<Option<Vec<Choice>>> {
        let Some((prompt, event)) = self.events.try_next().await? else { return Ok(None) };
        let first = prompt * self.per_prompt;
        Ok(Some(match event {
            Event::Prompt { cached, scores, .. } => {
                self.usage.prompt += self.sources[prompt].tokens.len();
                self.usage.cached += cached;
                (first..first + self.per_prompt)
                    .map_while(|index| self.echo(index, &scores))
                    .collect()
            }
            Event::Token { choice, token, .. } => {
                self.usage.completion += 1;
                self.token(first + choice, &token).into_iter().collect()
            }
            Event::Finished { choice, reason, .. } => {
                let finish_reason = Some(finish_reason(reason));
                vec![Choice { finish_reason, ..self.piece(first + choice) }]
            }
            _ => Vec::new(),
        }))
    }

    fn echo(&mut self, index: usize, scores: &[Score]) -> Option<Choice> {
        let source = &self.sources[index / self.per_prompt];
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
        Choice { index, seed: self.seeds[index / self.per_prompt], ..Choice::default() }
    }

    fn json(&self, choices: &[Choice], usage: Option<Usage>) -> String {
        body::json_text(&Reply { head: &self.head, choices, usage: usage.map(Usage::to_json) })
    }
}
