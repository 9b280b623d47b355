//! Calls with JSON arguments: inside an envelope that names the tool, or after the name.

use serde_json::{Map, Value};

use super::call::Step;
use super::lexer::Symbol;
use super::output::Output;
use super::scanner::Scanner;
use crate::Tool;
use crate::chat::dialect::Envelope;

/// Models mix up these keys, whichever their template has.
const ARGUMENTS: [&str; 2] = ["arguments", "parameters"];

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Named,
    Envelope,
    Arguments,
    /// The rest of the envelope.
    Tail,
}

#[derive(Clone)]
pub struct JsonCall {
    phase: Phase,
    /// The envelope so far.
    text: String,
    scanner: Scanner,
    /// If no marker opened it, only the name of a known tool tells it from an answer in JSON.
    is_marked: bool,
}

impl JsonCall {
    /// The output has the name already.
    pub fn named() -> Self {
        Self {
            phase: Phase::Named,
            text: String::new(),
            scanner: Scanner::default(),
            is_marked: true,
        }
    }

    /// The envelope's opening brace has been read.
    pub fn in_envelope(is_marked: bool) -> Self {
        let mut call = Self { phase: Phase::Envelope, is_marked, ..Self::named() };
        call.scan('{');
        call
    }

    pub fn is_complete(&self) -> bool {
        self.phase == Phase::Tail
    }

    /// Whether what has come so far is more likely an answer in JSON than a call.
    pub fn may_be_text(&self, envelope: &Envelope, tools: &[Tool]) -> bool {
        let text = self.text.replace(char::is_whitespace, "").replace(r#""type":"function","#, "");
        let may_call = |tool: &Tool| {
            let start = format!(r#"{{"{}":"{}""#, envelope.name, tool.name);
            start.starts_with(&text) || text.starts_with(&start)
        };
        self.phase == Phase::Envelope && !self.is_marked && !tools.iter().any(may_call)
    }

    pub fn read(
        &mut self,
        symbol: Symbol,
        keys: &Envelope,
        tools: &[Tool],
        out: &mut Output,
    ) -> Step {
        let (letter, phase) = (symbol.letter(), self.phase);
        match phase {
            Phase::Named if symbol.is_space() => {}
            Phase::Named if letter == '{' => self.phase = Phase::Arguments,
            Phase::Arguments if out.write(letter.encode_utf8(&mut [0; 4])) => match out.is_open() {
                true => {}
                false if self.scanner.depth() == 0 => return Step::Done(1),
                false => {
                    self.phase = Phase::Tail;
                    self.scan('}');
                }
            },
            Phase::Envelope if self.scan(letter) => {
                return self.read_envelope(letter, keys, tools, out);
            }
            Phase::Tail if !self.scan(letter) => return Step::Done(0),
            Phase::Tail if self.scanner.depth() == 0 => return Step::Done(1),
            Phase::Tail => {}
            _ => return Step::Failed,
        }
        Step::More(1)
    }

    fn scan(&mut self, letter: char) -> bool {
        self.scanner.push(letter, &mut self.text)
    }

    fn read_envelope(
        &mut self,
        letter: char,
        keys: &Envelope,
        tools: &[Tool],
        out: &mut Output,
    ) -> Step {
        let is_whole = self.scanner.depth() == 0;
        let text = match (letter, self.scanner.depth()) {
            (_, 0) => self.text.clone(),
            ('{', 2) => format!("{}}}}}", self.text),
            _ => return Step::More(1),
        };
        let object: Map<_, _> = serde_json::from_str(&text).unwrap_or_default();
        let name = object.get(&keys.name).and_then(Value::as_str).filter(|&name| {
            !name.is_empty() && (self.is_marked || tools.iter().any(|tool| tool.name == name))
        });
        let argument_keys = [&keys.arguments, ARGUMENTS[0], ARGUMENTS[1]];
        if !is_whole {
            let is_next =
                object.keys().next_back().is_some_and(|key| argument_keys.contains(&&**key));
            if let Some(name) = name.filter(|_| is_next) {
                out.begin(name);
                self.phase = Phase::Arguments;
            }
            return Step::More(1);
        }
        // The arguments came before the name, as a string, or not at all, so they could not stream.
        let arguments = match argument_keys.iter().find_map(|&key| object.get(key)) {
            Some(Value::Object(arguments)) => Some(arguments.clone()),
            Some(Value::String(text)) => serde_json::from_str(text).ok(),
            None if object.len() == 1 && self.is_marked => Some(Map::new()),
            _ => None,
        };
        let Some((name, arguments)) = name.zip(arguments) else { return Step::Failed };
        out.begin(name);
        let is_written = out.write(&Value::Object(arguments).to_string()[1..]);
        if is_written { Step::Done(1) } else { Step::Failed }
    }
}
