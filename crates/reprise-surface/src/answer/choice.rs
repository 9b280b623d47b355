//! One of an answer's choices, as blocks of reasoning, text and calls.

use std::ops::Range;

use reprise::{ChatFinish, Receipt, Token};
use serde_json::{Value, json};

use super::Change;

/// What one choice has said so far.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// Its reasoning, text and calls, in the order in which they came.
    pub blocks: Vec<Block>,
    /// The id of each generated token.
    pub ids: Vec<u32>,
    /// The same tokens, if their log-probabilities were asked for.
    pub scored: Vec<Token>,
    /// How many of the tokens were reasoning.
    pub reasoning_tokens: usize,
    /// `None` until it has ended.
    pub finish: Option<ChatFinish>,
    /// Once it has ended, if one was asked for.
    pub receipt: Option<Receipt>,
}

/// A stretch of reasoning or text, or one call.
#[derive(Clone, Debug)]
pub struct Block {
    /// Which of these it is.
    pub kind: Kind,
    /// For a call, its arguments.
    pub text: String,
    /// The scored tokens that led to it.
    pub scored: Range<usize>,
}

/// What a block holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Reasoning.
    Reasoning,
    /// Text for the user.
    Text,
    /// A call of a tool.
    Call {
        /// What the call's result refers to.
        id: String,
        /// The tool.
        name: String,
    },
}

impl Block {
    /// Its call in OpenAI's shape, if it is one.
    pub fn call_json(&self) -> Option<Value> {
        let Kind::Call { id, name } = &self.kind else { return None };
        let function = json!({ "name": name, "arguments": self.text });
        Some(json!({ "id": id, "type": "function", "function": function }))
    }
}

impl Choice {
    /// All its text, without reasoning or calls.
    pub fn text(&self) -> String {
        self.joined(&Kind::Text)
    }

    /// All its reasoning.
    pub fn reasoning(&self) -> String {
        self.joined(&Kind::Reasoning)
    }

    /// Why it ended, in OpenAI's words.
    pub fn finish_reason(&self) -> Option<&'static str> {
        self.finish.as_ref().map(|finish| match finish {
            ChatFinish::Length => "length",
            ChatFinish::ToolCalls => "tool_calls",
            _ => "stop",
        })
    }

    /// The assistant's turn in OpenAI's shape, to go on with the chat.
    pub fn message(&self) -> Value {
        let mut message = json!({ "role": "assistant", "content": self.text() });
        let reasoning = self.reasoning();
        if !reasoning.is_empty() {
            message["reasoning_content"] = reasoning.into();
        }
        let calls: Vec<_> = self.blocks.iter().filter_map(Block::call_json).collect();
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        message
    }

    fn joined(&self, kind: &Kind) -> String {
        self.blocks.iter().filter(|block| block.kind == *kind).map(|block| &*block.text).collect()
    }

    /// Begins a block, unless the latest is of this kind. `choice` is this choice's index.
    pub(super) fn open(&mut self, choice: usize, kind: Kind, changes: &mut Vec<Change>) {
        if self.blocks.last().is_none_or(|block| block.kind != kind) {
            self.close(changes);
            changes.push(Change::Open { choice, block: self.blocks.len() });
            let start = self.unclaimed().start;
            self.blocks.push(Block { kind, text: String::new(), scored: start..start });
        }
    }

    /// Adds to the latest block.
    pub(super) fn grow(&mut self, choice: usize, text: String, changes: &mut Vec<Change>) {
        let scored = self.unclaimed();
        if let Some(last) = self.blocks.last_mut() {
            last.text.push_str(&text);
            last.scored.end = scored.end;
            changes.push(Change::Grow { choice, block: self.blocks.len() - 1, text, scored });
        }
    }

    pub(super) fn end(&mut self, choice: usize, reason: ChatFinish, changes: &mut Vec<Change>) {
        self.finish = Some(reason);
        self.close(changes);
        changes.push(Change::Finish { choice, scored: self.unclaimed() });
    }

    fn close(&self, changes: &mut Vec<Change>) {
        changes.extend(self.blocks.len().checked_sub(1).map(|block| Change::Close { block }));
    }

    /// The scored tokens that have added nothing to a block yet.
    fn unclaimed(&self) -> Range<usize> {
        self.blocks.last().map_or(0, |block| block.scored.end)..self.scored.len()
    }
}
