//! From the parser's events to elements.

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{Alignment, CodeBlockKind, Event, LinkType, Tag, TagEnd};
use regex::Regex;

use super::literals::{Literal, Masked, Piece};
use super::{Element, Highlighter, Node, maths};

/// Deeper elements lose their tags, and keep their text.
const MAX_DEPTH: usize = 32;

static BARE_URL: LazyLock<Regex> = LazyLock::new(|| {
    // Chinese goes on after a URL without a space, so its characters count only right after a slash.
    let pattern = r#"(?x) https?://
        (?: /[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]+ | [!-;=?-~&&[^()"]] | [\p{Latin}\p{Cyrillic}\p{Greek}] | \([!-~&&[^()]]*\) )*
        (?: /[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]+ | [0-9/=_\#\-\p{Latin}\p{Cyrillic}\p{Greek}] | \([!-~&&[^()]]*\) )"#;
    Regex::new(pattern).expect("the pattern is valid")
});

pub struct Builder<'a> {
    masked: &'a Masked,
    highlighter: &'a mut Highlighter,
    /// The root, and the elements within it that have not been closed.
    open: Vec<Element>,
    /// What to do at the end of each tag that has started.
    endings: Vec<Ending>,
    alignments: Vec<Alignment>,
    /// Where the last cell of a table ended, and the column at which the last paragraph began.
    cell_end: usize,
    margin: usize,
}

enum Ending {
    Close,
    CodeBlock {
        language: String,
    },
    /// The tag was no markup after all, and this is the rest of it.
    Text(String),
}

impl<'a> Builder<'a> {
    pub fn new(masked: &'a Masked, highlighter: &'a mut Highlighter) -> Self {
        let open = vec![Element::default()];
        Self {
            masked,
            highlighter,
            open,
            endings: Vec::new(),
            alignments: Vec::new(),
            cell_end: 0,
            margin: 0,
        }
    }

    /// The number of blocks so far, unless one is open.
    pub fn finished_blocks(&self) -> Option<usize> {
        self.endings.is_empty().then(|| self.open[0].children.len())
    }

    pub fn finish(mut self) -> Vec<Node> {
        link_bare_urls(&mut self.open[0]);
        self.open.swap_remove(0).children
    }

    pub fn take(&mut self, event: Event<'_>, range: Range<usize>) {
        let masked = self.masked;
        match event {
            Event::Start(tag) => {
                let ending = self.start(tag, range);
                self.endings.push(ending);
            }
            Event::End(tag) => {
                match tag {
                    TagEnd::TableCell => self.cell_end = range.end,
                    TagEnd::TableRow => self.add_surplus_cells(range.end),
                    _ => {}
                }
                self.end();
            }
            Event::Text(text) if matches!(self.endings.last(), Some(Ending::CodeBlock { .. })) => {
                self.innermost().add_text(&masked.unmask(&text));
            }
            Event::Code(code) => {
                self.innermost().add(Element::new("code").with_text(&masked.unmask(&code)))
            }
            // A table's cell has no other way to break a line.
            Event::InlineHtml(html)
                if ["<br>", "<br/>", "<br />"].contains(&&*html) && self.is_in("table") =>
            {
                self.innermost().add_text("\n");
            }
            Event::SoftBreak | Event::HardBreak => self.add_break(&masked.text[range.end..]),
            Event::Rule => self.innermost().add(Element::new("hr")),
            Event::TaskListMarker(is_done) => {
                self.innermost().add_text(if is_done { "☑ " } else { "☐ " })
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.add_prose(&text)
            }
            _ => self.add_prose(&masked.text[range]),
        }
    }

    fn innermost(&mut self) -> &mut Element {
        self.open.last_mut().expect("the root is never closed")
    }

    fn is_in(&self, tag: &str) -> bool {
        self.open.iter().any(|element| element.tag == tag)
    }

    fn add_prose(&mut self, text: &str) {
        let masked = self.masked;
        for piece in masked.pieces(text) {
            match piece {
                Piece::Text(text) => self.innermost().add_text(text),
                Piece::Literal(Literal { source, formula: None }) => {
                    self.innermost().add_text(source)
                }
                Piece::Literal(Literal { source, formula: Some(formula) }) => {
                    let mathml = maths::mathml(&formula.latex, formula.is_block);
                    self.innermost()
                        .add(mathml.unwrap_or_else(|| Element::new("code").with_text(source)));
                }
            }
        }
    }

    /// Code that follows a line of text is no block of its own, but keeps its indentation.
    fn add_break(&mut self, rest: &str) {
        let indentation = &rest[..rest.len() - rest.trim_start_matches([' ', '\t']).len()];
        let extra = indentation.get(self.margin..).filter(|_| self.innermost().tag == "p");
        self.innermost().add_text("\n");
        self.innermost().add_text(extra.unwrap_or_default());
    }

    /// A row's cells beyond those of its header would be dropped. They come from a pipe in the text, as in `P(A|B)`.
    fn add_surplus_cells(&mut self, row_end: usize) {
        let rest = self.masked.text.get(self.cell_end..row_end).unwrap_or_default().trim_end();
        let surplus = self.masked.unmask(rest.strip_suffix('|').unwrap_or(rest).trim_end());
        if let Some(Node::Element(cell)) = self.innermost().children.last_mut() {
            cell.add_text(&surplus);
        }
    }

    fn start(&mut self, tag: Tag<'_>, range: Range<usize>) -> Ending {
        let (before, source) = (&self.masked.text[..range.start], &self.masked.text[range]);
        let element = match tag {
            _ if self.open.len() > MAX_DEPTH => return Ending::Text(String::new()),
            Tag::CodeBlock(kind) => {
                self.open.push(Element::default());
                let CodeBlockKind::Fenced(info) = kind else {
                    return Ending::CodeBlock { language: String::new() };
                };
                let word = info.split([' ', ',', ':', '{']).next().unwrap_or_default();
                return Ending::CodeBlock { language: self.masked.unmask(word).to_lowercase() };
            }
            Tag::Emphasis if is_operator(before, source, 1) => return self.keep_marks("*", "*"),
            Tag::Strong if is_operator(before, source, 2) => return self.keep_marks("**", "**"),
            // One tilde means "about".
            Tag::Strikethrough if !source.starts_with("~~") => return self.keep_marks("~", "~"),
            // An image becomes a link too, since loading it would tell its host what the model wrote.
            Tag::Link { link_type, dest_url, .. } | Tag::Image { link_type, dest_url, .. } => {
                let target = self.masked.unmask(&dest_url);
                match link(&target) {
                    Some(link) if !self.is_in("a") => link,
                    _ if matches!(link_type, LinkType::Autolink | LinkType::Email) => {
                        return self.keep_marks("<", ">");
                    }
                    _ => {
                        return self.keep_marks(
                            if source.starts_with('!') { "![" } else { "[" },
                            &format!("]({target})"),
                        );
                    }
                }
            }
            Tag::Emphasis => Element::new("em"),
            Tag::Strong => Element::new("strong"),
            Tag::Strikethrough => Element::new("del"),
            // The page's own title is the first level.
            Tag::Heading { level, .. } => {
                Element::new(&format!("h{}", (level as usize + 1).min(6)))
            }
            Tag::BlockQuote(_) => Element::new("blockquote"),
            Tag::List(None) => Element::new("ul"),
            Tag::List(Some(first)) => Element::new("ol").with_attribute("start", first.to_string()),
            Tag::Item => Element::new("li"),
            Tag::Table(alignments) => {
                self.alignments = alignments;
                Element::new("table")
            }
            Tag::TableHead => Element::new("thead"),
            Tag::TableRow => Element::new("tr"),
            Tag::TableCell => self.cell(),
            _ => {
                self.margin = before.len() - before.rfind('\n').map_or(0, |it| it + 1);
                Element::new("p")
            }
        };
        self.open.push(element);
        Ending::Close
    }

    fn keep_marks(&mut self, opening: &str, closing: &str) -> Ending {
        self.innermost().add_text(opening);
        Ending::Text(closing.into())
    }

    fn cell(&mut self) -> Element {
        let column = self.innermost().children.len();
        let cell = Element::new(if self.is_in("thead") { "th" } else { "td" });
        match self.alignments.get(column) {
            Some(Alignment::Center) => cell.with_attribute("class", "center"),
            Some(Alignment::Right) => cell.with_attribute("class", "end"),
            _ => cell,
        }
    }

    fn end(&mut self) {
        let language = match self.endings.pop() {
            Some(Ending::Close) => None,
            Some(Ending::CodeBlock { language }) => Some(language),
            Some(Ending::Text(text)) => return self.innermost().add_text(&text),
            None => return,
        };
        let mut element = self.open.pop().expect("the tag has opened it");
        if let Some(language) = language {
            let code = if let [Node::Text(code)] = &element.children[..] { code } else { "" };
            element = self.code_block(code, &language);
        } else if element.tag == "a" && element.children.is_empty() {
            element.add_text(&element.attributes["href"].clone());
        } else if element.tag == "thead" {
            let cells = std::mem::take(&mut element.children);
            element.add(Element { children: cells, ..Element::new("tr") });
        }
        self.innermost().add(element);
    }

    fn code_block(&mut self, code: &str, language: &str) -> Element {
        (language == "math").then(|| maths::mathml(code, true)).flatten().unwrap_or_else(|| {
            let mut block = Element::new("pre").with_attribute("data-language", language);
            block.add(self.highlighter.highlight(code, language));
            block
        })
    }
}

/// Whether the `stars` around `source` multiply or raise, as in `2*3*4` and `x**2 + y**2`. Within a word, only letters
/// can be bold, as an acronym's are.
fn is_operator(before: &str, source: &str, stars: usize) -> bool {
    let Some(last) = before.chars().next_back().filter(|_| source.starts_with('*')) else {
        return false;
    };
    let is_letters = || {
        last.is_ascii_alphabetic()
            && source.trim_matches('*').chars().all(|c| c.is_ascii_alphabetic())
    };
    // The scripts from here on have no spaces before a bold word.
    let is_operand = |c: char| c.is_alphanumeric() && c < '\u{0E00}';
    let starts_with_operand =
        source.trim_start_matches('*').starts_with(|c| is_operand(c) || c == '(');
    (is_operand(last) || last == ')' || last == ']')
        && starts_with_operand
        && (stars == 1 || !is_letters())
}

/// Any other scheme could run a script, or open another program.
fn link(target: &str) -> Option<Element> {
    let scheme = target.split_once("://")?.0.to_ascii_lowercase();
    let attributes =
        [("href", target), ("title", target), ("target", "_blank"), ("rel", "noopener noreferrer")];
    let link = || {
        attributes
            .into_iter()
            .fold(Element::new("a"), |link, (name, value)| link.with_attribute(name, value))
    };
    matches!(scheme.as_str(), "http" | "https").then(link)
}

fn link_bare_urls(element: &mut Element) {
    if matches!(element.tag.as_str(), "a" | "code" | "math") {
        return;
    }
    for child in std::mem::take(&mut element.children) {
        match child {
            Node::Element(mut child) => {
                link_bare_urls(&mut child);
                element.add(child);
            }
            Node::Text(text) => {
                let mut end = 0;
                for (url, link) in
                    BARE_URL.find_iter(&text).filter_map(|url| Some((url, link(url.as_str())?)))
                {
                    element.add_text(&text[end..url.start()]);
                    element.add(link.with_text(url.as_str()));
                    end = url.end();
                }
                element.add_text(&text[end..]);
            }
        }
    }
}
