//! Turns one word into tokens. No model ever builds a special token out of ordinary text.

use hashbrown::{HashMap, HashSet};
use tokenizers::Model as _;
use tokenizers::models::unigram::Unigram;
use tokenizers::models::wordpiece::WordPiece;

use super::merge::{Merge, Merger, Symbol, characters};
use super::table::Spellings;
use crate::Error;

/// BERT's settings for WordPiece: what the tokens inside a word start with, and the most characters in a word.
pub(crate) const INNER_PREFIX: &str = "##";
pub(crate) const LONGEST_WORD: usize = 100;

pub(crate) enum Model {
    Bpe(Bpe),
    SentencePiece(SentencePiece),
    Unigram(Box<Unigram>),
    WordPiece(Box<WordPiece>),
}

impl Model {
    /// `scored` are the spellings and scores, by id.
    pub fn unigram<'a>(
        scored: impl Iterator<Item = (&'a str, f64)>,
        unknown: Option<usize>,
        byte_fallback: bool,
    ) -> Result<Self, Error> {
        let scored = scored.map(|(spelling, score)| (spelling.to_owned(), score)).collect();
        Ok(Self::Unigram(Box::new(
            Unigram::from(scored, unknown, byte_fallback).map_err(Error::invalid)?,
        )))
    }

    /// `spellings` are by id, and those inside a word start with `prefix`. A word of more than `longest` characters
    /// is `unknown`.
    pub fn word_piece(
        spellings: impl Iterator<Item = String>,
        prefix: &str,
        unknown: u32,
        longest: usize,
    ) -> Result<Self, Error> {
        // No word is empty, so only an unknown one comes to this spelling.
        let known = spellings.zip(0..).filter(|(spelling, _)| !spelling.is_empty());
        let vocabulary: tokenizers::models::bpe::Vocab =
            known.chain([(String::new(), unknown)]).collect();
        let builder = WordPiece::builder().vocab(vocabulary).unk_token(String::new());
        let builder =
            builder.continuing_subword_prefix(prefix.into()).max_input_chars_per_word(longest);
        Ok(Self::WordPiece(Box::new(builder.build().map_err(Error::invalid)?)))
    }

    pub(super) fn encode(
        &self,
        word: &str,
        merger: &mut Merger,
        ids: &mut Vec<u32>,
    ) -> Result<(), Error> {
        match self {
            Self::Bpe(model) => model.encode(word, merger, ids),
            Self::SentencePiece(model) => model.encode(word, merger, ids),
            Self::Unigram(model) => {
                ids.extend(model.tokenize(word).map_err(Error::encode)?.iter().map(|t| t.id));
            }
            Self::WordPiece(model) => {
                ids.extend(model.tokenize(word).map_err(Error::encode)?.iter().map(|t| t.id));
            }
        }
        Ok(())
    }

    /// The tokens' spellings, if a token that covers several letters is sure to spell them.
    pub(super) fn spellings(&self) -> Option<impl Iterator<Item = &str>> {
        match self {
            Self::Bpe(model) if !model.merges_fallbacks() => Some(model.spellings.iter()),
            Self::SentencePiece(model) => Some(model.spellings.iter()),
            Self::Bpe(_) | Self::Unigram(_) | Self::WordPiece(_) => None,
        }
    }

    /// Whether a letter is sure to be in a token. Others may be left out, or fused in any number.
    pub(super) fn keeps(&self, letter: char) -> bool {
        let (Self::Bpe(Bpe { spellings, fallback, .. })
        | Self::SentencePiece(SentencePiece { spellings, fallback, .. })) = self
        else {
            return false;
        };
        let mut buffer = [0; 4];
        let letter = letter.encode_utf8(&mut buffer);
        spellings.id(letter).is_some() || fallback.byte_tokens(letter).all(|id| id.is_some())
    }
}

/// What stands for a character that has no token. With neither, it is left out, as in transformers.
#[derive(Default)]
pub(crate) struct Fallback {
    /// Tokens by byte value; empty if the vocabulary has none.
    pub bytes: Vec<Option<u32>>,
    pub unknown: Option<u32>,
    /// One unknown token stands for a whole run of such characters.
    pub fuse_unknown: bool,
}

impl Fallback {
    fn byte_tokens(&self, text: &str) -> impl Iterator<Item = Option<u32>> + Clone {
        text.bytes().map(|byte| *self.bytes.get(usize::from(byte))?)
    }

    /// Emits the tokens of a word's symbols, given one by one.
    fn resolver(&self, word: &str, mut emit: impl FnMut(u32)) -> impl FnMut(Symbol) {
        let mut unknown_end = None;
        move |symbol| {
            if let Some(id) = symbol.id {
                return emit(id);
            }
            let tokens = self.byte_tokens(&word[symbol.start..symbol.end]);
            if tokens.clone().all(|id| id.is_some()) {
                tokens.flatten().for_each(&mut emit);
            } else if let Some(unknown) = self.unknown {
                let continues_run = unknown_end.replace(symbol.end) == Some(symbol.start);
                if !(self.fuse_unknown && continues_run) {
                    emit(unknown);
                }
            }
        }
    }
}

/// Byte-pair encoding with a ranked list of merges.
pub(crate) struct Bpe {
    spellings: Spellings,
    merges: HashMap<(u32, u32), Merge>,
    /// A word that is in the vocabulary is taken whole, whatever the merges would make of it.
    whole_words: bool,
    fallback: Fallback,
}

impl Bpe {
    /// `merges` are ranks with the spellings to join; of equal pairs the last given counts.
    /// One that names or makes a token missing from `spellings` can never apply, and is dropped.
    pub fn new<'a>(
        spellings: Spellings,
        merges: impl ExactSizeIterator<Item = (usize, (&'a str, &'a str))>,
        whole_words: bool,
        fallback: Fallback,
    ) -> Self {
        let mut table = HashMap::with_capacity(merges.len());
        let mut joined = String::new();
        for (rank, (left, right)) in merges {
            joined.clear();
            joined.extend([left, right]);
            if let [Some(left), Some(right), Some(id)] =
                [left, right, &joined].map(|spelling| spellings.id(spelling))
            {
                table.insert((left, right), Merge { rank: rank as u32, id });
            }
        }
        Self { spellings, merges: table, whole_words, fallback }
    }

    /// Whether some merge takes in a token that stands for a letter without spelling it.
    fn merges_fallbacks(&self) -> bool {
        let Fallback { bytes, unknown, .. } = &self.fallback;
        let fallbacks: HashSet<u32> = bytes.iter().chain([unknown]).flatten().copied().collect();
        let has_fallback =
            |&(left, right): &(u32, u32)| fallbacks.contains(&left) || fallbacks.contains(&right);
        self.merges.keys().any(has_fallback)
    }

    fn encode(&self, word: &str, merger: &mut Merger, ids: &mut Vec<u32>) {
        if self.whole_words
            && let Some(id) = self.spellings.id(word)
        {
            return ids.push(id);
        }
        // These merges go by id alone, so the symbols need no extent.
        let push = |id| merger.push(Symbol { id: Some(id), start: 0, end: 0 });
        characters(word, |c| self.spellings.id(c)).for_each(self.fallback.resolver(word, push));
        merger.finish(
            |left, right| self.merges.get(&(left.id?, right.id?)).copied(),
            |symbol| ids.extend(symbol.id),
        );
    }
}

/// SentencePiece's BPE: the pair that spells the piece with the highest score merges first.
pub(crate) struct SentencePiece {
    pub spellings: Spellings,
    /// By id; empty if all are equal.
    pub scores: Vec<f32>,
    pub fallback: Fallback,
}

impl SentencePiece {
    fn encode(&self, word: &str, merger: &mut Merger, ids: &mut Vec<u32>) {
        characters(word, |c| self.spellings.id(c)).for_each(|symbol| merger.push(symbol));
        let rule = |left: Symbol, right: Symbol| {
            let id = self.spellings.id(&word[left.start..right.end])?;
            Some(Merge { rank: rank(self.scores.get(id as usize).copied().unwrap_or(0.0)), id })
        };
        merger.finish(rule, self.fallback.resolver(word, |id| ids.push(id)));
    }
}

/// An integer that falls as `score` rises.
fn rank(score: f32) -> u32 {
    if score < 0.0 { score.to_bits() } else { i32::MAX as u32 - score.abs().to_bits() }
}
