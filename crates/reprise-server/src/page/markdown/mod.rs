//! Turns the Markdown that models write into a tree of elements for the page. The page builds those one by one and parses
//! no HTML, so a model's text stays text.

mod code;
mod formulas;
mod literals;
mod maths;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::BTreeMap;

use pulldown_cmark::{Options, Parser};
use serde::Serialize;

pub use self::code::Highlighter;
use self::literals::Masked;
use self::tree::Builder;

/// The converter of formulas recurses once for each level of nesting.
pub const STACK_BYTES: usize = 64 << 20;

#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Node {
    Text(String),
    Element(Element),
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Element {
    tag: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    attributes: BTreeMap<String, String>,
    children: Vec<Node>,
}

impl Element {
    fn new(tag: &str) -> Self {
        Self { tag: tag.into(), ..Self::default() }
    }

    fn with_attribute(mut self, name: &str, value: impl Into<String>) -> Self {
        self.attributes.insert(name.into(), value.into());
        self
    }

    fn with_text(mut self, text: &str) -> Self {
        self.add_text(text);
        self
    }

    fn add(&mut self, child: Element) {
        self.children.push(Node::Element(child));
    }

    fn add_text(&mut self, text: &str) {
        match self.children.last_mut() {
            Some(Node::Text(last)) => last.push_str(text),
            _ if text.is_empty() => {}
            _ => self.children.push(Node::Text(text.into())),
        }
    }
}

#[derive(Serialize)]
pub struct Rendered {
    blocks: Vec<Node>,
    settled: Settled,
}

/// The start of a text, which more text will not change. While an answer grows, the page sends only the rest.
#[derive(Debug, Default, PartialEq, Serialize)]
struct Settled {
    blocks: usize,
    lines: usize,
}

fn parser(text: &str) -> Parser<'_> {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    Parser::new_ext(text, options)
}

pub fn render(text: &str, highlighter: &mut Highlighter) -> Rendered {
    let masked = Masked::new(text);
    highlighter.start();
    let mut builder = Builder::new(&masked, highlighter);
    let (mut settled_blocks, mut settled_bytes) = (0, 0);
    for (event, range) in parser(&masked.text).into_offset_iter() {
        // The start of a line can still turn out to belong to the block before, as "1" does when it becomes "1. a".
        if let Some(blocks) = builder.finished_blocks()
            && follows_blank_line(&masked.text[..range.start])
            && masked.text[range.start..].contains('\n')
        {
            (settled_blocks, settled_bytes) = (blocks, range.start);
        }
        builder.take(event, range);
    }
    let lines = masked.unmask(&masked.text[..settled_bytes]).matches('\n').count();
    Rendered { blocks: builder.finish(), settled: Settled { blocks: settled_blocks, lines } }
}

fn follows_blank_line(before: &str) -> bool {
    ["\n\n", "\n\r\n"].iter().any(|ending| before.ends_with(ending))
}
