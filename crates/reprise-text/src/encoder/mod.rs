//! Text to token ids: cut out added tokens, normalise, split into words, encode each word.

pub(crate) mod added;
pub(crate) mod alphabet;
mod merge;
pub(crate) mod model;
pub(crate) mod table;
pub(crate) mod words;

use std::ops::Range;

use crate::error::contain_panic;
use crate::{Error, MAX_TEXT_BYTES};
use added::{AddedToken, AddedTokens, Segment};
use merge::Merger;
use model::Model;
use words::{Normalizer, Position, WordSplitter};

pub(crate) struct Encoder {
    /// Found in the text as it is given. Every special token is among them, so that
    /// normalisation cannot make one out of other characters.
    pub added: AddedTokens,
    normalizer: Normalizer,
    added_after_normalizing: AddedTokens,
    splitter: WordSplitter,
    model: Model,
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
        })
    }

    /// Encodes `text`. A special token's spelling is ordinary text unless `may_be_special` agrees.
    pub fn encode(
        &self,
        text: &str,
        position: Position,
        may_be_special: impl Fn(Range<usize>) -> bool,
    ) -> Result<Vec<u32>, Error> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(Error::TextTooLong { limit: MAX_TEXT_BYTES });
        }
        let (mut ids, mut merger) = (Vec::new(), Merger::default());
        contain_panic(Error::Encode, || {
            self.added.split(text, may_be_special, |segment| match segment {
                Segment::Token(id) => {
                    ids.push(id);
                    Ok(())
                }
                Segment::Text(span) => {
                    let position = position_of(&span, position);
                    self.encode_span(&text[span], position, &mut merger, &mut ids)
                }
            })
        })?;
        Ok(ids)
    }

    fn encode_span(
        &self,
        text: &str,
        position: Position,
        merger: &mut Merger,
        ids: &mut Vec<u32>,
    ) -> Result<(), Error> {
        let text = self.normalizer.apply(text, position)?;
        let encode_segment = |segment| match segment {
            Segment::Token(id) => {
                ids.push(id);
                Ok(())
            }
            Segment::Text(span) => {
                let position = position_of(&span, position);
                let mut encode_word = |word: &str| self.model.encode(word, merger, ids);
                self.splitter.split(&text[span], position, &mut encode_word)
            }
        };
        self.added_after_normalizing.split(&text, |_| false, encode_segment)
    }
}

fn position_of(span: &Range<usize>, whole: Position) -> Position {
    if span.start == 0 { whole } else { Position::AfterAddedToken }
}
