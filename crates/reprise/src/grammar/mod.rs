//! Grammars that hold generated text to a form, through llguidance.

mod gbnf;
#[cfg_attr(not(feature = "grammars"), path = "absent.rs")]
mod matching;
pub(crate) mod schema;

use std::panic::resume_unwind;

use serde_json::{Value, json};

#[cfg(all(test, feature = "grammars"))]
pub(crate) use self::matching::probe;
pub(crate) use self::matching::{Compiler, Constraint, regex_to_lark};
use crate::{Error, Tokenizer};

/// The longest grammar, as Lark. llguidance bounds the work within it.
pub(crate) const MAX_BYTES: usize = 1 << 20;
/// Errors quote the grammar, which may be long.
const MAX_MESSAGE: usize = 600;
/// Rules, references and properties are followed by recursion. Little of this is touched.
const STACK_BYTES: usize = 512 << 20;

/// What generated text must match. It is compiled, and checked, when a stream starts.
#[derive(Clone, Debug, PartialEq)]
pub struct Grammar(Source);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Source {
    Schema(Value),
    Regex(String),
    Lark(String),
    Gbnf(String),
}

impl Grammar {
    /// JSON that is valid under this JSON Schema.
    pub fn json_schema(schema: Value) -> Self {
        Self(Source::Schema(schema))
    }

    /// Any JSON object.
    pub fn json_object() -> Self {
        Self::json_schema(json!({ "type": "object" }))
    }

    /// Text that this regular expression matches as a whole.
    pub fn regex(pattern: impl Into<String>) -> Self {
        Self(Source::Regex(pattern.into()))
    }

    /// A grammar in llguidance's form of Lark, from the rule `start`.
    pub fn lark(grammar: impl Into<String>) -> Self {
        Self(Source::Lark(grammar.into()))
    }

    /// A grammar in llama.cpp's GBNF, from the rule `root`.
    pub fn gbnf(grammar: impl Into<String>) -> Self {
        Self(Source::Gbnf(grammar.into()))
    }

    pub(crate) fn source(&self) -> &Source {
        &self.0
    }

    /// The grammar as the body of a Lark rule.
    pub(crate) fn embedded(&self, tokenizer: &Tokenizer) -> crate::Result<String> {
        Ok(match &self.0 {
            Source::Schema(schema) => schema::embedded(schema)?,
            Source::Regex(pattern) => format!("/{}/", regex_to_lark(pattern, "")),
            Source::Lark(grammar) => format!("%lark {{\n{grammar}\n}}"),
            Source::Gbnf(grammar) => {
                format!("%lark {{\n{}\n}}", gbnf::to_lark(grammar, tokenizer)?)
            }
        })
    }
}

/// Signs of llguidance's errors that speak of its own workings, and what they mean.
const EXPLANATIONS: [(&str, &str); 3] = [
    ("too many expressions", TOO_MUCH_WORK),
    ("lexer_fuel", TOO_MUCH_WORK),
    (
        "NoExtensionBias",
        "nothing can follow here: a `pattern` or a constant has no text that the format can write",
    ),
];
const TOO_MUCH_WORK: &str = "a string takes too much work to match; give it fewer patterns or lookaheads, or a smaller `maxLength`";

fn failure(cause: impl ToString) -> Error {
    let cause = cause.to_string();
    let explanation = EXPLANATIONS.into_iter().find(|(sign, _)| cause.contains(sign));
    let cause = explanation.map_or(cause.trim(), |(_, meaning)| meaning);
    Error::Grammar(cause.chars().take(MAX_MESSAGE).collect())
}

/// Runs `work` on a stack that holds the longest chain of rules or references.
fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        thread
            .map_err(|cause| cause.to_string())?
            .join()
            .unwrap_or_else(|panic| resume_unwind(panic))
    })
}

/// A text as a literal of Lark's.
pub(crate) fn lark_string(text: &str) -> String {
    Value::from(text).to_string().replace('\x7F', r"\u007f")
}

/// A class without characters, which can also stand in another class.
const NO_CHARACTER: &str = r"[^\x00-\x{10FFFF}]";

/// The characters among a range of code points, as part of a regular expression's class.
fn class_range(first: u32, last: u32) -> String {
    let around_surrogates = [(first, last.min(0xD7FF)), (first.max(0xE000), last.min(0x10_FFFF))];
    let parts = around_surrogates.into_iter().filter(|(first, last)| first <= last);
    parts.map(|(first, last)| format!(r"\x{{{first:X}}}-\x{{{last:X}}}")).collect()
}
