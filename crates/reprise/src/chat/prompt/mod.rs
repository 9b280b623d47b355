//! From a request to the chat that the model's template renders.

mod demands;
mod generic;
mod turns;

use serde_json::{Value, json};

pub use self::demands::Demands;
use self::turns::Turn;
use super::dialect::Dialect;
use crate::{Chat, ChatRequest, Error, Result, Tokenizer, Tool};

/// Where the prompt leaves the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    /// The model may begin to reason.
    Free,
    /// Reasoning is open.
    Reasoning,
    /// Reasoning is closed, or the model has none.
    Answer,
    /// The answer's text has begun.
    Continued,
}

pub struct Prompt {
    pub chat: Chat,
    /// Set if the last message is continued.
    opening: Option<Opening>,
}

impl Prompt {
    pub fn new(
        request: &ChatRequest,
        dialect: &Dialect,
        demands: &Demands,
        tokenizer: &Tokenizer,
    ) -> Result<Self> {
        let mut turns = turns::read(&request.messages)?;
        let unfinished = turns.pop_if(|last| last.role == "assistant" && last.calls.is_empty());
        let tools = request.tools.iter().map(|tool| definition(tool, demands));
        let mut tools = tools.collect::<Result<Vec<_>>>()?;
        if dialect.format.is_generic() {
            turns = generic::flatten(turns, &std::mem::take(&mut tools));
        }
        let messages = turns::write(turns::arrange(turns, demands), demands);
        let mut chat = Chat::new(messages).tools(tools);

        let enabled = request.thinking.is_on();
        if let Some(enabled) = enabled {
            chat = chat.variable("enable_thinking", enabled).variable("thinking", enabled);
        }
        let effort = request.thinking.effort.as_deref();
        let effort = match (dialect.is_harmony(), effort) {
            (true, _) if enabled == Some(false) => Some("low"),
            (true, Some("none" | "minimal")) => Some("low"),
            (true, Some("xhigh" | "max")) => Some("high"),
            _ => effort,
        };
        if let Some(effort) = effort {
            chat = chat.variable("reasoning_effort", effort);
        }
        for (name, value) in &request.variables {
            chat = chat.variable(name, value.clone());
        }
        match unfinished.filter(|turn| !turn.content.is_empty() || !turn.reasoning.is_empty()) {
            Some(turn) => Ok(Self::continuing(
                opening(&tokenizer.render_chat(&chat)?, dialect),
                chat,
                turn,
                dialect,
            )),
            None => Ok(Self { chat, opening: None }),
        }
    }

    /// Writes the start of an answer after the generation prompt, as the model would have.
    fn continuing(mut opening: Opening, mut chat: Chat, turn: Turn, dialect: &Dialect) -> Self {
        let (open, close) = (dialect.thought.open.concat(), dialect.thought.close.concat());
        let has_tags = open == "<think>";
        if opening == Opening::Free && !turn.reasoning.is_empty() {
            chat = chat.followed_by(if has_tags { "<think>\n" } else { &open }, "");
            opening = Opening::Reasoning;
        }
        if opening == Opening::Reasoning {
            chat = chat.followed_by("", turn.reasoning);
        }
        if !turn.content.is_empty() {
            if opening == Opening::Reasoning {
                chat = chat.followed_by(if has_tags { "\n</think>\n\n" } else { &close }, "");
            }
            let header = if dialect.is_harmony() { "<|channel|>final<|message|>" } else { "" };
            (chat, opening) = (chat.followed_by(header, turn.content), Opening::Continued);
        }
        Self { chat, opening: Some(opening) }
    }

    /// Whether the answer's first token continues a client's text.
    pub fn is_continued(&self) -> bool {
        self.opening.is_some_and(|opening| opening != Opening::Answer)
    }

    /// `tokens` are this prompt's.
    pub fn opening(&self, tokens: &[u32], dialect: &Dialect, tokenizer: &Tokenizer) -> Opening {
        let end = &tokens[tokens.len().saturating_sub(64)..];
        self.opening.unwrap_or_else(|| opening(&tokenizer.decode(end), dialect))
    }
}

fn opening(prompt: &str, dialect: &Dialect) -> Opening {
    let ends_with = |pieces: &[&str]| prompt.trim_end().ends_with(pieces.concat().trim_end());
    if ends_with(dialect.thought.open) {
        Opening::Reasoning
    } else if !dialect.reasons || !dialect.is_harmony() && ends_with(dialect.thought.close) {
        Opening::Answer
    } else {
        Opening::Free
    }
}

fn definition(tool: &Tool, demands: &Demands) -> Result<Value> {
    let Tool { name, description, parameters, .. } = tool;
    let is_valid = !name.is_empty() && name.chars().all(super::parse::fits_name);
    let expected = "a word with no spaces, quotes or brackets";
    Error::check("a tool's name", format_args!("{name:?}"), is_valid, expected)?;
    let mut function = json!({ "name": name });
    if description.is_some() || demands.needs_descriptions {
        function["description"] = description.as_deref().unwrap_or_default().into();
    }
    let none = json!({ "type": "object", "properties": {} });
    function["parameters"] = if parameters.is_null() { none } else { parameters.clone() };
    Ok(json!({ "type": "function", "function": function }))
}
