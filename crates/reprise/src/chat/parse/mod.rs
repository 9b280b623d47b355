//! Parses an answer as it streams, in any dialect. It decides only what later symbols cannot change, so the
//! cuts between tokens change nothing.

mod call;
mod cues;
mod draft;
mod json;
mod lexer;
mod literal;
mod output;
mod pattern;
mod scanner;
mod tags;
mod transcoder;

use std::mem::{replace, take};
use std::sync::Arc;

use serde_json::Value;

use self::call::{Call, Step};
use self::cues::{Action, Cue, Cues};
use self::draft::Draft;
use self::json::JsonCall;
use self::lexer::{Lexer, Symbol};
use self::output::Output;
use self::pattern::{Input, Match};
use super::dialect::Dialect;
use super::prompt::Opening;
use crate::{ChatFinish, ChatRequest, Delta, Token, Tool, ToolChoice};

/// Whether every format can spell this character in a tool's name.
pub fn fits_name(letter: char) -> bool {
    !letter.is_whitespace() && !letter.is_control() && !"<>{}[]\"\\".contains(letter)
}

/// Whether a call's id, or a key in `f(key='x')`, can hold this character.
pub fn fits_identifier(letter: char) -> bool {
    fits_name(letter) && !"',()=".contains(letter)
}

/// The arguments of each call in `text`, or none unless it holds only calls of `tool`.
pub fn arguments(text: &str, tool: &str, dialect: &Dialect) -> Vec<Value> {
    let mut request = ChatRequest::new([]);
    request.tools.push(Tool::new(tool, Value::Null));
    let mut parser = Parser::new(&request, dialect, Opening::Answer, false);
    parser.unread = parser.lexer.symbols(text);
    let deltas = parser.finish(&ChatFinish::EndOfTurn);
    let calls = deltas.chunks(2).map(|call| match call {
        [Delta::Call(name), Delta::Arguments(json)] if name == tool => {
            serde_json::from_str(json).ok()
        }
        _ => None,
    });
    calls.collect::<Option<_>>().unwrap_or_default()
}

#[derive(Clone)]
enum State {
    /// Only whitespace has come, since the start or since the reasoning.
    Start,
    /// The name of the reasoning's channel, on a line of its own.
    Label,
    /// What precedes a message in Harmony, where the parts come in any order.
    Header,
    Reasoning,
    Text,
    Call(Call),
    AfterCall,
}

#[derive(Clone)]
pub struct Parser {
    lexer: Lexer,
    cues: Arc<Cues>,
    /// Empty if no call may come.
    tools: Arc<[Tool]>,
    state: State,
    may_reason: bool,
    has_channels: bool,
    /// Symbols that may begin some markup.
    unread: Vec<Symbol>,
    /// What was read and is in no delta yet: whitespace, a header, or part of a call.
    held: String,
    /// Set while the end of the reasoning reads as calls. Its text is held.
    draft: Option<Draft>,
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
        let tools = if request.tool_choice == ToolChoice::None { &[][..] } else { &request.tools };
        let (may_call, is_formatted) = (!tools.is_empty(), request.format.is_some());
        let markup = dialect.markup(may_call);
        let special = dialect.special.iter().filter(|token| markup.contains(&token.spelling));
        Self {
            lexer: Lexer::new(special.cloned().collect()),
            cues: Arc::new(Cues::new(dialect, may_call, is_formatted)),
            tools: tools.into(),
            state: match opening {
                Opening::Reasoning => State::Reasoning,
                Opening::Continued => State::Text,
                _ if dialect.is_harmony() => State::Header,
                _ => State::Start,
            },
            may_reason: opening == Opening::Free || opening == Opening::Answer && !is_formatted,
            has_channels: dialect.has_channels(),
            unread: Vec::new(),
            held: String::new(),
            draft: None,
            trims: opening == Opening::Reasoning && !is_continued,
            skips_space: false,
            out: Output::default(),
        }
    }

    /// What a token adds, and whether it is part of the reasoning.
    pub fn push(&mut self, token: &Token) -> (Vec<Delta>, bool) {
        self.lexer.push(token, &mut self.unread);
        if !self.unread.is_empty() && take(&mut self.skips_space) {
            self.unread.drain(..usize::from(self.unread[0] == Symbol::Text(' ')));
        }
        // This may be a character of some markup that the cap has cut in two. Only what follows will tell.
        let broken = self.unread.pop_if(|last| *last == Symbol::Text(char::REPLACEMENT_CHARACTER));
        let mut is_reasoning = self.read_all(true);
        let is_in_markup = !self.unread.is_empty();
        self.unread.extend(broken);
        if !is_in_markup {
            is_reasoning |= self.read_all(true);
        }
        (take(&mut self.out.deltas), is_reasoning)
    }

    /// What was held back. Markup that `reason` cut short is dropped, since it was never meant as text.
    pub fn finish(&mut self, reason: &ChatFinish) -> Vec<Delta> {
        if self.is_markup_unfinished(reason) {
            self.unread.clear();
        }
        self.read_all(false);
        if let Some(draft) = self.draft.take() {
            match draft.into_calls(reason) {
                Some((deltas, calls)) => {
                    self.out.deltas.extend(deltas);
                    self.out.calls += calls;
                }
                None => self.release_draft(),
            }
        }
        let is_cut = matches!(reason, ChatFinish::Length | ChatFinish::StopString(_));
        let is_text = match &self.state {
            State::Reasoning | State::Label | State::AfterCall => false,
            State::Header if is_cut && " to=".starts_with(&self.held) => false,
            State::Header => !self.held.contains("<|") && !self.held.starts_with(" to="),
            State::Call(Call::Json(call)) if call.is_complete() => false,
            State::Call(Call::Json(call)) if is_cut => {
                !self.has_called() && call.may_be_text(&self.cues.envelope, &self.tools)
            }
            State::Call(_) => !is_cut && !self.held.trim().is_empty(),
            State::Start | State::Text => true,
        };
        if is_text {
            self.out.add(Delta::Text(take(&mut self.held)));
        }
        take(&mut self.out.deltas)
    }

    /// Whether a call was finished.
    pub fn has_called(&self) -> bool {
        self.out.calls > 0
    }

    /// Whether the unread symbols, which all begin some cue, count as markup now that no more will come.
    fn is_markup_unfinished(&mut self, reason: &ChatFinish) -> bool {
        let Some(&first) = self.unread.first() else { return false };
        let is_capped = *reason == ChatFinish::Length;
        let is_word = self.unread.iter().all(|symbol| symbol.letter().is_alphanumeric());
        let is_markup = match self.state {
            State::Call(_) | State::Header => return is_capped,
            State::Reasoning | State::Label => matches!(first, Symbol::Special(_)),
            State::AfterCall => is_capped || !is_word,
            State::Start if self.has_channels => is_capped,
            State::Start | State::Text => match first {
                _ if self.tools.is_empty() => matches!(first, Symbol::Special(_)),
                Symbol::Special(_) => *reason != ChatFinish::EndOfTurn || self.has_channels,
                Symbol::Text(_) => is_capped && !is_word,
            },
        };
        if is_markup && self.draft.is_none() {
            self.held.clear();
        }
        is_markup
    }

    /// Reads as far as can be decided, and says whether any of that was reasoning.
    fn read_all(&mut self, is_open: bool) -> bool {
        let is_reasoning = |state: &State| matches!(state, State::Reasoning | State::Label);
        let (mut unread, mut at) = (take(&mut self.unread), 0);
        let mut has_reasoned = is_reasoning(&self.state);
        while at < unread.len()
            && let Some(len) = self.read(Input { symbols: &unread[at..], is_open })
        {
            at += len;
            has_reasoned |= is_reasoning(&self.state);
        }
        unread.drain(..at);
        self.unread = unread;
        has_reasoned
    }

    /// Takes one step, and says how many symbols it read. `None` if it must wait for more.
    fn read(&mut self, input: Input) -> Option<usize> {
        let State::Call(call) = &mut self.state else { return self.read_outside_call(input) };
        let additions = self.out.additions;
        match call.read(input, &self.cues, &self.tools, &mut self.out) {
            Step::Wait => None,
            Step::More(len) => {
                if self.out.additions == additions {
                    self.hold(&input.symbols[..len]);
                } else {
                    self.held.clear();
                }
                Some(len)
            }
            Step::Done(len) => {
                self.enter(State::AfterCall, false);
                Some(len)
            }
            Step::Failed => {
                self.out.add(Delta::Text(take(&mut self.held)));
                self.enter(State::Text, false);
                Some(0)
            }
        }
    }

    fn read_outside_call(&mut self, input: Input) -> Option<usize> {
        let cues = Arc::clone(&self.cues);
        let lists: [&[Cue]; 2] = match self.state {
            State::Start if self.may_reason => [&cues.thought, &cues.start],
            State::Start => [&cues.start, &[]],
            State::Header => [&cues.header, &[]],
            State::Reasoning if self.draft.is_none() => [&cues.reasoning, &cues.draft],
            State::Reasoning | State::Label => [&cues.reasoning, &[]],
            State::AfterCall => [&cues.after_call, &[]],
            State::Text | State::Call(_) => [&cues.text, &[]],
        };
        for cue in lists.into_iter().flatten() {
            match cue.pattern.find(input) {
                Match::Undecided => return None,
                Match::Whole { len, word } if self.is_meant(cue.action, &word) => {
                    self.act(cue.action, &input.symbols[..len], &word);
                    return Some(len);
                }
                _ => {}
            }
        }
        self.read_plain(input.symbols[0]);
        Some(1)
    }

    fn is_meant(&self, action: Action, name: &str) -> bool {
        action != Action::OpenCall { has_envelope: false, is_marked: false }
            || self.tools.iter().any(|tool| tool.name == name)
    }

    fn act(&mut self, action: Action, markup: &[Symbol], name: &str) {
        match action {
            Action::OpenThought => self.enter(State::Reasoning, true),
            Action::OpenLabel => self.enter(State::Label, true),
            Action::CloseThought => {
                if self.draft.take().is_some() {
                    self.release_draft();
                }
                self.may_reason &= self.has_channels;
                self.enter(State::Start, true);
            }
            Action::OpenText(trims) => self.enter(State::Text, trims),
            Action::CloseText => self.enter(State::Start, true),
            Action::OpenCall { has_envelope, is_marked } => {
                // It is held, since it may yet prove to be text.
                self.hold(markup);
                self.state = State::Call(match has_envelope {
                    true => Call::Json(JsonCall::in_envelope(is_marked)),
                    false => Call::named(name, &self.cues, &mut self.out),
                });
            }
            Action::OpenDraft => {
                self.draft = Some(Draft::new(self));
                markup.iter().for_each(|&symbol| self.read_plain(symbol));
            }
            Action::Skip if matches!(self.state, State::Text) => {}
            Action::Skip => self.held.clear(),
            Action::OpenHeader => {
                if matches!(self.state, State::Text) {
                    self.out.add(Delta::Text(take(&mut self.held)));
                }
                self.enter(State::Header, false);
                self.hold(markup);
            }
            Action::CloseHeader => self.open_message(),
        }
    }

    /// Reads a symbol that is no markup.
    fn read_plain(&mut self, symbol: Symbol) {
        if let Some(draft) = &mut self.draft {
            if draft.goes_on_with(symbol) {
                return self.hold(&[symbol]);
            }
            self.draft = None;
            self.release_draft();
        }
        match (&self.state, symbol) {
            (State::Header, _) => self.hold(&[symbol]),
            (State::Label, Symbol::Text('\n')) => self.state = State::Reasoning,
            (State::Label, _) => {}
            // After the reasoning only line breaks are dropped, since spaces may be an indent.
            (State::Start | State::Text, Symbol::Text('\n')) | (State::Reasoning, _)
                if self.trims && symbol.is_space() => {}
            (State::Text, _) if self.tools.is_empty() => self.show(symbol, Delta::Text),
            _ if symbol.is_space() => {
                self.trims = false;
                self.hold(&[symbol]);
            }
            (State::Reasoning, _) => self.show(symbol, Delta::Reasoning),
            _ => {
                self.state = State::Text;
                self.show(symbol, Delta::Text);
            }
        }
    }

    /// The draft has proved to be reasoning.
    fn release_draft(&mut self) {
        let spaces = self.held.split_off(self.held.trim_ascii_end().len());
        self.out.add(Delta::Reasoning(replace(&mut self.held, spaces)));
        self.trims = false;
    }

    /// Reads a header of Harmony's, such as `<|channel|>commentary to=functions.name <|constrain|>json`.
    fn open_message(&mut self) {
        let recipient = self.held.split_once("to=").filter(|_| !self.tools.is_empty());
        let name = recipient.and_then(|(_, rest)| rest.split(|c| !fits_name(c)).next());
        match name.map(|name| name.strip_prefix("functions.").unwrap_or(name)) {
            Some(name) if !name.is_empty() => {
                let call = Call::named(name, &self.cues, &mut self.out);
                self.enter(State::Call(call), false);
            }
            _ if self.held.replace(' ', "").contains("<|channel|>analysis") => {
                self.enter(State::Reasoning, true)
            }
            _ => self.enter(State::Text, false),
        }
    }

    fn enter(&mut self, state: State, trims: bool) {
        (self.state, self.trims) = (state, trims);
        self.held.clear();
    }

    fn hold(&mut self, symbols: &[Symbol]) {
        self.held.extend(symbols.iter().map(|symbol| symbol.letter()));
    }

    fn show(&mut self, symbol: Symbol, kind: fn(String) -> Delta) {
        self.hold(&[symbol]);
        self.trims = false;
        self.out.add(kind(take(&mut self.held)));
    }
}
