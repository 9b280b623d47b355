//! Keeps a client's text from becoming special tokens.
//!
//! Before a template runs, the characters of client strings that could start a special token are
//! swapped one for one with private-use placeholders. Afterwards they are put back and their
//! offsets kept: a spelling that covers such an offset is ordinary text. A client's own characters
//! in the placeholders' range are swapped too, so a placeholder cannot be forged.

use std::ops::{Range, RangeInclusive};

use hashbrown::HashMap;

use crate::Error;
use crate::encoder::added::AddedTokens;

/// Unicode's last private-use plane.
pub(crate) const PLACEHOLDERS: RangeInclusive<char> = '\u{100000}'..='\u{10FFFF}';

/// The punctuation that special tokens are fenced with.
const FENCES: [char; 6] = ['<', '>', '[', ']', '|', '｜'];

/// The roles that may choose a special token, as in `'<|' + role + '|>'`.
const ROLES: [&str; 7] =
    ["system", "developer", "user", "assistant", "tool", "model", "observation"];

/// The longest start of a spelling that is looked for at the end of a string, in characters.
const MAX_UNFINISHED: usize = 128;

/// A rendered chat.
pub struct Prompt {
    pub(crate) text: String,
    /// The sorted offsets of characters known to be the client's.
    from_client: Vec<u32>,
}

impl Prompt {
    /// Renders a chat with `render`, which must pass every client string through the mask.
    pub(crate) fn new(
        added: &AddedTokens,
        render: impl Fn(&mut Mask) -> Result<String, Error>,
    ) -> Result<Self, Error> {
        let attempt = |hide_fences| {
            let mut mask = Mask::new(added, hide_fences);
            render(&mut mask).map(|text| (mask.restore(text), mask.left_fences))
        };
        let (prompt, left_fences) = attempt(false)?;
        // A template can also assemble a spelling, by deleting a word from inside the client's
        // text or by putting that text in angle brackets. Hiding every fence exposes these, but
        // is only right when the template does not look for such characters, as in `</think>`.
        if left_fences
            && let Ok((strict, _)) = attempt(true)
            && strict.text == prompt.text
        {
            return Ok(strict);
        }
        Ok(prompt)
    }

    /// The text, which does not show which spellings of special tokens are a client's.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The places of a `spelling` that the template wrote.
    pub fn find_markup<'a>(&'a self, spelling: &'a str) -> impl Iterator<Item = Range<usize>> {
        let places = self.text.match_indices(spelling).map(|(at, found)| at..at + found.len());
        places.filter(|place| self.may_be_special(place.clone()))
    }

    /// A `part` of the text, with markup before and after it.
    pub fn between(&self, before: &str, part: Range<usize>, after: &str) -> Self {
        let [first, end] = [part.start, part.end]
            .map(|offset| self.from_client.partition_point(|&at| (at as usize) < offset));
        let moved = |&at: &u32| (at as usize - part.start + before.len()) as u32;
        Self {
            from_client: self.from_client[first..end].iter().map(moved).collect(),
            text: [before, &self.text[part], after].concat(),
        }
    }

    /// Whether the template alone wrote the spelling in `span`.
    pub(crate) fn may_be_special(&self, span: Range<usize>) -> bool {
        let next = self.from_client.partition_point(|&at| (at as usize) < span.start);
        self.from_client.get(next).is_none_or(|&at| at as usize >= span.end)
    }
}

/// The placeholders of one rendering.
pub(crate) struct Mask<'a> {
    added: &'a AddedTokens,
    hide_fences: bool,
    left_fences: bool,
    placeholders: HashMap<char, char>,
    /// By placeholder, from the first.
    originals: Vec<char>,
}

impl<'a> Mask<'a> {
    fn new(added: &'a AddedTokens, hide_fences: bool) -> Self {
        let (placeholders, originals) = Default::default();
        Self { added, hide_fences, left_fences: false, placeholders, originals }
    }

    /// A client's string, as the template may see it.
    pub fn hide(&mut self, text: &str) -> Result<String, Error> {
        let mut starts: Vec<_> = self.added.special_starts(text).collect();
        starts.extend(self.unfinished_starts(text));
        starts.sort_unstable();
        starts.dedup();
        let mut starts = starts.into_iter().peekable();
        // The text between two placeholders is copied in one go, since it may be megabytes.
        let (mut hidden, mut copied) = (String::with_capacity(text.len()), 0);
        for (at, letter) in text.char_indices() {
            let is_fence = FENCES.contains(&letter);
            if starts.next_if_eq(&at).is_some()
                || is_fence && self.hide_fences
                || PLACEHOLDERS.contains(&letter)
            {
                hidden.push_str(&text[copied..at]);
                hidden.push(self.placeholder(letter)?);
                copied = at + letter.len_utf8();
            } else {
                self.left_fences |= is_fence;
            }
        }
        Ok(hidden + &text[copied..])
    }

    /// Like [`Self::hide`], but also hides every fence, so that the template finds no markup at all.
    pub fn hide_markup(&mut self, text: &str) -> Result<String, Error> {
        let usual = std::mem::replace(&mut self.hide_fences, true);
        let hidden = self.hide(text);
        self.hide_fences = usual;
        hidden
    }

    /// Like [`Self::hide`], but also hides a made-up role that fences would turn into a token.
    pub fn hide_role(&mut self, role: &str) -> Result<String, Error> {
        let name = role.split(FENCES).map(str::trim).find(|part| !part.is_empty());
        let names = |token: &str| {
            name.is_some_and(|name| token.trim_matches(FENCES).eq_ignore_ascii_case(name))
        };
        if ROLES.contains(&role) || !self.added.special_spellings().any(names) {
            return self.hide(role);
        }
        role.chars().map(|c| if c.is_whitespace() { Ok(c) } else { self.placeholder(c) }).collect()
    }

    /// Where `text`, once trimmed, ends in the start of a spelling that the next string could finish.
    fn unfinished_starts(&self, text: &str) -> impl Iterator<Item = usize> {
        let text = text.trim_end();
        let tail = text.char_indices().rev().take(MAX_UNFINISHED);
        // Letters are left alone: the template has to recognise roles and keys.
        let tail = tail.filter(|(_, letter)| !letter.is_alphanumeric() && !letter.is_whitespace());
        tail.map(|(at, _)| at).filter(|&at| self.added.begins_special(&text[at..]))
    }

    fn placeholder(&mut self, original: char) -> Result<char, Error> {
        if let Some(&placeholder) = self.placeholders.get(&original) {
            return Ok(placeholder);
        }
        let placeholder = { PLACEHOLDERS }.nth(self.originals.len()).ok_or_else(|| {
            Error::encode("it has too many different private-use characters; remove some")
        })?;
        self.originals.push(original);
        self.placeholders.insert(original, placeholder);
        Ok(placeholder)
    }

    fn restore(&self, rendered: String) -> Prompt {
        if self.originals.is_empty() {
            return Prompt { text: rendered, from_client: Vec::new() };
        }
        let count = rendered.chars().filter(|letter| PLACEHOLDERS.contains(letter)).count();
        let mut from_client = Vec::with_capacity(count);
        // A placeholder takes four bytes, and most often stands for one.
        let mut text = String::with_capacity(rendered.len() - 3 * count);
        for letter in rendered.chars() {
            let index = u32::from(letter).checked_sub(u32::from(*PLACEHOLDERS.start()));
            let original = index.and_then(|index| self.originals.get(index as usize));
            from_client.extend(original.map(|_| text.len() as u32));
            text.push(original.copied().unwrap_or(letter));
        }
        Prompt { text, from_client }
    }
}
