//! Text to token ids: cut out added tokens, normalise, split into words, encode each word.

pub(crate) mod added;
pub(crate) mod alphabet;
mod bound;
pub(crate) mod charsmap;
mod merge;
pub(crate) mod model;
pub(crate) mod normalizer;
pub(crate) mod table;
pub(crate) mod words;

use std::ops::Range;
use std::sync::OnceLock;

use crate::budget::Budget;
use crate::error::contain_panic;
use crate::{Error, MAX_TEXT_BYTES};
use added::{AddedToken, AddedTokens, Segment};
use bound::LowerBound;
use merge::Merger;
use model::Model;
use normalizer::Normalizer;
use words::{Position, WordSplitter};

pub(crate) struct Encoder {
    /// Found in the text as it is given. Every special token is among them, so that
    /// normalisation cannot make one out of other characters.
    pub added: AddedTokens,
    normalizer: Normalizer,
    added_after_normalizing: AddedTokens,
    splitter: WordSplitter,
    model: Model,
    /// Made for the first text that is long enough to need it.
    bound: OnceLock<Option<LowerBound>>,
}

impl Encoder {
    pub fn new(
        added: Vec<AddedToken>,
        normalizer: Normalizer,
        splitter: WordSplitter,
        model: Model,
    ) -> Result<Self, Error> {
        let (mut normalized, raw): (Vec<_>, _) =
            added.into_iter().partition(|token| token.normalized && !token.special);
        for token in &mut normalized {
            token.content = normalizer.apply(&token.content, Position::Start)?.into_owned();
        }
        Ok(Self {
            added: AddedTokens::new(raw)?,
            normalizer,
            added_after_normalizing: AddedTokens::new(normalized)?,
            splitter,
            model,
            bound: OnceLock::new(),
        })
    }

    /// Encodes `text`. A special token's spelling is ordinary text unless `may_be_special` agrees.
    pub fn encode(
        &self,
        text: &str,
        position: Position,
        budget: &Budget,
        may_be_special: impl Fn(Range<usize>) -> bool,
    ) -> Result<Vec<u32>, Error> {
        self.encode_with(text, position, budget, may_be_special, &[])
    }

    /// Encodes `text`, in which the spellings of special tokens and of `markers` are ordinary text.
    pub fn encode_without(
        &self,
        text: &str,
        position: Position,
        budget: &Budget,
        markers: &[u32],
    ) -> Result<Vec<u32>, Error> {
        self.encode_with(text, position, budget, |_| false, markers)
    }

    fn encode_with(
        &self,
        text: &str,
        position: Position,
        budget: &Budget,
        may_be_special: impl Fn(Range<usize>) -> bool,
        markers: &[u32],
    ) -> Result<Vec<u32>, Error> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(Error::TextTooLong { limit: MAX_TEXT_BYTES });
        }
        let mut encoding = Encoding {
            encoder: self,
            budget,
            markers,
            merger: Merger::new(budget),
            ids: Vec::new(),
        };
        let counts = |token: &AddedToken, span| match token.special {
            true => may_be_special(span),
            false => !markers.contains(&token.id),
        };
        contain_panic(Error::Encode, || {
            self.added.split(text, counts, |segment| match segment {
                Segment::Token(id) => encoding.add_token(id),
                Segment::Text(span) => {
                    let position = position_of(&span, position);
                    encoding.add_text(&text[span], position)
                }
            })
        })?;
        Ok(encoding.ids)
    }

    /// A lower bound on the tokens of normalised text, or 0 where it cannot be more than `enough`.
    fn fewest_tokens(&self, text: &str, enough: usize) -> usize {
        if text.len() <= enough {
            return 0;
        }
        let bound = self.bound.get_or_init(|| LowerBound::new(&self.model));
        match (bound, self.splitter.letters(text)) {
            (Some(bound), Some(letters)) => bound.count(&self.model, letters, enough),
            _ => 0,
        }
    }
}

/// One text on its way to tokens.
struct Encoding<'a> {
    encoder: &'a Encoder,
    budget: &'a Budget,
    /// The added tokens whose spellings stay text although they are not special.
    markers: &'a [u32],
    merger: Merger<'a>,
    ids: Vec<u32>,
}

impl Encoding<'_> {
    fn add_token(&mut self, id: u32) -> Result<(), Error> {
        self.ids.push(id);
        self.budget.check_progress(self.ids.len())
    }

    fn add_text(&mut self, text: &str, position: Position) -> Result<(), Error> {
        let Encoder { normalizer, added_after_normalizing, .. } = self.encoder;
        let text = normalizer.apply(text, position)?;
        let markers = self.markers;
        let add_segment = |segment| match segment {
            Segment::Token(id) => self.add_token(id),
            Segment::Text(span) => {
                let position = position_of(&span, position);
                self.add_words(&text[span], position)
            }
        };
        added_after_normalizing.split(&text, |token, _| !markers.contains(&token.id), add_segment)
    }

    fn add_words(&mut self, text: &str, position: Position) -> Result<(), Error> {
        let Self { encoder, budget, merger, ids, .. } = self;
        // Splitting and merging can take 80 bytes for a byte of text, so the bound goes first.
        let enough = budget.most_counted().saturating_sub(ids.len());
        let fewest = ids.len() + encoder.fewest_tokens(text, enough);
        budget.check_progress(fewest)?;
        let result = encoder.splitter.split(text, position, &mut |word| {
            encoder.model.encode(word, merger, ids)?;
            budget.check_progress(ids.len())
        });
        match result {
            // A pattern gives up on a very long run. If the text cannot fit, that is the better reason.
            Err(error @ Error::Encode(_)) => budget.check_fit(fewest).and(Err(error)),
            other => other,
        }
    }
}

fn position_of(span: &Range<usize>, whole: Position) -> Position {
    if span.start == 0 { whole } else { Position::AfterAddedToken }
}
