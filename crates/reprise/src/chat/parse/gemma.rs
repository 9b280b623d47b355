//! Gemma 4's calls: like JSON, but keys are bare and a marker encloses strings.

use serde_json::Value;

use super::lexer::Symbol::{self, Char, Mark};
use super::output::Output;
use super::scanner::{bare, escaped};
use super::{Step, fits_name};

#[derive(Clone, Default)]
pub struct GemmaCall {
    /// The name, a key or a bare value, so far.
    word: String,
    has_name: bool,
    in_string: bool,
}

impl GemmaCall {
    pub fn push(&mut self, symbol: Symbol, out: &mut Output) -> Step {
        if !self.has_name {
            match (symbol, self.word.strip_prefix("call:")) {
                (Char('{'), Some(name)) if !name.is_empty() => {
                    out.begin(name);
                    (self.word, self.has_name) = (String::new(), true);
                }
                (Char(letter), _) if fits_name(letter) => self.word.push(letter),
                _ => return Step::Failed,
            }
            return Step::More;
        }
        let json = match symbol {
            Mark("<|\"|>") if self.word.trim().is_empty() => {
                self.in_string = !self.in_string;
                "\"".into()
            }
            _ if self.in_string => escaped(symbol.spelt(&mut [0; 4])),
            Char(':') if !self.word.trim().is_empty() => {
                format!("{}:", Value::from(std::mem::take(&mut self.word).trim()))
            }
            Char(sign @ ('{' | '}' | '[' | ']' | ',' | ':')) => {
                format!("{}{sign}", bare(&std::mem::take(&mut self.word)))
            }
            Char(letter) => {
                self.word.push(letter);
                return Step::More;
            }
            Mark(_) => return Step::Failed,
        };
        match out.write(&json) {
            false => Step::Failed,
            true if out.is_open() => Step::More,
            true => Step::Done,
        }
    }
}
