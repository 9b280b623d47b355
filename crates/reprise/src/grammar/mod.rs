//! Grammars that hold generated text to a form, through llguidance.

mod gbnf;
#[cfg_attr(not(feature = "grammars"), path = "absent.rs")]
mod matching;
pub(crate) mod schema;

use serde_json::{Value, json};

pub(crate) use self::matching::{Compiler, Constraint, regex_to_lark};
use crate::Error;

/// The longest grammar, as Lark. llguidance bounds the work within it.
pub(crate) const MAX_BYTES: usize = 1 << 20;
/// Errors quote the grammar, which may be long.
const MAX_MESSAGE: usize = 600;
/// Whitespace between JSON's tokens. It is bounded, so a model that loves it still closes its object.
const WHITESPACE: &str = r"[\x20\x0A\x0D\x09]{1,20}";

/// What generated text must match. It is compiled, and checked, when a stream starts.
#[derive(Clone, Debug, PartialEq)]
pub struct Grammar(Source);

#[derive(Clone, Debug, PartialEq)]
enum Source {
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

    /// The grammar as the body of a Lark rule.
    pub(crate) fn embedded(&self) -> crate::Result<String> {
        Ok(match &self.0 {
            Source::Schema(schema) => {
                let mut schema = if schema == true { json!({}) } else { schema.clone() };
                let keys =
                    schema.as_object_mut().ok_or_else(|| failure("a schema must be an object"))?;
                keys.insert("x-guidance".into(), json!({ "whitespace_pattern": WHITESPACE }));
                format!("%json {schema}")
            }
            Source::Regex(pattern) => format!("/{}/", regex_to_lark(pattern, "")),
            Source::Lark(grammar) => format!("%lark {{\n{grammar}\n}}"),
            Source::Gbnf(grammar) => format!("%lark {{\n{}\n}}", gbnf::to_lark(grammar)?),
        })
    }
}

fn failure(cause: impl ToString) -> Error {
    Error::Grammar(cause.to_string().trim().chars().take(MAX_MESSAGE).collect())
}
