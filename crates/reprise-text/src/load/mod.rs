//! Reads either kind of vocabulary into one form.

mod corrections;
mod gguf;
mod json;
mod json_steps;
mod post_processor;

use std::collections::BTreeMap;

use reprise_formats::Vocabulary;

use crate::Error;
use crate::encoder::Encoder;
use crate::encoder::added::AddedToken;
use crate::encoder::alphabet::fallback_byte;
use crate::encoder::table::{ByteTable, Spellings};
use crate::error::contain_panic;
use crate::infill::Infill;

/// A vocabulary, ready for use.
pub(crate) struct Loaded {
    pub encoder: Encoder,
    /// What each token decodes to.
    pub bytes: ByteTable,
    /// Sorted.
    pub special: Vec<u32>,
    /// What goes before and after a raw prompt.
    pub prefix: Vec<u32>,
    pub suffix: Vec<u32>,
    pub pair: Option<PairFormat>,
    /// The end tokens that the vocabulary itself shows.
    pub end_tokens: Vec<u32>,
    pub infill: Option<Infill>,
    pub strips_leading_space: bool,
}

/// The tokens around the two texts of a pair.
pub(crate) struct PairFormat {
    pub before: Vec<u32>,
    pub between: Vec<u32>,
    pub after: Vec<u32>,
    /// How many of `between` still have the first text's token type. `None` if all tokens have it.
    pub first_type_len: Option<usize>,
}

impl PairFormat {
    pub fn bert(first: u32, separator: u32) -> Self {
        let (between, after) = (vec![separator], vec![separator]);
        Self { before: vec![first], between, after, first_type_len: Some(1) }
    }

    pub fn roberta(first: u32, separator: u32) -> Self {
        Self { between: vec![separator; 2], first_type_len: None, ..Self::bert(first, separator) }
    }
}

/// `limit` is the number of tokens that the model can embed.
pub(crate) fn load(
    vocabulary: Vocabulary,
    named_tokens: &BTreeMap<String, String>,
    limit: usize,
) -> Result<Loaded, Error> {
    let mut loaded = contain_panic(Error::InvalidTokenizer, || match vocabulary {
        Vocabulary::Json { tokenizer, config } => {
            json::load(&tokenizer, &config, named_tokens, limit)
        }
        Vocabulary::Gguf(vocabulary) => gguf::load(vocabulary, named_tokens),
    })?;
    let len = loaded.bytes.len();
    if len == 0 {
        return Err(Error::invalid("it has no tokens"));
    }
    if len > limit {
        return Err(Error::invalid(format!("it has {len} tokens, but the model only {limit}")));
    }
    // Most models never join a pair, so that is no reason to refuse one.
    loaded.pair.take_if(|it| {
        [&it.before, &it.between, &it.after].into_iter().flatten().any(|&id| id as usize >= len)
    });
    if let Some(id) = loaded.prefix.iter().chain(&loaded.suffix).find(|&&id| id as usize >= len) {
        return Err(Error::invalid(format!("it adds token {id} to prompts, but has only {len}")));
    }
    Ok(loaded)
}

fn special_ids(added: &[AddedToken]) -> Vec<u32> {
    let mut ids: Vec<_> = added.iter().filter(|t| t.special).map(|t| t.id).collect();
    ids.sort_unstable();
    ids
}

/// The spellings by id, with special tokens blanked so that no model can build them from text.
/// One of a single character stays, or that character could not be written at all.
fn ordinary<'a>(
    spellings: impl ExactSizeIterator<Item = &'a str>,
    special: &[u32],
) -> impl ExactSizeIterator<Item = &'a str> {
    spellings.enumerate().map(|(id, spelling)| {
        let hidden = special.binary_search(&(id as u32)).is_ok() && spelling.chars().count() > 1;
        if hidden { "" } else { spelling }
    })
}

fn index<'a>(spellings: impl ExactSizeIterator<Item = &'a str>, special: &[u32]) -> Spellings {
    Spellings::new(ordinary(spellings, special))
}

/// The tokens `<0x00>` to `<0xFF>`, by byte value.
fn byte_tokens<'a>(spellings: impl Iterator<Item = &'a str>) -> Vec<Option<u32>> {
    let mut tokens = vec![None; 256];
    for (id, spelling) in (0..).zip(spellings) {
        if let Some(byte) = fallback_byte(spelling) {
            tokens[usize::from(byte)].get_or_insert(id);
        }
    }
    tokens
}

/// Splits a merge written as `left right`. The left side may itself be a space.
fn split_merge(merge: &str) -> Result<(&str, &str), Error> {
    match merge.match_indices(' ').find(|&(at, _)| at > 0) {
        Some((at, _)) => Ok((&merge[..at], &merge[at + 1..])),
        None => Err(Error::invalid(format!("the merge {merge:?} is not a pair"))),
    }
}
