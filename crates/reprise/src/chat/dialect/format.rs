//! A format of calls, as data. Its strings are [markup](super::markup).
//!
//! An answer's calls are `open head ARGUMENTS (next head ARGUMENTS)* end`, and each head begins with the name.

use super::Frame;
use super::markup::{self, NAME};

#[derive(Clone, Debug)]
pub struct Format {
    /// The ways to begin the first call. The template's own comes first.
    pub leads: Vec<Lead>,
    pub notation: Notation,
    pub values: Values,
    /// From one call's arguments to the next one's name, if an answer can have several.
    pub next: Option<String>,
    /// What follows the last call's arguments.
    pub end: String,
    /// Set if a JSON object holds both the name and the arguments.
    pub envelope: Option<Envelope>,
    /// What encloses text before a call, where text has a header.
    pub preamble: Option<Frame>,
    /// Tells a call from text, in a format whose own calls have no marker.
    pub marker: Option<String>,
    /// Further beginnings of a call, which are read but never demanded.
    pub variations: Vec<String>,
    pub(super) is_generic: bool,
}

#[derive(Clone, Debug)]
pub struct Lead {
    /// What precedes the name.
    pub open: String,
    /// From the name to the arguments.
    pub head: String,
}

/// The keys of an object such as `{"name": "f", "arguments": {}}`.
#[derive(Clone, Debug)]
pub struct Envelope {
    pub name: String,
    pub arguments: String,
}

/// How a call's arguments are written.
#[derive(Clone, Debug)]
pub enum Notation {
    Json,
    Literal(Literal),
    Tags(Tags),
}

/// Bare keys and quoted strings, as in `f(a='x', b=1)`. The opening bracket belongs to the head.
#[derive(Clone, Debug)]
pub struct Literal {
    pub assign: String,
    pub separator: String,
    /// A quotation mark, or a marker within which nothing is escaped.
    pub quote: String,
    pub close: char,
}

/// Markers around each key and value, and strings as they are: `<parameter=a>x</parameter>`.
#[derive(Clone, Debug)]
pub struct Tags {
    /// What precedes a key.
    pub open: String,
    /// What stands between a key and its value, for each of JSON's types.
    pub infixes: Vec<(&'static str, String)>,
    /// What follows a value.
    pub close: String,
    pub separator: String,
    /// The whitespace that stands for no arguments.
    pub empty: String,
    /// What may enclose a string that looks like markup, as CDATA does.
    pub guard: Option<Frame>,
}

/// How arrays and objects are written.
#[derive(Clone, Debug)]
pub struct Values {
    pub spelling: Spelling,
    pub comma: String,
    pub colon: String,
    pub sorts_keys: bool,
    /// Whether JSON's strings have `\u00e9` for `é`.
    pub escapes_non_ascii: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    Json,
    /// JSON with any spacing.
    LooseJson,
    Python,
    /// As the arguments themselves are, with bare keys.
    Bare,
}

impl Format {
    /// Hermes' form, which the system text teaches if the template has no format of its own.
    pub fn generic() -> Self {
        let open = "<tool_call>\n{\"name\": \"";
        let end = "}\n</tool_call>";
        let lead = Lead { open: open.into(), head: format!("{NAME}\", \"arguments\": ") };
        let values = Values {
            spelling: Spelling::Json,
            comma: ", ".into(),
            colon: ": ".into(),
            sorts_keys: false,
            escapes_non_ascii: false,
        };
        Self {
            next: Some(format!("{end}\n{open}")),
            envelope: Some(Envelope::default()),
            is_generic: true,
            ..Self::new(lead, Notation::Json, values, end.into())
        }
    }

    pub(super) fn new(lead: Lead, notation: Notation, values: Values, end: String) -> Self {
        Self {
            leads: vec![lead],
            notation,
            values,
            next: None,
            end,
            envelope: None,
            preamble: None,
            marker: None,
            variations: Vec::new(),
            is_generic: false,
        }
    }

    pub fn is_generic(&self) -> bool {
        self.is_generic
    }

    /// The template's own beginning of a call, up to its envelope's first key or else its arguments.
    pub fn start(&self) -> String {
        self.start_after(&self.leads[0].open)
    }

    /// The same, with `open` before the name.
    pub fn start_after(&self, open: &str) -> String {
        let mut start = [open, &self.leads[0].head].concat();
        if let Some(brace) = start.rfind('{').filter(|_| self.envelope.is_some()) {
            start.truncate(brace + 1);
        }
        start
    }

    /// The beginnings of a call that count even in the middle of text.
    pub fn starts_within_text(&self, has_channels: bool) -> Vec<String> {
        let own = self.start();
        let mut starts = Vec::new();
        starts.extend(self.preamble.iter().map(|preamble| [&*preamble.close, &own].concat()));
        starts.extend(self.marker.iter().map(|marker| [&**marker, &own].concat()));
        if self.marker.is_none() && (!has_channels || markup::opens_with_tag(&own)) {
            starts.push(own);
        }
        starts.extend(self.variations.iter().cloned());
        starts
    }

    pub(super) fn markup(&self) -> Vec<&str> {
        let mut all = vec![&self.end];
        all.extend(self.leads.iter().flat_map(|lead| [&lead.open, &lead.head]));
        all.extend(self.next.iter().chain(&self.marker).chain(&self.variations));
        all.extend(self.preamble.iter().flat_map(|frame| [&frame.open, &frame.close]));
        match &self.notation {
            Notation::Json => {}
            Notation::Literal(literal) => all.push(&literal.quote),
            Notation::Tags(tags) => {
                all.extend([&tags.open, &tags.close, &tags.separator]);
                all.extend(tags.infixes.iter().map(|(_, infix)| infix));
            }
        }
        all.into_iter().map(String::as_str).collect()
    }
}

impl Default for Envelope {
    fn default() -> Self {
        Self { name: "name".into(), arguments: "arguments".into() }
    }
}

impl Literal {
    /// The quotation mark, unless a marker stands for it.
    pub fn quotation_mark(&self) -> Option<char> {
        ['\'', '"'].into_iter().find(|mark| self.quote.chars().eq([*mark]))
    }
}

impl Tags {
    pub fn infix(&self, kind: &str) -> &str {
        self.infixes.iter().find(|infix| infix.0 == kind).map_or("", |infix| &infix.1)
    }
}
