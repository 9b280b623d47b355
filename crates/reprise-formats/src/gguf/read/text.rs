//! The vocabulary and chat templates of a GGUF file.

use std::collections::{BTreeMap, BTreeSet};

use super::extras;
use super::header::{Array, Header};
use crate::gguf::spec::text::{
    KINDS, KINDS_IN_ORDER, MERGES, ROLES, SCORES, TEMPLATE, TOKENS, TOOL_TEMPLATE,
};
use crate::{Error, GgufVocabulary, TextAssets, TokenKind, Vocabulary};

/// Moves the vocabulary out of the header.
pub(crate) fn take(header: &mut Header) -> Result<TextAssets, Error> {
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
    let mut text = TextAssets {
        chat_template: string(TEMPLATE)?,
        tool_template: string(TOOL_TEMPLATE)?,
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
    };
    extras::restore_text(metadata, &mut text)?;
    Ok(text)
}

fn kind(id: i32) -> Option<TokenKind> {
    if id == 0 {
        return Some(TokenKind::Unused);
    }
    KINDS_IN_ORDER.into_iter().zip(1..).find(|&(_, number)| number == id).map(|(kind, _)| kind)
}
