//! Calls with JSON arguments: inside an object that names the tool, or after the name.

use serde_json::{Map, Value};

use super::lexer::Symbol::{self, Char, Mark};
use super::output::Output;
use super::scanner::Scanner;
use super::{Step, fits_name};
use crate::Tool;

const ARGUMENTS: [&str; 2] = ["arguments", "parameters"];

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Lead,
    Name,
    Id,
    Named,
    Object,
    Arguments,
    /// The rest of the object.
    Tail,
}

#[derive(Clone, Default)]
pub struct JsonCall {
    phase: Phase,
    /// The name, or the object so far.
    text: String,
    scanner: Scanner,
    /// No marker opened it, so only the name of a known tool tells it from an answer in JSON.
    is_unmarked: bool,
}

impl JsonCall {
    pub fn named(name: &str) -> Self {
        Self { phase: Phase::Named, text: name.into(), ..Self::default() }
    }

    pub fn unmarked() -> Self {
        Self { is_unmarked: true, ..Self::default() }
    }

    pub fn is_complete(&self) -> bool {
        self.phase == Phase::Tail
    }

    pub fn push(&mut self, symbol: Symbol, tools: &[Tool], out: &mut Output) -> Step {
        let room = &mut [0; 4];
        match (self.phase, symbol) {
            (Phase::Lead | Phase::Named, _) if symbol.is_space() => {}
            (Phase::Lead, Char('[')) => {}
            (Phase::Lead, Char('{')) => {
                self.phase = Phase::Object;
                self.scanner.push('{', &mut self.text);
            }
            (Phase::Lead | Phase::Name, Char(letter)) if fits_name(letter) => {
                self.phase = Phase::Name;
                self.text.push(letter);
            }
            (Phase::Name, Mark("[CALL_ID]")) => self.phase = Phase::Id,
            (Phase::Id, Char(letter)) if fits_name(letter) => {}
            (Phase::Name | Phase::Id, Mark("[ARGS]")) => self.phase = Phase::Named,
            (Phase::Named, Char('{')) => {
                out.begin(&self.text);
                self.phase = Phase::Arguments;
            }
            (Phase::Arguments, _) if out.write(symbol.spelt(room)) => match out.is_open() {
                true => {}
                false if self.scanner.depth() == 0 => return Step::Done,
                false => {
                    self.phase = Phase::Tail;
                    self.scanner.push('}', &mut self.text);
                }
            },
            (Phase::Object, _) if self.scan(symbol) => return self.read_object(symbol, tools, out),
            (Phase::Tail, _) if !self.scan(symbol) => return Step::Past,
            (Phase::Tail, _) if self.scanner.depth() == 0 => return Step::Done,
            (Phase::Tail, _) => {}
            _ => return Step::Failed,
        }
        Step::More
    }

    fn scan(&mut self, symbol: Symbol) -> bool {
        symbol.spelt(&mut [0; 4]).chars().all(|letter| self.scanner.push(letter, &mut self.text))
    }

    fn read_object(&mut self, symbol: Symbol, tools: &[Tool], out: &mut Output) -> Step {
        let is_whole = self.scanner.depth() == 0;
        let text = match (symbol, self.scanner.depth()) {
            (_, 0) => self.text.clone(),
            (Char('{'), 2) => format!("{}}}}}", self.text),
            _ => return Step::More,
        };
        let object: Map<_, _> = serde_json::from_str(&text).unwrap_or_default();
        let name = object.get("name").and_then(Value::as_str).filter(|&name| {
            !name.is_empty() && (!self.is_unmarked || tools.iter().any(|tool| tool.name == name))
        });
        if !is_whole {
            let is_next = object.keys().next_back().is_some_and(|key| ARGUMENTS.contains(&&**key));
            if let Some(name) = name.filter(|_| is_next) {
                out.begin(name);
                self.phase = Phase::Arguments;
            }
            return Step::More;
        }
        // The arguments came before the name, as a string, or not at all, so they could not stream.
        let arguments = match ARGUMENTS.iter().find_map(|&key| object.get(key)) {
            Some(Value::Object(arguments)) => Some(arguments.clone()),
            Some(Value::String(text)) => serde_json::from_str(text).ok(),
            None if object.len() == 1 && !self.is_unmarked => Some(Map::new()),
            _ => None,
        };
        let Some((name, arguments)) = name.zip(arguments) else { return Step::Failed };
        out.begin(name);
        if out.write(&Value::Object(arguments).to_string()[1..]) {
            Step::Done
        } else {
            Step::Failed
        }
    }
}
