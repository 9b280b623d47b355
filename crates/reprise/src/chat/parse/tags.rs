//! Arguments in tags. Strings have no quotes there, so the markup or the tool's schema says what a value is.

use std::mem::{replace, take};

use serde_json::Value;

use super::call::Step;
use super::lexer::Symbol;
use super::output::Output;
use super::pattern::{Input, Match, Pattern};
use super::scanner::escaped;
use super::transcoder::Transcoder;
use crate::Tool;
use crate::chat::dialect::markup::{KEY, atoms, first_atom, is_tag};
use crate::chat::dialect::{Dialect, Spelling, Tags};
use crate::chat::schema::Types;
use crate::grammar::schema::may_have_member;

pub struct TagCues {
    /// A key with its markup, and the types of the values that it can precede.
    keys: Vec<(Pattern, Types)>,
    close: Pattern,
    /// Whether a line break on either side of a value belongs to the tags.
    is_padded: bool,
    /// Whether the template prints lists and mappings as Python does.
    writes_python: bool,
    /// The start of a guarded string, and its end with the closing tag. Empty if the format has none.
    guard: (Pattern, Pattern),
    /// What shows that no more arguments come.
    ends: Vec<Pattern>,
}

impl TagCues {
    pub fn new(tags: &Tags, dialect: &Dialect) -> Self {
        let pattern = |markup: &str| Pattern::new(markup, dialect);
        let mut infixes = Vec::from_iter(tags.infixes.iter().map(|(_, infix)| infix));
        infixes.sort_by_key(|infix| (std::cmp::Reverse(infix.len()), *infix));
        infixes.dedup();
        let key = |infix: &String| {
            let kinds = tags.infixes.iter().filter(|other| other.1 == *infix).map(|other| other.0);
            (pattern(&format!("⟦{}⟧{}{KEY}{infix}", tags.separator, tags.open)), Types::of(kinds))
        };
        let (end, guard) = (&dialect.format.end, tags.guard.clone().unwrap_or_default());
        let ends = atoms(end).into_iter().filter(|atom| is_tag(atom));
        Self {
            keys: infixes.into_iter().map(key).collect(),
            close: pattern(&tags.close),
            is_padded: tags.close.starts_with('\n'),
            writes_python: dialect.format.values.spelling == Spelling::Python,
            guard: (pattern(&guard.open), pattern(&(guard.close + &tags.close))),
            ends: ends.chain([first_atom(end)]).map(pattern).collect(),
        }
    }
}

#[derive(Clone)]
pub struct TagCall {
    name: String,
    has_members: bool,
    value: Option<OpenValue>,
}

#[derive(Clone)]
struct OpenValue {
    key: String,
    types: Types,
    /// The part that is not written yet. Only what must be a string can stream.
    text: String,
    is_at_start: bool,
    is_guarded: bool,
    /// Follows a list or a mapping, within whose strings the closing tag is text.
    nested: Option<Transcoder>,
}

impl TagCall {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), has_members: false, value: None }
    }

    pub fn read(&mut self, input: Input, cues: &TagCues, tools: &[Tool], out: &mut Output) -> Step {
        let Some(value) = &mut self.value else { return self.read_key(input, cues, tools, out) };
        let close = if value.is_guarded { &cues.guard.1 } else { &cues.close };
        let is_quoted = value.nested.as_ref().is_some_and(Transcoder::is_in_string)
            && !close.opens_with_token();
        let (len, json) = match if is_quoted { Match::No } else { close.find(input) } {
            Match::Undecided => return Step::Wait,
            Match::Whole { len, .. } => {
                let json = value.close(cues, tools.iter().find(|tool| tool.name == self.name));
                self.value = None;
                (len, json)
            }
            Match::No => match value.read(input, cues) {
                Some(read) => read,
                None => return Step::Wait,
            },
        };
        if out.write(&json) { Step::More(len) } else { Step::Failed }
    }

    fn read_key(&mut self, input: Input, cues: &TagCues, tools: &[Tool], out: &mut Output) -> Step {
        if input.symbols[0].is_space() {
            return Step::More(1);
        }
        for (pattern, marked) in &cues.keys {
            let (len, key) = match pattern.find(input) {
                Match::Whole { len, word } => (len, word),
                Match::Undecided => return Step::Wait,
                Match::No => continue,
            };
            let tool = tools.iter().find(|tool| tool.name == self.name);
            let declared = tool.map_or(Types::ANY, |tool| Types::of_member(&tool.parameters, &key));
            let types = if *marked == Types::ANY { declared } else { *marked };
            self.value = Some(OpenValue {
                key: key.clone(),
                types,
                nested: None,
                text: String::new(),
                is_at_start: true,
                is_guarded: false,
            });
            let comma = if replace(&mut self.has_members, true) { "," } else { "" };
            let quote = if types == Types::STRING { "\"" } else { "" };
            let is_written = out.write(&format!("{comma}{}:{quote}", Value::from(key)));
            return if is_written { Step::More(len) } else { Step::Failed };
        }
        match cues.ends.iter().fold(Match::No, |found, end| found.or_else(|| end.find(input))) {
            Match::Whole { .. } if out.write("}") => Step::Done(0),
            Match::Undecided => Step::Wait,
            _ => Step::Failed,
        }
    }
}

impl OpenValue {
    /// How many symbols were read, and their JSON. `None` if it is too early to say.
    fn read(&mut self, input: Input, cues: &TagCues) -> Option<(usize, String)> {
        let symbol = input.symbols[0];
        if self.is_at_start {
            let len = match cues.guard.0.find(input) {
                Match::Undecided => return None,
                Match::Whole { len, .. } => {
                    self.is_guarded = true;
                    len
                }
                Match::No => usize::from(cues.is_padded && symbol == Symbol::Text('\n')),
            };
            self.is_at_start = false;
            return Some((len, String::new()));
        }
        if self.text.is_empty()
            && "[{".contains(symbol.letter())
            && !self.types.admits(&Value::from(""))
        {
            self.nested = Some(Transcoder::default());
        }
        if let Some(nested) = &mut self.nested {
            nested.push(symbol.letter());
        }
        self.text.push(symbol.letter());
        let ready = if self.types == Types::STRING { self.unpadded(cues).len() } else { 0 };
        Some((1, escaped(self.text.drain(..ready).as_str())))
    }

    fn unpadded(&self, cues: &TagCues) -> &str {
        self.text.strip_suffix('\n').filter(|_| cues.is_padded).unwrap_or(&self.text)
    }

    /// The rest of the value's JSON.
    fn close(&mut self, cues: &TagCues, tool: Option<&Tool>) -> String {
        if self.types == Types::STRING {
            return "\"".into();
        }
        self.text.truncate(self.unpadded(cues).len());
        let text = take(&mut self.text);
        let fits = |json: &String| {
            serde_json::from_str(json).is_ok_and(|value: Value| {
                !value.is_string()
                    && self.types.admits(&value)
                    && !self.is_valid_only_as_text(&value, &text, tool)
            })
        };
        // Code may look like a list or a mapping, and stays text where it may and the template writes JSON.
        let trimmed = text.trim();
        let is_bracketed = trimmed.starts_with(['[', '{']) && trimmed.ends_with([']', '}']);
        let may_be_text = !cues.writes_python && self.types.admits(&Value::from(""));
        let is_python = is_bracketed && !may_be_text || trimmed.chars().all(char::is_alphabetic);
        let python = is_python.then(|| Transcoder::convert(trimmed));
        let typed = [trimmed.to_owned()].into_iter().chain(python).find(fits);
        typed.unwrap_or_else(|| Value::from(&*text).to_string())
    }

    /// Where the types allow both readings, the rest of the schema may not.
    fn is_valid_only_as_text(&self, value: &Value, text: &str, tool: Option<&Tool>) -> bool {
        let text = Value::from(text);
        tool.filter(|_| self.types.admits(&text)).is_some_and(|tool| {
            let is_valid = |value| may_have_member(&tool.parameters, &self.key, value);
            !is_valid(value) && is_valid(&text)
        })
    }
}
