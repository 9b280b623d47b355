//! The vocabulary and chat templates of a GGUF file.

use std::collections::{BTreeMap, BTreeSet};

use super::header::{Array, Header};
use crate::{Error, GgufVocabulary, TextAssets, TokenKind, Vocabulary};

pub(super) const TOKENS: &str = "tokenizer.ggml.tokens";
const SCORES: &str = "tokenizer.ggml.scores";
const KINDS: &str = "tokenizer.ggml.token_type";
const MERGES: &str = "tokenizer.ggml.merges";

/// transformers' name for each role, and GGUF's, with its spelling of "separator".
const ROLES: [(&str, &str); 6] = [
    ("bos_token", "bos"),
    ("eos_token", "eos"),
    ("unk_token", "unknown"),
    ("pad_token", "padding"),
    ("sep_token", "seperator"),
    ("mask_token", "mask"),
];

/// Moves the vocabulary out of the header.
pub(super) fn take(header: &mut Header) -> Result<TextAssets, Error> {
    let Header { metadata, arrays, .. } = header;
    let invalid = |key: &str, what: &str| {
        Error::malformed(&metadata.path, format!("`{key}` must hold {what}"))
    };
    let tokens = match arrays.remove(TOKENS) {
        Some(Array::Strings(tokens)) if !tokens.is_empty() => tokens,
        _ => return Err(invalid(TOKENS, "the vocabulary")),
    };
    let scores = match arrays.remove(SCORES) {
        None => Vec::new(),
        Some(Array::Floats(scores))
            if scores.len() == tokens.len() && !scores.iter().any(|s| s.is_nan()) =>
        {
            scores
        }
        Some(_) => return Err(invalid(SCORES, "one number per token")),
    };
    let kinds = match arrays.remove(KINDS) {
        None => Some(vec![TokenKind::Normal; tokens.len()]),
        Some(Array::Integers(kinds)) if kinds.len() == tokens.len() => {
            kinds.into_iter().map(kind).collect()
        }
        Some(_) => None,
    };
    let kinds = kinds.ok_or_else(|| invalid(KINDS, "one known kind per token"))?;
    let merges = match arrays.remove(MERGES) {
        None => Vec::new(),
        Some(Array::Strings(merges)) => merges,
        Some(_) => return Err(invalid(MERGES, "strings")),
    };

    let keys = metadata.with_prefix("tokenizer.ggml.");
    // Converters write -1 for a role that no token has.
    let id = |role: &str| -> Result<Option<u32>, Error> {
        let id = keys.get::<i64>(&format!("{role}_token_id"))?;
        Ok(id.and_then(|id| u32::try_from(id).ok()).filter(|&id| (id as usize) < tokens.len()))
    };
    let mut named_tokens = BTreeMap::new();
    for (name, role) in ROLES {
        named_tokens.extend(id(role)?.map(|id| (name.to_owned(), tokens[id as usize].clone())));
    }
    let end_tokens: BTreeSet<_> =
        [id("eos")?, id("eot")?, id("eom")?].into_iter().flatten().collect();
    let string = |key| metadata.get(key).map(|text| text.map(str::to_owned));
    Ok(TextAssets {
        chat_template: string("tokenizer.chat_template")?,
        tool_template: string("tokenizer.chat_template.tool_use")?,
        named_tokens,
        end_tokens: end_tokens.into_iter().collect(),
        vocabulary: Vocabulary::Gguf(GgufVocabulary {
            model: keys.require::<&str>("model")?.into(),
            pre: string("tokenizer.ggml.pre")?,
            bos: id("bos")?,
            eos: id("eos")?,
            unknown: id("unknown")?,
            add_bos: keys.get("add_bos_token")?,
            add_eos: keys.get("add_eos_token")?,
            add_space_prefix: keys.get("add_space_prefix")?,
            tokens,
            scores,
            kinds,
            merges,
        }),
    })
}

fn kind(id: i32) -> Option<TokenKind> {
    Some(match id {
        1 => TokenKind::Normal,
        2 => TokenKind::Unknown,
        3 => TokenKind::Control,
        4 => TokenKind::UserDefined,
        0 | 5 => TokenKind::Unused,
        6 => TokenKind::Byte,
        _ => return None,
    })
}
