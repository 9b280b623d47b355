//! Splits text into the words that a model encodes one by one.

use std::borrow::Cow;

use fancy_regex::Regex;
use tokenizers::pre_tokenizers::metaspace::PrependScheme;
use tokenizers::{
    OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer as _, PreTokenizerWrapper,
    SplitDelimiterBehavior,
};
use unicode_categories::UnicodeCategories;

use super::alphabet::{SPACE_MARK, byte_to_char};
use crate::Error;

/// Where a span of text lies, which decides whether SentencePiece puts a space before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Position {
    Start,
    AfterAddedToken,
    /// In the middle of other text: never gets a space.
    Continuation,
}

pub(crate) enum WordSplitter {
    /// Each pattern cuts the previous one's pieces at its matches; words come out in GPT-2's
    /// alphabet. Most tokenizers have this form, which needs no copy of the text and no offsets.
    ByteLevel(Vec<Regex>),
    /// SentencePiece's form: the text is one word, with its spaces marked.
    Marked { adds_space: bool },
    /// BERT's form: whitespace parts the words, and each mark of punctuation is one. It needs no offsets either.
    Bert,
    /// Any other steps of tokenizer.json.
    General(Vec<PreTokenizerWrapper>),
}

type Sink<'a> = &'a mut dyn FnMut(&str) -> Result<(), Error>;

type Letters<'a> = Box<dyn Iterator<Item = char> + 'a>;

impl WordSplitter {
    pub fn byte_level(patterns: &[&str]) -> Result<Self, Error> {
        let compiled = patterns.iter().map(|pattern| Regex::new(pattern).map_err(Error::invalid));
        Ok(Self::ByteLevel(compiled.collect::<Result<_, _>>()?))
    }

    /// The letters of all the words of `text`, without the spaces that are put before words.
    /// `None` if splitting may drop some of the text.
    pub(super) fn letters<'a>(&self, text: &'a str) -> Option<Letters<'a>> {
        let letters: Letters = Box::new(text.chars());
        match self {
            Self::ByteLevel(_) => Some(Box::new(text.bytes().map(byte_to_char))),
            Self::Marked { .. } => Some(Box::new(mark_spaces(letters, SPACE_MARK))),
            Self::Bert => None,
            Self::General(steps) => steps.iter().try_fold(letters, letters_after),
        }
    }

    pub(super) fn split(&self, text: &str, position: Position, emit: Sink) -> Result<(), Error> {
        match self {
            Self::ByteLevel(patterns) => {
                let mut spelling = String::new();
                isolate(patterns, text, &mut |word| {
                    spelling.clear();
                    spelling.extend(word.bytes().map(byte_to_char));
                    emit(&spelling)
                })
            }
            Self::Marked { adds_space } => {
                let lacks_space = match position {
                    Position::Start => true,
                    // Templates such as Mistral's write this space themselves.
                    Position::AfterAddedToken => !text.starts_with([' ', SPACE_MARK]),
                    Position::Continuation => false,
                };
                let prefix = (*adds_space && lacks_space).then_some(SPACE_MARK);
                let marked = mark_spaces(text.chars(), SPACE_MARK);
                emit(&prefix.into_iter().chain(marked).collect::<String>())
            }
            Self::Bert => {
                let pieces =
                    text.split_whitespace().flat_map(|it| it.split_inclusive(is_punctuation));
                let words = pieces.flat_map(|piece| {
                    let word = piece.strip_suffix(is_punctuation).unwrap_or(piece);
                    [word, &piece[word.len()..]]
                });
                words.filter(|word| !word.is_empty()).try_for_each(emit)
            }
            Self::General(steps) if steps.is_empty() => emit(text),
            Self::General(steps) => {
                let mut words = PreTokenizedString::from(text);
                for step in steps {
                    at_position(step, position).pre_tokenize(&mut words).map_err(Error::encode)?;
                }
                let words = words.get_splits(OffsetReferential::Normalized, OffsetType::None);
                words.into_iter().try_for_each(|(word, ..)| emit(word))
            }
        }
    }
}

/// BERT counts ASCII's symbols too.
fn is_punctuation(letter: char) -> bool {
    if letter.is_ascii() { letter.is_ascii_punctuation() } else { letter.is_punctuation() }
}

fn mark_spaces(letters: impl Iterator<Item = char>, mark: char) -> impl Iterator<Item = char> {
    letters.map(move |letter| if letter == ' ' { mark } else { letter })
}

fn letters_after<'a>(letters: Letters<'a>, step: &PreTokenizerWrapper) -> Option<Letters<'a>> {
    let keeps_text = |behavior| behavior != SplitDelimiterBehavior::Removed;
    match step {
        PreTokenizerWrapper::Digits(_) => Some(letters),
        PreTokenizerWrapper::Split(split) if keeps_text(split.behavior) => Some(letters),
        PreTokenizerWrapper::Punctuation(split) if keeps_text(split.behavior) => Some(letters),
        PreTokenizerWrapper::Metaspace(metaspace) => {
            Some(Box::new(mark_spaces(letters, metaspace.get_replacement())))
        }
        PreTokenizerWrapper::ByteLevel(_) => {
            let bytes = letters.flat_map(|letter| {
                let mut bytes = [0; 4];
                let len = letter.encode_utf8(&mut bytes).len();
                bytes.into_iter().take(len)
            });
            Some(Box::new(bytes.map(byte_to_char)))
        }
        _ => None,
    }
}

fn isolate(patterns: &[Regex], text: &str, emit: Sink) -> Result<(), Error> {
    if text.is_empty() {
        return Ok(());
    }
    let Some((pattern, rest)) = patterns.split_first() else { return emit(text) };
    let mut done = 0;
    for found in pattern.find_iter(text) {
        let found = found.map_err(|cause| {
            Error::Encode(format!("splitting into words failed ({cause}); break up long runs"))
        })?;
        isolate(rest, &text[done..found.start()], emit)?;
        isolate(rest, found.as_str(), emit)?;
        done = found.end();
    }
    isolate(rest, &text[done..], emit)
}

/// The library takes every span for the start of a text, so its prefix is switched off elsewhere.
fn at_position(step: &PreTokenizerWrapper, position: Position) -> Cow<'_, PreTokenizerWrapper> {
    match (step, position) {
        (_, Position::Start) => Cow::Borrowed(step),
        (PreTokenizerWrapper::Metaspace(metaspace), _)
            if position == Position::Continuation
                || metaspace.prepend_scheme == PrependScheme::First =>
        {
            let mut metaspace = metaspace.clone();
            metaspace.prepend_scheme = PrependScheme::Never;
            Cow::Owned(metaspace.into())
        }
        (PreTokenizerWrapper::ByteLevel(byte_level), Position::Continuation) => {
            Cow::Owned(byte_level.add_prefix_space(false).into())
        }
        _ => Cow::Borrowed(step),
    }
}
