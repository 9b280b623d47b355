//! Models write formulas, paths and names without escaping them, and CommonMark would take their characters for markup. So
//! each is swapped for a marker before the text is parsed.

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{Event, Tag};
use regex::{Captures, Regex};

/// A marker is a literal's number between these two noncharacters.
const OPEN: char = '\u{FDD0}';
const CLOSE: char = '\u{FDD1}';

/// No formula holds its own opening mark or an empty line, so a mark that is never closed costs little.
static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x)
        (?<code>```[^`\n]+```|``(?:[^`\n]|`[^`\n])+``|`[^`\n]+`)
        | \$\$(?<dollars>(?:[^$\\\n]|\\.|\n[^$\\\n]|\n\\.)+\n?)\$\$
        | \\\[(?<brackets>(?:[^\\\n]|\\[^\[\]]|\n[^\\\n]|\n\\[^\[\]])+\n?)\\\]
        | \\\((?<parentheses>(?:[^\\\n]|\\[^()\n])+)\\\)
        | \$(?<dollar>(?:[^$\\\n`]|\\.)+)\$
        | (?<literal>
            (?:(?-u:\b)[A-Za-z]:|%[A-Z_]+%|\\\\[A-Za-z0-9][A-Za-z0-9.-]*)\\[^\s`|*<>\[\]]*  # A path of Windows.
            | (?-u:\b)\\\.(?-u:\b)                                                         # The rest of one, after a space.
            | (?-u:\b)__[A-Za-z][A-Za-z0-9_]*__(?-u:\b)                                    # Python's special names.
            | &[\#A-Za-z0-9]+;
            | [\u{FDD0}\u{FDD1}]
        )
        | \\[\\$`]";
    Regex::new(pattern).expect("the pattern is valid")
});

pub struct Masked {
    pub text: String,
    literals: Vec<Literal>,
}

pub struct Literal {
    /// As it was written.
    pub source: String,
    pub formula: Option<Formula>,
}

pub struct Formula {
    pub latex: String,
    pub is_block: bool,
}

pub enum Piece<'a> {
    Text(&'a str),
    Literal(&'a Literal),
}

impl Masked {
    pub fn new(text: &str) -> Self {
        let mut masked = Self { text: String::new(), literals: Vec::new() };
        let mut end = 0;
        for block in code_blocks(text) {
            masked.add_prose(&text[end..block.start]);
            masked.add_masking(&text[block.clone()], &[OPEN, CLOSE]);
            end = block.end;
        }
        masked.add_prose(&text[end..]);
        masked
    }

    /// A part of the masked text, cut at its markers.
    pub fn pieces<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Piece<'a>> {
        text.split([OPEN, CLOSE]).enumerate().map(|(index, part)| {
            let number = part.parse::<usize>().ok().filter(|_| index % 2 == 1);
            number.and_then(|it| self.literals.get(it)).map_or(Piece::Text(part), Piece::Literal)
        })
    }

    /// A part of the masked text, as it was written.
    pub fn unmask(&self, text: &str) -> String {
        let sources = self.pieces(text).map(|piece| match piece {
            Piece::Text(text) => text,
            Piece::Literal(literal) => &literal.source,
        });
        sources.collect()
    }

    fn add_prose(&mut self, text: &str) {
        let mut end = 0;
        while let Some(found) = PATTERN.captures_at(text, end) {
            let Range { start, end: next } = found.get_match().range();
            self.text += &text[end..start];
            end = next;
            if found.name("code").is_some() {
                // In a table, a pipe would end the cell.
                self.add_masking(&found[0], &['|', OPEN, CLOSE]);
            } else if found.name("literal").is_some() {
                self.add_literal(&found[0], None);
            } else if let Some(formula) = formula(&found, text) {
                self.add_literal(&found[0], Some(formula));
            } else {
                // Only the opening mark is passed over, since the closing one may open a formula.
                end = start + if found[0].starts_with('\\') { 2 } else { 1 };
                self.text += &text[start..end];
            }
        }
        self.text += &text[end..];
    }

    /// Adds a text with a marker for each of these `characters`. A table takes an escaped pipe as it should.
    fn add_masking(&mut self, text: &str, characters: &[char]) {
        let mut end = 0;
        for (start, found) in text.match_indices(characters) {
            if found != "|" || !text[..start].ends_with('\\') {
                self.text += &text[end..start];
                self.add_literal(found, None);
                end = start + found.len();
            }
        }
        self.text += &text[end..];
    }

    fn add_literal(&mut self, source: &str, formula: Option<Formula>) {
        self.text += &format!("{OPEN}{}{CLOSE}", self.literals.len());
        self.literals.push(Literal { source: source.into(), formula });
    }
}

/// The lines of a formula may look like indented code, but not after its opening mark, which starts a paragraph.
fn code_blocks(text: &str) -> impl Iterator<Item = Range<usize>> {
    let events = super::parser(text).into_offset_iter();
    events.filter_map(|(event, range)| {
        matches!(event, Event::Start(Tag::CodeBlock(_))).then_some(range)
    })
}

/// The formula that was `found` in `text`, unless its marks more likely mean something else.
fn formula(found: &Captures<'_>, text: &str) -> Option<Formula> {
    let inline = |latex: &str| Formula { latex: latex.into(), is_block: false };
    if let Some(latex) = found.name("parentheses") {
        return Some(inline(latex.as_str()));
    }
    if let Some(latex) = found.name("dollar") {
        let range = found.get_match().range();
        let (before, after) = (&text[..range.start], &text[range.end..]);
        return is_maths(before, latex.as_str(), after).then(|| inline(latex.as_str().trim()));
    }
    let is_citation = |it: &str| it.chars().all(|c| c.is_alphanumeric() || c == ',');
    let brackets = found.name("brackets").filter(|it| !is_citation(it.as_str()));
    let latex = found.name("dollars").or(brackets)?.as_str();
    // In a quotation, every line has its mark, also the one on which the formula is closed.
    let is_quoted = latex.lines().skip(1).all(|line| line.starts_with('>'));
    Some(Formula {
        latex: if is_quoted { latex.replace("\n>", "\n") } else { latex.into() },
        is_block: true,
    })
}

/// Tells a formula between single dollar signs from prices and from a shell's variables.
fn is_maths(before: &str, inside: &str, after: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric();
    let is_tight = inside.trim() == inside;
    // Some models write "$ x^2 $".
    let is_padded =
        inside.starts_with(' ') && inside.ends_with(' ') && inside.contains(['\\', '^', '_', '=']);
    // As in "$n$th", but not "$HOME/$USER".
    let has_suffix = after.starts_with(|c: char| c.is_ascii_lowercase())
        && inside.ends_with(|c| is_word(c) || c == '}');
    (is_tight || is_padded)
        && !before.ends_with(is_word)
        && (has_suffix || !after.starts_with(|c| is_word(c) || c == '{'))
}
