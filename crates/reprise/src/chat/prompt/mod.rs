//! From a request to its prompt. Agents trim, cancel and reorder, and templates were written for tidy chats.
//!
//! `demands` probes the template once. For each request, `results` and `arrange` mend the turns to suit it,
//! `write` gives them to the template, and `check` finds every text in what comes out. `render` runs
//! these steps, and tries stronger mends if they fail.

mod arrange;
mod check;
mod demands;
mod effort;
mod generic;
mod render;
mod results;
mod sample;
mod tools;
mod turn;
mod write;

use reprise_text::Prompt as Rendered;

pub use self::check::may_hold_text;
use self::check::{Check, Markers};
pub use self::demands::Demands;
use self::render::Renderer;
use self::turn::{Kind, Turn};
use super::dialect::Dialect;
use crate::{Chat, ChatRequest, Error, Result, Tokenizer};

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
    pub rendered: Rendered,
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
        let last = request.messages.iter().enumerate().next_back();
        let last = last.map(|(index, message)| Turn::read(message, index)).transpose()?;
        let unfinished = last.filter(|last| last.kind() == Kind::Answer);
        let tools = request.tools.iter().map(|tool| tools::definition(tool, demands));
        let (open, close) = (dialect.thought.open.clone(), dialect.thought.close.clone());
        let mut renderer = Renderer {
            request,
            demands,
            tokenizer,
            markers: Markers { open, close },
            is_generic: dialect.format.is_generic(),
            tools: tools.collect::<Result<_>>()?,
        };
        let finished = request.messages.len() - usize::from(unfinished.is_some());
        let (chat, rendered) = renderer.render(finished)?;
        let check = Check { prompt: rendered.text(), demands, markers: &renderer.markers };
        for (index, message) in request.messages.iter().enumerate() {
            if let Some(field) = check.unread_field(message) {
                let found = format_args!("missing in messages[{index}], which has `{field:.64}`");
                Error::check("a message's content", found, false, "the field that holds its text")?;
            }
        }
        match unfinished.filter(|turn| !turn.content.is_empty() || !turn.reasoning.is_empty()) {
            Some(turn) => {
                let opening = dialect.opening(rendered.text());
                let (chat, opening) = Self::continuing(opening, chat, turn, dialect);
                Ok(Self { rendered: tokenizer.prompt(&chat)?, opening: Some(opening) })
            }
            None => Ok(Self { rendered, opening: None }),
        }
    }

    /// Writes the start of an answer after the generation prompt, as the model would have.
    fn continuing(
        mut opening: Opening,
        mut chat: Chat,
        turn: Turn,
        dialect: &Dialect,
    ) -> (Chat, Opening) {
        let (open, close) = (dialect.thought.open.clone(), dialect.thought.close.clone());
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
            (chat, opening) =
                (chat.followed_by(&dialect.text.open, turn.content), Opening::Continued);
        }
        (chat, opening)
    }

    /// Whether the answer's first token continues a client's text.
    pub fn is_continued(&self) -> bool {
        self.opening.is_some_and(|opening| opening != Opening::Answer)
    }

    /// `tokens` are this prompt's.
    pub fn opening(&self, tokens: &[u32], dialect: &Dialect, tokenizer: &Tokenizer) -> Opening {
        let end = &tokens[tokens.len().saturating_sub(64)..];
        self.opening.unwrap_or_else(|| dialect.opening(&tokenizer.decode(end)))
    }
}
