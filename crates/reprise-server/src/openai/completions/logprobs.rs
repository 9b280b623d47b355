//! Log-probabilities in the shape of the completions route: four lists with an entry for each token.

use std::sync::Arc;

use reprise::{Logprob, Score, Token};
use serde::{Serialize, Serializer};

use crate::token_names::TokenNames;

/// The numbers are widened, so that a reader of doubles gets the very `f32`.
#[derive(Default, Serialize)]
pub struct Logprobs {
    tokens: Vec<String>,
    token_logprobs: Vec<Option<f64>>,
    top_logprobs: Vec<Option<Top>>,
    text_offset: Vec<usize>,
}

impl Logprobs {
    pub fn extend(&mut self, more: Self) {
        self.tokens.extend(more.tokens);
        self.token_logprobs.extend(more.token_logprobs);
        self.top_logprobs.extend(more.top_logprobs);
        self.text_offset.extend(more.text_offset);
    }
}

/// The likeliest tokens, and then the actual one if it is not among them.
struct Top(Vec<(String, f64)>);

impl Serialize for Top {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, logprob)| (name, logprob)))
    }
}

/// Writes one choice's entries.
#[derive(Clone)]
pub struct Recorder {
    names: Arc<TokenNames>,
    alternatives: usize,
    cursor: Cursor,
}

impl Recorder {
    pub fn new(names: Arc<TokenNames>, alternatives: usize) -> Self {
        Self { names, alternatives, cursor: Cursor::default() }
    }

    /// The entries of a prompt that is shown as `text`. Its first token has no score.
    pub fn prompt(&mut self, text: &str, tokens: &[u32], scores: &[Score]) -> Logprobs {
        let tokenizer = self.names.tokenizer();
        // The tokens may spell more than the text: BOS, or a leading space.
        let bytes: Vec<_> =
            tokens.iter().flat_map(|&id| tokenizer.token_bytes(id)).copied().collect();
        let spelt = String::from_utf8_lossy(&bytes);
        let added = spelt.rfind(text).map_or(0, |start| spelt[..start].chars().count());
        let length = text.chars().count();

        let (mut logprobs, mut cursor) = (Logprobs::default(), Cursor::default());
        let scores = [None].into_iter().chain(scores.iter().map(Some));
        for (&id, score) in tokens.iter().zip(scores) {
            let offset =
                cursor.advance(tokenizer.token_bytes(id)).saturating_sub(added).min(length);
            let best = score.map(|score| score.best).filter(|_| self.alternatives > 0);
            self.push(&mut logprobs, id, score.map(|score| score.logprob), best.as_slice(), offset);
        }
        self.cursor.characters = length;
        logprobs
    }

    pub fn token(&mut self, token: &Token) -> Logprobs {
        let (id, tokenizer) = (token.id(), self.names.tokenizer());
        let is_hidden = tokenizer.is_special(id) || tokenizer.end_tokens().contains(&id);
        let offset = self.cursor.advance(if is_hidden { &[] } else { tokenizer.token_bytes(id) });
        let mut logprobs = Logprobs::default();
        self.push(&mut logprobs, id, token.logprob(), token.alternatives(), offset);
        logprobs
    }

    fn push(&self, to: &mut Logprobs, id: u32, own: Option<f32>, best: &[Logprob], offset: usize) {
        let top = own.map(|own| {
            let unlisted = best.iter().all(|other| other.token != id).then_some((id, own));
            let entries = best.iter().map(|other| (other.token, other.logprob)).chain(unlisted);
            Top(entries.map(|(id, logprob)| (self.names.name(id), logprob.into())).collect())
        });
        to.tokens.push(self.names.name(id));
        to.token_logprobs.push(own.map(f64::from));
        to.top_logprobs.push(top);
        to.text_offset.push(offset);
    }
}

/// Counts the characters of a text that arrives as bytes, invalid ones as `from_utf8_lossy` does.
#[derive(Clone, Default)]
struct Cursor {
    characters: usize,
    /// The last character's bytes, which more may follow.
    last: Vec<u8>,
}

impl Cursor {
    /// Returns the index of the character that the first of `bytes` belongs to.
    fn advance(&mut self, bytes: &[u8]) -> usize {
        let mut first = None;
        for &byte in bytes {
            self.last.push(byte);
            if self.last.len() == 1 || String::from_utf8_lossy(&self.last).chars().count() > 1 {
                self.characters += 1;
                self.last.drain(..self.last.len() - 1);
            }
            first.get_or_insert(self.characters - 1);
        }
        first.unwrap_or(self.characters)
    }
}
