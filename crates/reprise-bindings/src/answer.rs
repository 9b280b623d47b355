//! One choice's events, as pieces to stream and as a whole result.

use reprise::{ChatEvent, ChatFinish, Delta, Event, Finish, Token};
use serde::Serialize;
use serde_json::{Value, json};

/// What is new in an answer. The texts of one type join to the whole.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Piece {
    Reasoning {
        text: String,
    },
    Text {
        text: String,
    },
    /// A call begins, and any call before it has ended.
    ToolCall {
        id: String,
        name: String,
    },
    /// More of the latest call's arguments.
    Arguments {
        text: String,
    },
}

/// A chat's answer or a prompt's continuation, so far.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Answer {
    /// The text, without reasoning or calls.
    pub text: String,
    /// The reasoning before it.
    pub reasoning: String,
    /// The calls, in order.
    pub tool_calls: Vec<Call>,
    /// `None` until it has ended.
    pub finish_reason: Option<FinishReason>,
    /// Its tokens, counted.
    pub usage: Usage,
    /// The seed that repeats it.
    pub seed: u64,
    /// The id of each generated token.
    pub tokens: Vec<u32>,
    /// Each token's log-probability, if those were asked for.
    pub logprobs: Vec<TokenInfo>,
}

/// A call of a tool.
#[derive(Clone, Debug, Serialize)]
pub struct Call {
    /// For the `tool_call_id` of its result.
    pub id: String,
    /// The tool.
    pub name: String,
    /// The text of a JSON object, unless the answer was cut off.
    pub arguments: String,
}

/// Why an answer ended, in OpenAI's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum FinishReason {
    Stop,
    Length,
    ToolCalls,
}

/// Counts of tokens. The cached ones are among the prompt's, and the reasoning's among the completion's.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[allow(missing_docs)]
pub struct Usage {
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub completion_tokens: usize,
    pub reasoning_tokens: usize,
}

/// A generated token.
#[derive(Clone, Debug, Serialize)]
pub struct TokenInfo {
    /// Its id.
    pub id: u32,
    /// The text that came with it.
    pub text: String,
    /// Its log-probability, if that was asked for.
    pub logprob: Option<f32>,
    /// The likeliest ids in its place with their log-probabilities, best first.
    pub alternatives: Vec<(u32, f32)>,
}

impl From<&Token> for TokenInfo {
    fn from(token: &Token) -> Self {
        let alternatives = token.alternatives().iter().map(|a| (a.token, a.logprob)).collect();
        Self { id: token.id(), text: token.text().into(), logprob: token.logprob(), alternatives }
    }
}

impl From<Finish> for FinishReason {
    fn from(finish: Finish) -> Self {
        if finish == Finish::Length { Self::Length } else { Self::Stop }
    }
}

impl Answer {
    /// An empty answer to a prompt of so many tokens.
    pub fn new(prompt_tokens: usize, seed: u64) -> Self {
        Self { usage: Usage { prompt_tokens, ..Usage::default() }, seed, ..Self::default() }
    }

    /// Takes an event of [`reprise::Engine::chat`].
    pub fn push_chat(&mut self, event: ChatEvent) -> Option<Piece> {
        match event {
            ChatEvent::Prompt { cached, .. } => self.usage.cached_tokens = cached,
            ChatEvent::Token { token, is_reasoning, .. } => {
                self.count(&token);
                self.usage.reasoning_tokens += usize::from(is_reasoning);
            }
            ChatEvent::Delta { delta, .. } => return self.add(delta),
            ChatEvent::Finished { reason, .. } => {
                self.finish_reason = Some(match reason {
                    ChatFinish::Length => FinishReason::Length,
                    ChatFinish::ToolCalls => FinishReason::ToolCalls,
                    _ => FinishReason::Stop,
                });
            }
            _ => {}
        }
        None
    }

    /// Takes an event of [`reprise::Engine::submit`].
    pub fn push_event(&mut self, event: Event) -> Option<Piece> {
        match event {
            Event::Prompt { cached, .. } => self.usage.cached_tokens = cached,
            Event::Token { token, .. } => return self.push_token(&token),
            Event::Finished { reason, .. } => self.finish_reason = Some(reason.into()),
            _ => {}
        }
        None
    }

    /// Takes a token of [`reprise::Context::generate`].
    pub fn push_token(&mut self, token: &Token) -> Option<Piece> {
        self.count(token);
        if token.text().is_empty() { None } else { self.add(Delta::Text(token.text().into())) }
    }

    /// The assistant's turn in OpenAI's shape, to go on with the chat.
    pub fn message(&self) -> Value {
        let mut message = json!({ "role": "assistant", "content": self.text });
        if !self.reasoning.is_empty() {
            message["reasoning_content"] = json!(self.reasoning);
        }
        if !self.tool_calls.is_empty() {
            let calls = self.tool_calls.iter().map(|Call { id, name, arguments }| {
                json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } })
            });
            message["tool_calls"] = calls.collect();
        }
        message
    }

    fn count(&mut self, token: &Token) {
        self.usage.completion_tokens += 1;
        self.tokens.push(token.id());
        if token.logprob().is_some() {
            self.logprobs.push(token.into());
        }
    }

    fn add(&mut self, delta: Delta) -> Option<Piece> {
        match delta {
            Delta::Reasoning(text) => {
                self.reasoning += &text;
                Some(Piece::Reasoning { text })
            }
            Delta::Text(text) => {
                self.text += &text;
                Some(Piece::Text { text })
            }
            Delta::Call(name) => {
                // A chat's prompt grows with each turn, so the ids differ, yet a run can be repeated.
                let id = format!("call_{}_{}", self.usage.prompt_tokens, self.tool_calls.len());
                let arguments = String::new();
                self.tool_calls.push(Call { id: id.clone(), name: name.clone(), arguments });
                Some(Piece::ToolCall { id, name })
            }
            Delta::Arguments(text) => {
                self.tool_calls.last_mut()?.arguments += &text;
                Some(Piece::Arguments { text })
            }
            _ => None,
        }
    }
}
