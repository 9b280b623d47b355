//! Renders a chat, and tries stronger mends if the template fails on it or loses a text.
//!
//! Probes foresee what a template does with each kind of turn, but not what it does with each text or
//! schema. A stronger mend begins at the message at fault, so the tokens before that stay cached.

use std::ops::Range;

use reprise_text::Prompt as Rendered;
use serde_json::Value;

use super::check::{Check, Markers};
use super::turn::{Kind, Origin, Turn};
use super::{Demands, arrange, generic, locate, results, tools, write};
use crate::chat::picture::Pictures;
use crate::chat::{Place, Section};
use crate::{Chat, ChatRequest, Error, Message, Result, TextError, Tokenizer};

pub struct Renderer<'a> {
    pub request: &'a ChatRequest,
    /// The request's, with a mark for each of the pictures.
    pub messages: &'a [Message],
    pub pictures: &'a Pictures,
    /// What the template writes for a picture, if it is given the user's as parts.
    pub marker: Option<&'static str>,
    pub demands: &'a Demands,
    pub tokenizer: &'a Tokenizer,
    pub markers: Markers,
    pub is_generic: bool,
    /// The tools' definitions.
    pub tools: Vec<Value>,
}

pub struct Rendering {
    /// As the template got it.
    pub chat: Chat,
    pub rendered: Rendered,
    /// The numbers of the pictures that it got as parts.
    pub listed: Vec<usize>,
    pub sections: Vec<Section>,
}

/// The mends that only a failure calls for.
#[derive(Clone, Copy, Default)]
struct Mends {
    /// The system text lists the tools.
    lists_tools: bool,
    /// From this message of the client's on, the template finds no markup in a text.
    verbatim_from: Option<usize>,
    /// From this one on, all turns are plain text of the user's or the assistant's.
    plain_from: Option<usize>,
}

enum Failure {
    Template(TextError),
    LostTurn(Origin),
    LostTools,
}

impl Renderer<'_> {
    /// Renders the request's first `count` messages.
    pub fn render(&mut self, count: usize) -> Result<Rendering> {
        let (mut mends, mut has_simplified) = (Mends::default(), false);
        loop {
            let (origin, refusal) = match self.attempt(count, mends)? {
                Ok(rendered) => return Ok(rendered),
                Err(Failure::LostTools) => {
                    mends.lists_tools = true;
                    continue;
                }
                Err(Failure::LostTurn(origin)) => (origin, None),
                Err(Failure::Template(error)) if self.takes_tools(&self.tools) => {
                    (self.first_refused(count, mends)?, Some(error))
                }
                // No message is at fault.
                Err(Failure::Template(error)) if has_simplified || self.is_generic => {
                    return Err(error.into());
                }
                Err(Failure::Template(_)) => {
                    let renders = |tool: &Value| self.takes_tools(std::slice::from_ref(tool));
                    self.tools = self.tools.iter().map(|t| tools::simplify(t, renders)).collect();
                    has_simplified = true;
                    continue;
                }
            };
            match mends {
                Mends { verbatim_from: None, .. } => mends.verbatim_from = Some(origin.first),
                Mends { plain_from: None, .. } => mends.plain_from = Some(origin.first),
                Mends { plain_from: Some(1..), .. } | Mends { verbatim_from: Some(1..), .. } => {
                    (mends.verbatim_from, mends.plain_from) = (Some(0), Some(0));
                }
                _ => return Err(self.error(origin, refusal)),
            }
        }
    }

    /// The outer error is one that no mend can help, such as a spent budget.
    fn attempt(&self, count: usize, mends: Mends) -> Result<Result<Rendering, Failure>> {
        // The turns are made again for the check, so that their texts are not held while the template copies them.
        let chat = self.write(&self.mend(count, mends)?, mends);
        let rendered = match self.tokenizer.prompt(&chat) {
            Ok(rendered) => rendered,
            Err(error @ (TextError::Template(_) | TextError::ChatRefused(_))) => {
                return Ok(Err(Failure::Template(error)));
            }
            Err(error) => return Err(error.into()),
        };
        let check =
            Check { prompt: rendered.text(), demands: self.demands, markers: &self.markers };
        let (mut turns, mut listed) = (self.mend(count, mends)?, Vec::new());
        for turn in turns.iter_mut().filter(|turn| self.has_parts(turn)) {
            listed.extend(self.pictures.marks(&turn.content).map(|(_, number)| number));
            turn.content = self.pictures.split(&turn.content).join("\n");
        }
        let mut sections = Vec::new();
        if !self.demands.ignores_messages {
            if let Some(origin) = check.first_lost(&turns) {
                return Ok(Err(Failure::LostTurn(origin)));
            }
            let is_listed = self.is_generic || mends.lists_tools;
            if !is_listed && !check.has_tools(&self.tools) {
                return Ok(Err(Failure::LostTools));
            }
            sections = self.sections(&check, &turns, is_listed);
        }
        Ok(Ok(Rendering { chat, rendered, listed, sections }))
    }

    fn sections(&self, check: &Check<'_>, turns: &[Turn], is_listed: bool) -> Vec<Section> {
        let ranges = locate::turns(check, turns);
        let tools = self.request.tools.iter().map(|tool| Place::Tool(tool.name.clone()));
        let tools = tools.zip(locate::tools(check, &self.tools, &ranges, is_listed));
        let messages =
            turns.iter().map(|turn| Place::Message(self.name_of(turn.origin))).zip(ranges);
        tools.chain(messages).map(|(place, range)| Section { place, range }).collect()
    }

    /// Whether the template gets a turn as a list of texts and pictures.
    fn has_parts(&self, turn: &Turn) -> bool {
        self.marker.is_some()
            && turn.kind() == Kind::User
            && self.pictures.marks(&turn.content).next().is_some()
    }

    /// Where each picture stands in a prompt: at the template's markers for the `listed` ones, and otherwise at its mark.
    pub fn places(
        &self,
        rendered: &Rendered,
        listed: Vec<usize>,
    ) -> Result<Vec<(Range<usize>, usize)>> {
        let markers = Vec::from_iter(self.marker.iter().flat_map(|it| rendered.find_markup(it)));
        // With a marker too many or too few, no picture's place is known.
        let listed = if markers.len() == listed.len() { listed } else { Vec::new() };
        let mut places = Vec::from_iter(
            markers.into_iter().zip(listed).chain(self.pictures.marks(rendered.text())),
        );
        places.sort_by_key(|(place, _)| place.start);
        let is_lost = |(number, _): &(usize, _)| places.iter().all(|(_, own)| own != number);
        match self.pictures.all.iter().enumerate().find(is_lost) {
            Some((_, lost)) => Err(lost.error(
                "is left out by the model's chat template; remove it, or use another template",
            )),
            None => Ok(places),
        }
    }

    fn mend(&self, count: usize, mends: Mends) -> Result<Vec<Turn>> {
        let own = self.messages;
        // Earlier turns have the opening already.
        let modelfile = self.tokenizer.modelfile().filter(|_| self.request.preceding.is_empty());
        let opening = modelfile.map(|it| it.opening(own)).unwrap_or_default();
        // The model's own messages count as part of the client's first.
        let messages = opening.iter().map(|message| (message, 0)).chain(own.iter().zip(0..count));
        let mut turns =
            messages.map(|(message, i)| Turn::read(message, i)).collect::<Result<Vec<_>>>()?;
        if !self.is_generic {
            turns = arrange::join_calls(turns, self.demands);
        }
        turns = results::bind(turns, self.demands);
        if let Some(start) = if self.is_generic { Some(0) } else { mends.plain_from } {
            turns = generic::flatten(turns, start);
        }
        if self.is_generic && !self.tools.is_empty() {
            generic::instruct(&mut turns, generic::instructions(&self.tools));
        } else if mends.lists_tools {
            generic::instruct(&mut turns, generic::list(&self.tools));
        }
        for turn in &mut turns {
            let is_plain = mends.plain_from.is_some_and(|start| turn.origin.last >= start);
            if is_plain && matches!(turn.kind(), Kind::System | Kind::Other) {
                turn.role = "user".into();
            }
        }
        Ok(arrange::arrange(turns, self.demands))
    }

    fn write(&self, turns: &[Turn], mends: Mends) -> Chat {
        let is_verbatim = |&index: &usize| {
            mends.verbatim_from.is_some_and(|start| turns[index].origin.last >= start)
                && !self.markers.has_only_reasoning(&turns[index])
        };
        let messages = turns.iter().map(|turn| match write::message(turn, self.demands) {
            message if self.has_parts(turn) => {
                message.with_field("content", self.pictures.as_parts(&turn.content))
            }
            message => message,
        });
        self.chat(messages, &self.tools).verbatim((0..turns.len()).filter(is_verbatim))
    }

    fn chat(&self, messages: impl IntoIterator<Item = Message>, tools: &[Value]) -> Chat {
        let tools = if self.is_generic { &[] } else { tools };
        let chat = Chat::new(messages).tools(tools.iter().cloned());
        let chat = self.demands.efforts.apply(&self.request.thinking, chat);
        let variables = self.request.variables.iter();
        variables.fold(chat, |chat, (name, value)| chat.variable(name, value.clone()))
    }

    /// Whether the template renders a harmless question with these tools and the request's variables.
    fn takes_tools(&self, tools: &[Value]) -> bool {
        self.tokenizer.prompt(&self.chat([Message::user("Hello")], tools)).is_ok()
    }

    /// Finds a message before which the template works, and with which it fails.
    fn first_refused(&self, count: usize, mends: Mends) -> Result<Origin> {
        let (mut works, mut fails) = (0, count);
        while works + 1 < fails {
            let middle = works.midpoint(fails);
            match self.attempt(middle, mends)? {
                Err(Failure::Template(_)) => fails = middle,
                _ => works = middle,
            }
        }
        Ok(Origin { first: works, last: works })
    }

    fn name_of(&self, origin: Origin) -> String {
        let [first, last] = [origin.first, origin.last].map(|index| self.request.name_of(index));
        if first == last { first } else { format!("{first} to {last}") }
    }

    fn error(&self, origin: Origin, refusal: Option<TextError>) -> Error {
        let message = self.name_of(origin);
        match refusal {
            None => Error::MessageLost { message },
            Some(TextError::ChatRefused(why)) => {
                TextError::ChatRefused(format!("{why} (at {message}); change or remove that"))
                    .into()
            }
            Some(TextError::Template(why)) => {
                TextError::Template(format!("{why} (at {message})")).into()
            }
            Some(other) => other.into(),
        }
    }
}
