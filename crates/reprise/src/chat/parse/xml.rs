//! Qwen's XML calls, whose values are typed by the tool's schema.

use serde_json::Value;

use super::lexer::Symbol::{self, Char, Mark};
use super::output::Output;
use super::scanner::{bare, escaped};
use super::{Step, fits_name};
use crate::Tool;
use crate::chat::schema::{Leaf, admits, kind, leaves};

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Lead,
    Name,
    Between,
    Key,
    Value,
}

#[derive(Clone, Default)]
pub struct XmlCall {
    phase: Phase,
    name: String,
    /// The key, or the part of the value that is not written yet.
    text: String,
    has_members: bool,
    /// What the value may be.
    leaves: Vec<Leaf>,
    /// Only a string, so it can stream.
    is_string: bool,
    is_value_start: bool,
}

impl XmlCall {
    pub fn push(&mut self, symbol: Symbol, tools: &[Tool], out: &mut Output) -> Step {
        let mut json = String::new();
        match (self.phase, symbol) {
            (Phase::Lead | Phase::Between, _) if symbol.is_space() => {}
            (Phase::Lead, Mark("<function=")) => self.phase = Phase::Name,
            (Phase::Name, Char(letter)) if fits_name(letter) => self.name.push(letter),
            (Phase::Name, Char('>')) if !self.name.is_empty() => {
                out.begin(&self.name);
                self.phase = Phase::Between;
            }
            (Phase::Between, Mark("<parameter=")) => self.phase = Phase::Key,
            (Phase::Between, Mark("</function>" | "</tool_call>")) if out.write("}") => {
                return Step::Done;
            }
            (Phase::Key, Char('>')) => json = self.open_value(tools),
            (Phase::Key, Char(letter)) if letter != '\n' => self.text.push(letter),
            (Phase::Value, Mark("</parameter>")) => json = self.close_value(),
            (Phase::Value, _) => {
                // The line breaks around a value belong to the tags.
                if !(std::mem::take(&mut self.is_value_start) && symbol == Char('\n')) {
                    self.text.push_str(symbol.spelt(&mut [0; 4]));
                }
                if self.is_string {
                    let len = self.text.strip_suffix('\n').unwrap_or(&self.text).len();
                    json = escaped(self.text.drain(..len).as_str());
                }
            }
            _ => return Step::Failed,
        }
        if out.write(&json) { Step::More } else { Step::Failed }
    }

    fn open_value(&mut self, tools: &[Tool]) -> String {
        let key = std::mem::take(&mut self.text);
        let tool = tools.iter().find(|tool| tool.name == self.name);
        let root = tool.map_or(&Value::Null, |tool| &tool.parameters);
        let objects = leaves(root, root).unwrap_or_default();
        let schemas = objects.iter().filter_map(|object| {
            let declared = object.get("properties").and_then(|properties| properties.get(&key));
            declared.or(object.get("additionalProperties"))
        });
        self.leaves = schemas.flat_map(|schema| leaves(schema, root).unwrap_or_default()).collect();
        self.is_string =
            !self.leaves.is_empty() && self.leaves.iter().all(|leaf| kind(leaf) == Some("string"));
        (self.phase, self.is_value_start) = (Phase::Value, true);
        let comma = if std::mem::replace(&mut self.has_members, true) { "," } else { "" };
        format!("{comma}{}:{}", Value::from(key), if self.is_string { "\"" } else { "" })
    }

    fn close_value(&mut self) -> String {
        self.phase = Phase::Between;
        let text = std::mem::take(&mut self.text);
        let text = text.strip_suffix('\n').unwrap_or(&text);
        if self.is_string {
            return "\"".into();
        }
        let fits = |value: &Value| {
            !value.is_string()
                && (self.leaves.is_empty() || self.leaves.iter().any(|leaf| admits(leaf, value)))
        };
        match serde_json::from_str(bare(text)) {
            Ok(value) if fits(&value) => bare(text).into(),
            _ => Value::from(text).to_string(),
        }
    }
}
