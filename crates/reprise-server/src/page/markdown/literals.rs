//! Models write formulas, paths and names without escaping them, and CommonMark would take their characters for markup. So
//! each is swapped for a marker before the text is parsed.

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{Event, Tag};
use regex::{Captures, Regex};

use super::formulas::{self, Formula};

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
        | \\begin\{(?<environment>(?:align|equation|gather)\*?)\}
        | (?<literal>
            (?:(?-u:\b)[A-Za-z]:|%[A-Z_]+%|\\\\[A-Za-z0-9][A-Za-z0-9.-]*)\\[^\s`|*<>\[\]]*  # A path of Windows.
            | (?-u:\b)__[A-Za-z][A-Za-z0-9_]*__(?-u:\b)                                    # Python's special names.
            | &[\#A-Za-z0-9]+;
            | [\u{FDD0}\u{FDD1}]
        )
        | (?<backslashes>[A-Za-z0-9_.+-]*(?:\\[A-Za-z0-9_.+-]+)+)
        | (?<glob>\*\.[A-Za-z0-9])
        | (?<stars>\*\*+)
        | (?<tag><[A-Za-z/!?])
        | (?<definition>\]:)
        | \\[\\$`*<]";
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
            let start = found.get_match().start();
            self.text += &text[end..start];
            end = start + self.add_match(&found, &text[..start], &text[start..]);
        }
        self.text += &text[end..];
    }

    /// Deals with what was `found` at the start of `rest`, and returns how much of that it has taken.
    fn add_match(&mut self, found: &Captures<'_>, before: &str, rest: &str) -> usize {
        let (all, is) = (&found[0], |name| found.name(name).is_some());
        let after = &rest[all.len()..];
        if is("code") {
            // In a table, a pipe would end the cell.
            self.add_masking(all, &['|', OPEN, CLOSE]);
        } else if is("literal") || is("backslashes") && is_path_or_pattern(all) {
            self.add_literal(all, None);
        } else if let Some((formula, len)) = formulas::find(found, before, rest) {
            self.add_literal(&rest[..len], Some(formula));
            return len;
        } else if is("stars") {
            self.add_stars(before.chars().next_back(), all, after.chars().next());
        } else if is("definition") {
            // "[Ann]: Hi" would define a link, and so vanish.
            self.text.push(']');
            self.add_literal(":", None);
        } else if is("glob") && (before.is_empty() || before.ends_with([' ', '\n', '/', '(', '"']))
            || is("tag")
                && !["<br>", "<br/>", "<br />", "<http"].iter().any(|it| rest.starts_with(it))
        {
            self.add_literal(&all[..1], None);
            return 1;
        } else {
            // Of a formula that is none, only the opening mark is passed over, since the closing one may open another.
            let len = if is("backslashes") {
                all.len()
            } else if all.starts_with('\\') {
                2
            } else {
                1
            };
            self.text += &all[..len];
            return len;
        }
        all.len()
    }

    /// Between a letter and punctuation, CommonMark lets stars face only the letter. That fails where words have no
    /// spaces between them, as in `**优点：**速度快`. An empty marker counts as a letter.
    fn add_stars(&mut self, before: Option<char>, stars: &str, after: Option<char>) {
        let needs_marker = |mark: Option<char>, letter: Option<char>| {
            mark.zip(letter).is_some_and(|(mark, letter)| {
                let is_punctuation = !mark.is_alphanumeric() && !mark.is_whitespace();
                is_punctuation
                    && letter.is_alphanumeric()
                    && (!letter.is_ascii() || !mark.is_ascii())
            })
        };
        if needs_marker(before, after) {
            self.add_literal("", None);
        }
        self.text += stars;
        if needs_marker(after, before) {
            self.add_literal("", None);
        }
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
fn code_blocks(text: &str) -> Vec<Range<usize>> {
    // As in the masked text, no tag opens a block of HTML.
    let text = text.replace('<', "a");
    let events = super::parser(&text).into_offset_iter();
    events
        .filter_map(|(event, range)| {
            matches!(event, Event::Start(Tag::CodeBlock(_))).then_some(range)
        })
        .collect()
}

/// Whether a word with backslashes is like `..\src` or `a\.b`, and not just escaped like `snake\_case` or `1\.`.
fn is_path_or_pattern(word: &str) -> bool {
    let starts_name =
        |part: &str| part.trim_start_matches('.').starts_with(|c: char| c.is_ascii_alphanumeric());
    word.split('\\').skip(1).any(starts_name)
}
