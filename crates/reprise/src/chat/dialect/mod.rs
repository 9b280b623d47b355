//! How a model writes reasoning, text and calls: found by rendering small chats with its template.
//!
//! `sample` renders them. `frames` reads from them what encloses reasoning and text, and `calls` and
//! `arguments` read a `Format`. `habits` adds what models write and no template shows. The result is data, from
//! which one parser and one grammar builder work.

mod arguments;
mod calls;
mod format;
mod frames;
pub mod habits;
pub mod markup;
mod sample;

pub use self::format::{Envelope, Format, Lead, Literal, Notation, Spelling, Tags};
pub use self::frames::Frame;
use self::markup::Special;
use self::sample::{Sampler, Turns};
use super::prompt::Opening;
use crate::Tokenizer;

#[derive(Clone, Debug)]
pub struct Dialect {
    pub format: Format,
    pub thought: Frame,
    /// What encloses an answer's text. Most models have nothing there.
    pub text: Frame,
    /// Whether the template shows that the model reasons.
    pub reasons: bool,
    /// The parts of the markup that are special tokens, the longest first. The rest of it is text.
    pub special: Vec<Special>,
}

impl Dialect {
    pub fn probe(tokenizer: &Tokenizer, has_tools: bool) -> Self {
        let sampler = Sampler::new(tokenizer, has_tools);
        let thought = frames::thought(&sampler);
        let reasons = thought.is_some();
        let thought = thought.unwrap_or_else(|| Frame::from(habits::THINK));
        let turns = Turns::new(sampler, &thought);
        let text = turns.as_ref().and_then(frames::text).unwrap_or_default();
        let plain = Self { format: Format::generic(), thought, text, reasons, special: Vec::new() };

        let speaking = |format| {
            let mut dialect = Self { format, ..plain.clone() };
            habits::add(&mut dialect);
            dialect.special = Special::within(&dialect.markup(true), tokenizer);
            dialect
        };
        // A format that was misread must not be used, so each has to parse a call that it has not seen.
        let own = turns.iter().flat_map(Turns::variants).find_map(|turns| {
            let dialect = speaking(calls::probe(&turns, plain.has_channels())?);
            calls::parse_back(&turns, &dialect).then_some(dialect)
        });
        own.unwrap_or_else(|| speaking(Format::generic()))
    }

    /// Whether the model writes OpenAI's Harmony.
    pub fn is_harmony(&self) -> bool {
        self.thought.open == habits::ANALYSIS.0
    }

    /// Whether text has a header, as reasoning and calls do.
    pub fn has_channels(&self) -> bool {
        !self.text.open.is_empty()
    }

    /// Where a prompt that ends with this text leaves the answer.
    pub fn opening(&self, prompt: &str) -> Opening {
        let ends_with = |markup: &str| prompt.trim_end().ends_with(markup.trim_end());
        // Where messages have channels, what closes the reasoning may also close the user's turn.
        let is_closed = !self.has_channels() && ends_with(&self.thought.close);
        if ends_with(&self.thought.open) {
            Opening::Reasoning
        } else if !self.reasons || is_closed {
            Opening::Answer
        } else {
            Opening::Free
        }
    }

    /// All the markup that an answer may hold, run together.
    pub fn markup(&self, may_call: bool) -> String {
        let mut all = vec![&*self.thought.open, &self.thought.close, &self.text.open];
        all.push(&self.text.close);
        if self.is_harmony() {
            all.extend(habits::HARMONY_MARKERS);
        }
        // The generic form is taught as a client's text, which is never a special token.
        if may_call && !self.format.is_generic() {
            all.extend(self.format.markup());
        }
        all.join("\n")
    }
}
