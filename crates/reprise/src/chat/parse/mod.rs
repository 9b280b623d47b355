//! Parses an answer as it streams. It goes a symbol at a time, so the cuts between tokens change nothing.

mod gemma;
mod json;
mod lexer;
mod output;
mod scanner;
mod xml;

use std::mem::take;
use std::sync::Arc;

use self::gemma::GemmaCall;
use self::json::JsonCall;
use self::lexer::Lexer;
use self::lexer::Symbol::{self, Char, Mark};
use self::output::Output;
use self::xml::XmlCall;
use super::dialect::{Dialect, Format, Thought};
use super::prompt::Opening;
use crate::{ChatRequest, Delta, Token, Tool, ToolChoice};

/// Whether every format can spell this character in a tool's name.
pub fn fits_name(letter: char) -> bool {
    !letter.is_whitespace() && !letter.is_control() && !"<>{}[]\"\\".contains(letter)
}

/// What a symbol did to a call.
enum Step {
    More,
    Done,
    /// The call had ended before it.
    Past,
    Failed,
}

#[derive(Clone)]
enum State {
    /// Only whitespace has come, since the start or since the reasoning.
    Start,
    /// The name of Gemma's channel.
    Label,
    /// What precedes a message in Harmony.
    Header,
    Reasoning,
    Text,
    Json(JsonCall),
    Xml(XmlCall),
    Gemma(GemmaCall),
    AfterCall,
}

#[derive(Clone)]
pub struct Parser {
    lexer: Lexer,
    state: State,
    format: Format,
    thought: Thought,
    /// Empty if no call may come.
    tools: Arc<[Tool]>,
    /// The text has a format, so nothing within it is a call.
    is_formatted: bool,
    may_reason: bool,
    /// What was read and is in no delta yet: whitespace, a header, or part of a call.
    held: String,
    /// Whitespace is dropped until something else comes.
    trims: bool,
    /// SentencePiece's leading space is still to be dropped.
    pub skips_space: bool,
    out: Output,
}

impl Parser {
    pub fn new(
        request: &ChatRequest,
        dialect: &Dialect,
        opening: Opening,
        is_continued: bool,
    ) -> Self {
        let (format, thought) = (dialect.format, dialect.thought);
        let tools = if request.tool_choice == ToolChoice::None { &[][..] } else { &request.tools };
        let mut markers = vec![thought.open[0], thought.close[0]];
        if format == Format::Harmony || !tools.is_empty() {
            markers.extend(format.markers());
        }
        let is_formatted = request.format.is_some();
        Self {
            lexer: Lexer::new(&markers, dialect),
            state: match opening {
                Opening::Reasoning => State::Reasoning,
                Opening::Continued => State::Text,
                _ if format == Format::Harmony => State::Header,
                _ => State::Start,
            },
            format,
            thought,
            tools: tools.into(),
            is_formatted,
            may_reason: opening == Opening::Free || opening == Opening::Answer && !is_formatted,
            held: String::new(),
            trims: opening == Opening::Reasoning && !is_continued,
            skips_space: false,
            out: Output::default(),
        }
    }

    /// What a token adds, and whether it is part of the reasoning.
    pub fn push(&mut self, token: &Token) -> (Vec<Delta>, bool) {
        self.lexer.push(token);
        let mut is_reasoning = self.is_reasoning();
        while let Some(symbol) = self.lexer.symbols.pop_front() {
            self.read(symbol);
            is_reasoning |= self.is_reasoning();
        }
        (take(&mut self.out.deltas), is_reasoning)
    }

    /// What was held back.
    pub fn finish(&mut self) -> Vec<Delta> {
        self.lexer.flush();
        take(&mut self.lexer.symbols).into_iter().for_each(|symbol| self.read(symbol));
        match &self.state {
            State::Reasoning | State::Label | State::AfterCall => {}
            State::Json(call) if call.is_complete() => {}
            State::Header if self.held.contains("<|") || self.held.starts_with(" to=") => {}
            State::Xml(_) | State::Gemma(_) if self.held.trim().is_empty() => {}
            _ => self.out.add(Delta::Text(take(&mut self.held))),
        }
        take(&mut self.out.deltas)
    }

    /// Whether a call was finished.
    pub fn has_called(&self) -> bool {
        self.out.calls > 0
    }

    fn is_reasoning(&self) -> bool {
        matches!(self.state, State::Reasoning | State::Label)
    }

    fn read(&mut self, symbol: Symbol) {
        if take(&mut self.skips_space) && symbol == Char(' ') {
            return;
        }
        let additions = self.out.additions;
        let step = match &mut self.state {
            State::Json(call) => call.push(symbol, &self.tools, &mut self.out),
            State::Xml(call) => call.push(symbol, &self.tools, &mut self.out),
            State::Gemma(call) => call.push(symbol, &mut self.out),
            _ => return self.read_outside_call(symbol),
        };
        match step {
            Step::More if self.out.additions == additions => self.hold(symbol),
            Step::More => self.held.clear(),
            Step::Done => self.enter(State::AfterCall, false),
            Step::Past => {
                self.enter(State::AfterCall, false);
                self.read_outside_call(symbol);
            }
            Step::Failed => {
                self.out.add(Delta::Text(take(&mut self.held)));
                self.enter(State::Text, false);
                self.read_outside_call(symbol);
            }
        }
    }

    fn read_outside_call(&mut self, symbol: Symbol) {
        let is_harmony = self.format == Format::Harmony;
        match (&self.state, symbol) {
            (State::Header, Mark("<|message|>")) => self.open_message(),
            (State::Header, _) => self.hold(symbol),
            (_, Mark("<|end|>" | "<|call|>" | "<|start|>" | "<|channel|>")) if is_harmony => {
                if matches!(self.state, State::Text) {
                    self.out.add(Delta::Text(take(&mut self.held)));
                }
                self.enter(State::Header, false);
                self.hold(symbol);
            }
            (State::Start, Mark(marker)) if self.may_reason && marker == self.thought.open[0] => {
                let has_label = self.thought.open.len() > 1;
                self.enter(if has_label { State::Label } else { State::Reasoning }, true);
            }
            (State::Reasoning | State::Label, Mark(marker)) if marker == self.thought.close[0] => {
                self.may_reason = false;
                self.enter(State::Start, true);
            }
            (State::Label, Char('\n')) => self.state = State::Reasoning,
            (State::Label, _) => {}
            // After the reasoning only line breaks are dropped, since spaces may be an indent.
            (State::Start, Char('\n')) | (State::Reasoning, _)
                if self.trims && symbol.is_space() => {}
            (State::Text, _) if self.tools.is_empty() => self.show(symbol, Delta::Text),
            _ if symbol.is_space() => {
                self.trims = false;
                self.hold(symbol);
            }
            (State::Reasoning, _) => self.show(symbol, Delta::Reasoning),
            (State::AfterCall, Mark("</tool_call>" | "<tool_call|>")) => self.held.clear(),
            (State::AfterCall, Char(',' | ';' | ']')) if self.lists_calls() => self.held.clear(),
            _ => self.open_call_or_text(symbol),
        }
    }

    fn lists_calls(&self) -> bool {
        matches!(self.format, Format::Llama | Format::MistralList | Format::MistralNamed)
    }

    fn open_call_or_text(&mut self, symbol: Symbol) {
        let is_first = matches!(self.state, State::Start);
        let follows_call = matches!(self.state, State::AfterCall);
        let may_call = !self.tools.is_empty() && (is_first || follows_call || !self.is_formatted);
        let may_be_unmarked = follows_call && self.lists_calls()
            || is_first && self.format == Format::Llama && !self.is_formatted;
        match (symbol, self.format) {
            (Mark(marker), format) if may_call && marker == format.markers()[0] => {
                self.hold(symbol);
                self.state = match format {
                    Format::Xml => State::Xml(XmlCall::default()),
                    Format::Gemma => State::Gemma(GemmaCall::default()),
                    _ => State::Json(JsonCall::default()),
                };
            }
            // Qwen sometimes leaves out the outer tag.
            (Mark("<function="), _) if may_call => {
                self.state = State::Xml(XmlCall::default());
                self.read(symbol);
            }
            (Char('{'), _) if may_call && may_be_unmarked => {
                self.state = State::Json(JsonCall::unmarked());
                self.read(symbol);
            }
            _ => {
                self.state = State::Text;
                self.show(symbol, Delta::Text);
            }
        }
    }

    /// Reads a header of Harmony's, such as `<|channel|>commentary to=functions.name <|constrain|>json`.
    fn open_message(&mut self) {
        let recipient = self.held.split_once("to=").filter(|_| !self.tools.is_empty());
        let name = recipient.and_then(|(_, rest)| rest.split(|c| !fits_name(c)).next());
        match name.map(|name| name.strip_prefix("functions.").unwrap_or(name)) {
            Some(name) if !name.is_empty() => self.enter(State::Json(JsonCall::named(name)), false),
            _ if self.held.contains("<|channel|>analysis") => self.enter(State::Reasoning, true),
            _ => self.enter(State::Text, false),
        }
    }

    fn enter(&mut self, state: State, trims: bool) {
        (self.state, self.trims) = (state, trims);
        self.held.clear();
    }

    fn hold(&mut self, symbol: Symbol) {
        self.held.push_str(symbol.spelt(&mut [0; 4]));
    }

    fn show(&mut self, symbol: Symbol, kind: fn(String) -> Delta) {
        self.hold(symbol);
        self.trims = false;
        self.out.add(kind(take(&mut self.held)));
    }
}
