//! Why a prompt was not reused, in the client's terms. Text is quoted only from the request itself, and only in its reply.

use std::ops::Range;

use reprise::{MissCause, Outline, Place, Section, Tokenizer};
use serde::Serialize;

use crate::chat::Origin;
use crate::served::OWN_SYSTEM_MESSAGE;

/// On each side of the place where two prompts differ.
const QUOTED_TOKENS: usize = 12;

/// Each cause, its name, and what it says of the tokens.
pub const CAUSES: [(MissCause, &str, &str); 7] = [
    (MissCause::New, "new", "new text from token"),
    (MissCause::Differs, "differs", "differs from a cached prompt at token"),
    (MissCause::Evicted, "evicted", "evicted from the cache from token"),
    (MissCause::Snapshot, "snapshot", "back to a snapshot at token"),
    (MissCause::Adapter, "adapter", "cached only for another adapter from token"),
    (MissCause::Logits, "logits", "computed again for their logits from token"),
    (MissCause::Disabled, "disabled", "cache_prompt is false, so computed from token"),
];

/// Consecutive tokens of a prompt that were computed for one reason.
#[derive(Clone, Serialize)]
pub struct Miss {
    pub cause: &'static str,
    start: usize,
    pub tokens: usize,
    reason: String,
    /// Which of a completion's prompts, if it has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    place: Option<String>,
    #[serde(flatten)]
    quote: Option<Quote>,
    /// The place without a tool's name, which is a client's text.
    #[serde(skip)]
    logged_place: Option<String>,
}

#[derive(Clone, Serialize)]
struct Quote {
    before: String,
    after: String,
}

/// A request's prompt. A chat's has an outline.
pub struct Explainer {
    pub tokens: Vec<u32>,
    pub outline: Option<Outline>,
    pub tokenizer: Tokenizer,
}

impl Explainer {
    pub fn explain(&self, misses: &[reprise::Miss]) -> Vec<Miss> {
        misses.iter().map(|miss| self.one(miss)).collect()
    }

    fn one(&self, &reprise::Miss { cause, start, tokens }: &reprise::Miss) -> Miss {
        let (_, name, words) = CAUSES.into_iter().find(|it| it.0 == cause).expect("all are listed");
        let reason = format!("{words} {start}");
        let mut miss = Miss {
            cause: name,
            start,
            tokens,
            reason,
            prompt: None,
            place: None,
            quote: None,
            logged_place: None,
        };
        if cause != MissCause::Differs {
            return miss;
        }
        let Some(outline) = &self.outline else {
            return Miss {
                quote: Some(self.quote(start, around(start, 0..self.tokens.len()))),
                ..miss
            };
        };
        let inside = outline.at(start);
        let Some(section) = inside.or_else(|| outline.after(start)) else {
            miss.reason += ", in the template's text after the last message";
            return miss;
        };
        let relation = if inside.is_some() { "in" } else { "in the template's text before" };
        miss.reason += &format!(", {relation} {}", section.place);
        miss.place = Some(section.place.to_string());
        miss.logged_place = Some(match &section.place {
            Place::Tool(_) => "tools".into(),
            other => other.to_string(),
        });
        let quoted = inside.map(|section| around(start, section.range.clone()));
        let is_the_requests =
            |quoted: &Range<usize>| outline.overlapping(quoted.clone()).all(may_be_quoted);
        miss.quote = quoted.filter(is_the_requests).map(|quoted| self.quote(start, quoted));
        miss
    }

    fn quote(&self, position: usize, quoted: Range<usize>) -> Quote {
        let text = |range: Range<usize>| {
            let bytes = self.tokens[range].iter().flat_map(|&id| self.tokenizer.token_bytes(id));
            // A token may hold a part of a character.
            let bytes = Vec::from_iter(bytes.copied());
            bytes.utf8_chunks().map(|chunk| chunk.valid()).collect()
        };
        Quote { before: text(quoted.start..position), after: text(position..quoted.end) }
    }
}

fn around(position: usize, within: Range<usize>) -> Range<usize> {
    within.start.max(position.saturating_sub(QUOTED_TOKENS))
        ..within.end.min(position + QUOTED_TOKENS)
}

fn may_be_quoted(section: &Section) -> bool {
    match &section.place {
        Place::Message(name) => {
            !name.contains(OWN_SYSTEM_MESSAGE) && !name.contains(Origin::STORED)
        }
        Place::Tool(_) => true,
        Place::Picture(_) => false,
    }
}

impl Miss {
    /// Its words in the log, such as `miss=differs@810 in="system"`.
    pub fn logged(&self) -> String {
        let place = self.logged_place.as_ref().map(|place| format!(" in={place:?}"));
        format!("miss={}@{}{}", self.cause, self.start, place.unwrap_or_default())
    }
}
