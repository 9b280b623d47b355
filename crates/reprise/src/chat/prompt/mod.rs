//! From a request to its prompt. Agents trim, cancel and reorder, and templates were written for tidy chats.
//!
//! `demands` probes the template once. For each request, `results` and `arrange` mend the turns to suit it,
//! `write` gives them to the template, and `check` finds every text in what comes out, and `locate` where.
//! `render` runs these steps, and tries stronger mends if they fail.

mod arrange;
mod check;
mod demands;
mod effort;
mod generic;
mod locate;
mod render;
mod results;
mod sample;
mod tools;
mod turn;
mod write;

use std::ops::Range;

use reprise_text::Prompt as Rendered;

pub use self::check::may_hold_text;
use self::check::{Check, Markers};
pub use self::demands::Demands;
use self::render::{Renderer, Rendering};
use self::turn::{Kind, Turn};
use super::Section;
use super::dialect::Dialect;
use super::picture::{Picture, Pictures};
use crate::vision::Sight;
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
    pub opening: Option<Opening>,
    pub pictures: Vec<Picture>,
    /// The text that stands for each picture, in order, and that picture's number.
    pub places: Vec<(Range<usize>, usize)>,
    pub sections: Vec<Section>,
}

impl Prompt {
    pub fn new(
        request: &ChatRequest,
        dialect: &Dialect,
        demands: &Demands,
        tokenizer: &Tokenizer,
        sight: Result<&Sight, &str>,
    ) -> Result<Self> {
        let (pictures, messages) = Pictures::take(request, sight)?;
        let tools = request.tools.iter().map(|tool| tools::definition(tool, demands));
        let (open, close) = (dialect.thought.open.clone(), dialect.thought.close.clone());
        let mut renderer = Renderer {
            request,
            messages: &messages,
            pictures: &pictures,
            marker: sight.ok().filter(|_| !pictures.all.is_empty()).map(|it| it.files.marker()),
            demands,
            tokenizer,
            markers: Markers { open, close },
            is_generic: dialect.format.is_generic(),
            tools: tools.collect::<Result<_>>()?,
        };
        // The template gets the user's pictures as parts, and writes them as the model knows them. If it cannot, their
        // marks pass through it as text, as those in other turns always do.
        let prompt = match Self::render(&mut renderer, dialect) {
            Err(_) if renderer.marker.take().is_some() => Self::render(&mut renderer, dialect),
            other => other,
        };
        Ok(Self { pictures: pictures.all, ..prompt? })
    }

    /// Leaves out the pictures themselves.
    fn render(renderer: &mut Renderer<'_>, dialect: &Dialect) -> Result<Self> {
        let Renderer { messages, demands, tokenizer, .. } = *renderer;
        let last = messages.iter().enumerate().next_back();
        let last = last.map(|(index, message)| Turn::read(message, index)).transpose()?;
        let unfinished = last.filter(|last| last.kind() == Kind::Answer);
        let finished = messages.len() - usize::from(unfinished.is_some());
        let Rendering { chat, mut rendered, listed, mut sections } = renderer.render(finished)?;
        let check = Check { prompt: rendered.text(), demands, markers: &renderer.markers };
        for (index, message) in messages.iter().enumerate() {
            if let Some(field) = check.unread_field(message) {
                let found = format_args!("missing in messages[{index}], which has `{field:.64}`");
                Error::check("a message's content", found, false, "the field that holds its text")?;
            }
        }
        let mut opening = None;
        if let Some(turn) =
            unfinished.filter(|it| !it.content.is_empty() || !it.reasoning.is_empty())
        {
            let (chat, continued) =
                Self::continuing(dialect.opening(rendered.text()), chat, turn, dialect);
            let start = rendered.text().len();
            (rendered, opening) = (tokenizer.prompt(&chat)?, Some(continued));
            let place = super::Place::Message(renderer.request.name_of(finished));
            sections.push(Section { place, range: start..rendered.text().len() });
        }
        let places = renderer.places(&rendered, listed)?;
        Ok(Self { rendered, opening, pictures: Vec::new(), places, sections })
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
}
