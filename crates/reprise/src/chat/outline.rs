//! Where a chat's messages and tools lie among its tokens, so that a miss can be told in the client's terms.

use std::fmt;
use std::ops::Range;

use crate::Tokenizer;

/// How far a special token may lie from where it is expected, in bytes, for each picture and once more. Tokens and text drift
/// apart by a leading space, by normalisation, and by a picture's mark.
const DRIFT: usize = 64;

/// A part of a chat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// What the request calls a message, such as `messages[3]`.
    Message(String),
    /// A tool, by its name.
    Tool(String),
    /// What the request calls a picture, such as `picture 2 of messages[3]`.
    Picture(String),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Message(name) | Self::Picture(name) => f.write_str(name),
            Self::Tool(name) => write!(f, "the tool {name}"),
        }
    }
}

/// Where a part of a chat lies in its prompt: at first in bytes, and in an [`Outline`] in tokens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Section {
    /// The part.
    pub place: Place,
    /// From its first text to its last, without the template's markup around it.
    pub range: Range<usize>,
}

/// A prompt's sections. Pictures and tools may lie within a message, and are listed first.
#[derive(Clone, Debug, Default)]
pub struct Outline(Vec<Section>);

impl Outline {
    /// `sections` lie in `text`, of which the `tokens` were made, but for so many `preceding` ones.
    pub(super) fn new(
        mut sections: Vec<Section>,
        text: &str,
        (tokens, preceding): (&[u32], usize),
        pictures: usize,
        tokenizer: &Tokenizer,
    ) -> Self {
        let ends =
            token_ends(text.as_bytes(), &tokens[preceding..], DRIFT * (pictures + 1), tokenizer);
        let token_with = |byte: usize| preceding + ends.partition_point(|&end| end <= byte);
        for Section { range, .. } in &mut sections {
            let last = token_with(range.end.saturating_sub(1).max(range.start));
            *range = token_with(range.start)..tokens.len().min(last + 1);
        }
        Self(sections)
    }

    /// Adds sections that are given in tokens already.
    pub(super) fn add_first(&mut self, sections: impl Iterator<Item = Section>) {
        self.0.splice(..0, sections);
    }

    /// The sections that have some of these tokens.
    pub fn overlapping(&self, tokens: Range<usize>) -> impl Iterator<Item = &Section> {
        self.0.iter().filter(move |it| it.range.start < tokens.end && tokens.start < it.range.end)
    }

    /// The section that has the token at `position`, or that ends right before it.
    pub fn at(&self, position: usize) -> Option<&Section> {
        let inside = self.0.iter().find(|section| section.range.contains(&position));
        inside.or_else(|| self.0.iter().find(|section| section.range.end == position))
    }

    /// The first section after `position`.
    pub fn after(&self, position: usize) -> Option<&Section> {
        let later = self.0.iter().filter(|section| section.range.start > position);
        later.min_by_key(|section| section.range.start)
    }
}

/// Where each token ends in `text`. Special tokens stand there as they are spelt, or not at all, and keep the count in step.
fn token_ends(text: &[u8], tokens: &[u32], drift: usize, tokenizer: &Tokenizer) -> Vec<usize> {
    let (mut ends, mut settled, mut expected) = (Vec::<usize>::with_capacity(tokens.len()), 0, 0);
    let mut absent = None;
    for &token in tokens {
        let bytes = tokenizer.token_bytes(token);
        if !tokenizer.is_special(token) {
            expected += bytes.len();
        } else if absent != Some((token, expected)) {
            let nearest_first =
                (0..=drift).flat_map(|by| [expected + by, expected.saturating_sub(by)]);
            let stands_at = |&at: &usize| text.get(at..).is_some_and(|it| it.starts_with(bytes));
            match nearest_first.filter(|&at| at >= settled).find(stands_at) {
                Some(start) => {
                    ends.iter_mut()
                        .rev()
                        .take_while(|end| **end > start)
                        .for_each(|end| *end = start);
                    (settled, expected) = (start + bytes.len(), start + bytes.len());
                }
                // A picture's placeholders are looked for once.
                None => absent = Some((token, expected)),
            }
        }
        ends.push(expected);
    }
    ends
}
