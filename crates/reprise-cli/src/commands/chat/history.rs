//! A chat's messages. They are the truth: the context is filled from them anew for each turn, and its cache finds what
//! is unchanged.

use anyhow::{Context as _, Result};
use reprise::Message;

use crate::turn::Turn;

/// The field of a message that holds its reasoning, apart from its content.
const REASONING: &str = "reasoning_content";
/// The characters of a question that stand for it in a note.
const EXCERPT: usize = 40;

#[derive(Clone, Default, PartialEq)]
pub struct History {
    pub messages: Vec<Message>,
}

impl History {
    pub fn system(&self) -> Option<&str> {
        self.messages[..self.system_len()].first().map(Message::content)
    }

    /// Sets the instructions that open the chat, in place of any earlier ones.
    pub fn set_system(&mut self, system: Option<&str>) {
        self.messages.splice(..self.system_len(), system.map(Message::system));
    }

    pub fn with(&self, message: Message) -> Self {
        Self { messages: self.messages.iter().cloned().chain([message]).collect() }
    }

    pub fn add_answer(&mut self, turn: &Turn) {
        let (message, reasoning) =
            (Message::assistant(turn.choice().text()), turn.choice().reasoning());
        let has_reasoning = !reasoning.is_empty();
        self.messages.push(if has_reasoning {
            message.with_field(REASONING, reasoning)
        } else {
            message
        });
    }

    /// The chat without the answer to its last question.
    pub fn up_to_last_question(&self) -> Option<Self> {
        Some(Self { messages: self.messages[..=self.questions().next_back()?].to_vec() })
    }

    /// The last answer's reasoning and text.
    pub fn last_answer(&self) -> impl Iterator<Item = &str> {
        let since = &self.messages[self.questions().next_back().unwrap_or(0)..];
        since.iter().flat_map(|message| {
            let reasoning = message.field(REASONING).and_then(|text| text.as_str());
            [reasoning.unwrap_or_default(), message.content()]
        })
    }

    /// Takes back the last question and its answer.
    pub fn undo(&mut self) -> Result<()> {
        let question = self.questions().next_back().context("there is nothing to undo")?;
        self.messages.truncate(question);
        Ok(())
    }

    /// Takes back all but the system message.
    pub fn clear(&mut self) {
        self.messages.truncate(self.system_len());
    }

    /// A turn is a question and all that follows it up to the next.
    pub fn turns(&self) -> usize {
        self.questions().count()
    }

    /// The system message stays.
    pub fn without_oldest(&self, turns: usize) -> Self {
        let kept = self.questions().nth(turns).unwrap_or(self.messages.len());
        let start = if turns == 0 { kept } else { self.system_len() };
        Self { messages: [&self.messages[..start], &self.messages[kept..]].concat() }
    }

    /// Names so many of the oldest turns by their first and last questions.
    pub fn describe_oldest(&self, turns: usize) -> String {
        let quote = |turn| {
            self.questions().nth(turn).map(|at| excerpt(&self.messages[at])).unwrap_or_default()
        };
        match turns {
            0 | 1 => format!("the oldest turn, {}", quote(0)),
            _ => format!("the oldest {turns} turns, from {} to {}", quote(0), quote(turns - 1)),
        }
    }

    fn questions(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.messages.len()).filter(|&index| self.messages[index].role() == "user")
    }

    fn system_len(&self) -> usize {
        self.messages.iter().take_while(|message| message.role() == "system").count()
    }
}

/// The start of a message's text, on one line and in quotes.
pub fn excerpt(message: &Message) -> String {
    let parts = message.field("content").and_then(|it| it.as_array()).into_iter().flatten();
    let text = parts.filter_map(|part| part["text"].as_str()).next().unwrap_or(message.content());
    let mut characters =
        text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars())).skip(1);
    let start = String::from_iter(characters.by_ref().take(EXCERPT));
    format!("\"{start}{}\"", if characters.next().is_some() { "..." } else { "" })
}
