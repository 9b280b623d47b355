//! The inputs of embedders and rerankers: a text or a pair of them, whole or cut to a limit.

use crate::encoder::words::Position;
use crate::load::PairFormat;
use crate::mask::Prompt;
use crate::{Error, Tokenizer};

/// How much of a long text is tried first, for each token that is wanted of it.
const BYTES_PER_TOKEN: usize = 16;
/// Tokens at the end of a text's beginning that may differ from those of the whole text.
const MARGIN: usize = 128;

/// The tokens of one input.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Input {
    /// With all that the model wants around the texts.
    pub tokens: Vec<u32>,
    /// So many at the end have the token type of a pair's second text.
    pub second: usize,
    /// Whether some of the text was left out.
    pub is_truncated: bool,
}

/// Encodes inputs of up to `limit` tokens. A longer one is [`Error::TooManyTokens`] unless it `truncates`.
pub struct InputEncoder {
    tokenizer: Tokenizer,
    limit: usize,
    truncates: bool,
    /// A text is read only as far as it takes to find so many tokens.
    most_read: usize,
}

impl InputEncoder {
    /// For a model with this `tokenizer`.
    pub fn new(tokenizer: &Tokenizer, limit: usize, truncates: bool) -> Self {
        let most_read =
            if truncates { limit } else { tokenizer.within(limit).budget.most_counted() };
        Self { tokenizer: tokenizer.within(usize::MAX), limit, truncates, most_read }
    }

    /// One text. As in a raw prompt, special tokens' spellings become those tokens.
    pub fn single(&self, text: &str) -> Result<Input, Error> {
        let (prefix, suffix) =
            (&self.tokenizer.vocabulary.prefix, &self.tokenizer.vocabulary.suffix);
        let (_, mut tokens) = self.beginning(text, true)?;
        let (frame, len) = (prefix.len() + suffix.len(), tokens.len());
        tokens.truncate(self.room(frame, len)?);
        let is_truncated = tokens.len() < len;
        Ok(Input {
            tokens: [prefix, &tokens, suffix].map(Vec::as_slice).concat(),
            second: 0,
            is_truncated,
        })
    }

    /// The tokens at the start of an input that belong to its `prompt`, or come before it.
    pub fn prompt_len(&self, prompt: &str) -> Result<usize, Error> {
        Ok(self.tokenizer.vocabulary.prefix.len() + self.beginning(prompt, true)?.1.len())
    }

    /// Tokens that a caller has made. Nothing is added, and truncation keeps the usual ending if they have it.
    pub fn given(&self, tokens: &[u32]) -> Result<Input, Error> {
        let suffix = &self.tokenizer.vocabulary.suffix[..];
        let (text, ending) =
            tokens.strip_suffix(suffix).map_or((tokens, &[][..]), |text| (text, suffix));
        let kept = self.room(ending.len(), text.len())?;
        Ok(Input {
            tokens: [&text[..kept], ending].concat(),
            second: 0,
            is_truncated: kept < text.len(),
        })
    }

    /// A query, for [`Self::pair`].
    pub fn query(&self, text: &str) -> Result<Vec<u32>, Error> {
        Ok(self.beginning(text, false)?.1)
    }

    /// A query and a document of at most `longest` tokens, joined in the tokenizer's own way. Both stay text, and
    /// truncation takes from the longer.
    pub fn pair(&self, query: &[u32], document: &str, longest: usize) -> Result<Input, Error> {
        let unknown = || Error::UnsupportedTokenizer("no way to join two texts".into());
        let PairFormat { before, between, after, first_type_len } =
            self.tokenizer.vocabulary.pair.as_ref().ok_or_else(unknown)?;
        let (_, document) = self.beginning(document, false)?;
        let lengths = [query.len(), document.len().min(longest)];
        let room =
            self.room(before.len() + between.len() + after.len(), lengths[0] + lengths[1])?;
        let shorter = lengths[0].min(lengths[1]).min(room / 2);
        let query_len = if lengths[0] <= lengths[1] { shorter } else { room - shorter };
        let tokens =
            [before, &query[..query_len], between, &document[..room - query_len], after].concat();
        let second = first_type_len.map_or(0, |len| tokens.len() - before.len() - query_len - len);
        Ok(Input { tokens, second, is_truncated: room < query.len() + document.len() })
    }

    /// Fills a `template`'s places, such as `{query}`, with these `texts`, and its `{document}` with a document of at
    /// most `longest` tokens. They all stay text, and truncation takes from the document alone.
    pub fn question(
        &self,
        template: &str,
        texts: &[(&str, &str)],
        document: &str,
        longest: usize,
    ) -> Result<Input, Error> {
        let lacks_place = || Error::Template("it has no place for the document".into());
        let (_, after) = template.split_once("{document}").ok_or_else(lacks_place)?;
        let mut shortened = Vec::new();
        for &(place, text) in texts {
            shortened.push((place, self.shortened(text)?));
        }
        let encode =
            |template, document, position| self.fill(template, &shortened, document, position);
        let (frame, whole) = (encode(template, "", Position::Start)?, self.shortened(document)?);
        let mut tokens = encode(template, whole, Position::Start)?;
        let ending = encode(after, "", Position::Continuation)?;
        // A space before the document may join its first token.
        let before = &frame[..frame.len().saturating_sub(ending.len())];
        let start = before.iter().zip(&tokens).take_while(|(a, b)| a == b).count();
        let len = tokens.len().saturating_sub(start + ending.len());
        let kept = self.room(start + ending.len(), len.min(longest))?;
        if kept < len {
            tokens.splice(start + kept.., ending);
        }
        Ok(Input { tokens, second: 0, is_truncated: kept < len })
    }

    fn fill(
        &self,
        template: &str,
        texts: &[(&str, &str)],
        document: &str,
        position: Position,
    ) -> Result<Vec<u32>, Error> {
        let prompt = Prompt::new(&self.tokenizer.vocabulary.encoder.added, |mask| {
            let (mut filled, mut rest) = (String::new(), template);
            while let Some(start) = rest.find('{') {
                let (markup, from_brace) = rest.split_at(start);
                let mut places = texts.iter().copied().chain([("{document}", document)]);
                let found = places.find(|(place, _)| from_brace.starts_with(place));
                filled += markup;
                match found {
                    Some((_, text)) => filled += &mask.hide(text)?,
                    None => filled.push('{'),
                }
                rest = &from_brace[found.map_or(1, |(place, _)| place.len())..];
            }
            Ok(filled + rest)
        })?;
        self.tokenizer.encode_as_is(&prompt.text, position, |span| prompt.may_be_special(span))
    }

    /// How many of a text's `len` tokens are kept beside those of a `frame` that cannot be cut.
    fn room(&self, frame: usize, len: usize) -> Result<usize, Error> {
        if frame + len <= self.limit {
            Ok(len)
        } else if self.truncates && frame < self.limit {
            Ok(self.limit - frame)
        } else {
            Err(Error::TooManyTokens { tokens: frame + len, limit: self.limit })
        }
    }

    /// The text, or a beginning of it that has more tokens than are read.
    fn shortened<'a>(&self, text: &'a str) -> Result<&'a str, Error> {
        if text.len() <= self.first_try() { Ok(text) } else { Ok(self.beginning(text, false)?.0) }
    }

    /// The same, with its tokens. So a text of megabytes costs no more than its first pages.
    fn beginning<'a>(
        &self,
        text: &'a str,
        parses_special: bool,
    ) -> Result<(&'a str, Vec<u32>), Error> {
        let mut bytes = self.first_try();
        loop {
            let start = &text[..text.ceil_char_boundary(bytes)];
            let mut tokens =
                self.tokenizer.encode_as_is(start, Position::Start, |_| parses_special)?;
            if start.len() == text.len() {
                return Ok((text, tokens));
            }
            if tokens.len() > self.most_read + MARGIN {
                tokens.truncate(tokens.len() - MARGIN);
                return Ok((start, tokens));
            }
            bytes *= 2;
        }
    }

    fn first_try(&self) -> usize {
        BYTES_PER_TOKEN * (self.most_read + MARGIN)
    }
}
