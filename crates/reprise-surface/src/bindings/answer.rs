//! An answer as pieces to stream, and as a whole.

use reprise::Token;
use serde::Serialize;
use serde_json::{Value, json};

use crate::answer::{Answer, Block, Change, Choice, Kind, Update};

/// What is new in an answer. A choice's texts of one kind join to the whole.
#[derive(Clone, Debug, Serialize)]
pub struct Piece {
    /// Which of the answer's choices has grown.
    pub choice: usize,
    /// What the text is.
    pub kind: PieceKind,
    /// The new text.
    pub text: String,
}

/// What a piece's text is. Each is serialised as the field of Python's `Chunk` that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PieceKind {
    /// More of the text.
    Text,
    /// More of the reasoning.
    Reasoning,
    /// The tool of a call that begins. Any call before it has ended.
    ToolName,
    /// More of the latest call's arguments.
    ArgumentsJson,
}

/// Records an update in `answer`, and gives the piece that it added, if any.
pub fn record(answer: &mut Answer, update: Update) -> Option<Piece> {
    answer.record(update).into_iter().find_map(|change| match change {
        Change::Open { choice, block } => match &answer.choices[choice].blocks[block].kind {
            Kind::Call { name, .. } => {
                Some(Piece { choice, kind: PieceKind::ToolName, text: name.clone() })
            }
            Kind::Reasoning | Kind::Text => None,
        },
        Change::Grow { choice, block, text, .. } => {
            let kind = match answer.choices[choice].blocks[block].kind {
                Kind::Reasoning => PieceKind::Reasoning,
                Kind::Text => PieceKind::Text,
                Kind::Call { .. } => PieceKind::ArgumentsJson,
            };
            Some(Piece { choice, kind, text })
        }
        Change::Prompt | Change::Close { .. } | Change::Finish { .. } => None,
    })
}

/// The first choice. If there are several, `choices` lists them all in the same shape.
pub fn answer_json(answer: &Answer) -> Value {
    let mut json = choice_json(answer, &answer.choices[0]);
    if answer.choices.len() > 1 {
        json["choices"] = answer.choices.iter().map(|choice| choice_json(answer, choice)).collect();
    }
    json
}

fn choice_json(answer: &Answer, choice: &Choice) -> Value {
    let mut json = json!({
        "text": choice.text(),
        "reasoning": choice.reasoning(),
        "tool_calls": Vec::from_iter(choice.blocks.iter().filter_map(call_json)),
        "finish_reason": choice.finish_reason(),
        "usage": {
            "prompt_tokens": answer.meter.prompt,
            "cached_tokens": answer.meter.cached,
            "completion_tokens": choice.ids.len(),
            "reasoning_tokens": choice.reasoning_tokens,
        },
        "seed": answer.seed,
        "tokens": choice.ids,
        "logprobs": Vec::from_iter(choice.scored.iter().map(token_json)),
        "message": choice.message(),
    });
    if let Some(receipt) = &choice.receipt {
        json["receipt"] = crate::receipt::to_value(receipt);
    }
    json
}

fn call_json(Block { kind, text, .. }: &Block) -> Option<Value> {
    let Kind::Call { id, name } = kind else { return None };
    Some(json!({ "id": id, "name": name, "arguments": text }))
}

fn token_json(token: &Token) -> Value {
    let alternatives = token.alternatives().iter().map(|best| json!([best.token, best.logprob]));
    json!({
        "id": token.id(),
        "text": token.text(),
        "logprob": token.logprob(),
        "alternatives": Vec::from_iter(alternatives),
    })
}
