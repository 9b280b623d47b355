//! The vocabulary and chat templates of a GGUF file.

use std::collections::{BTreeMap, BTreeSet};

use super::header::{Array, Header};
use super::{Keys, extras};
use crate::{Error, GgufVocabulary, TextAssets, TokenKind, Vocabulary};

pub(super) const TOKENS: &str = "tokenizer.ggml.tokens";
const SCORES: &str = "tokenizer.ggml.scores";
const KINDS: &str = "tokenizer.ggml.token_type";
const MERGES: &str = "tokenizer.ggml.merges";
const TEMPLATE: &str = "tokenizer.chat_template";
const TOOL_TEMPLATE: &str = "tokenizer.chat_template.tool_use";

/// By number, from 1.
const KINDS_IN_ORDER: [TokenKind; 6] = {
    use TokenKind::*;
    [Normal, Unknown, Control, UserDefined, Unused, Byte]
};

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

/// Adds `vocabulary`, with the templates and the further tokens that `text` names.
pub(crate) fn write(vocabulary: &GgufVocabulary, text: &TextAssets, all: &mut Keys) {
    let GgufVocabulary { tokens, bos, eos, unknown, .. } = vocabulary;
    let mut keys = Keys::default();
    keys.set("model", &vocabulary.model);
    keys.set_some("pre", vocabulary.pre.as_ref());
    // Otherwise llama.cpp drops the spaces before punctuation when it decodes some vocabularies.
    keys.set("clean_spaces", false);
    keys.set_some("add_bos_token", vocabulary.add_bos);
    keys.set_some("add_eos_token", vocabulary.add_eos);
    keys.set_some("add_space_prefix", vocabulary.add_space_prefix);
    let named = ROLES.map(|(name, role)| {
        (
            role,
            tokens
                .iter()
                .position(|it| Some(it) == text.named_tokens.get(name))
                .map(|id| id as u32),
        )
    });
    let chosen = [("bos", *bos), ("eos", *eos), ("unknown", *unknown)];
    let ends = text.end_tokens.iter().map(|&id| Some(id)).filter(|id| id != eos);
    for (role, id) in named.into_iter().chain(chosen).chain(["eot", "eom"].into_iter().zip(ends)) {
        keys.set_some(&format!("{role}_token_id"), id);
    }
    all.nest("tokenizer.ggml", keys);

    let number = |kind| KINDS_IN_ORDER.iter().take_while(|&other| other != kind).count() as i32 + 1;
    all.set(TOKENS, tokens);
    all.set(KINDS, vocabulary.kinds.iter().map(number).collect::<Vec<_>>());
    all.set_some(SCORES, Some(&vocabulary.scores).filter(|scores| !scores.is_empty()));
    all.set(MERGES, &vocabulary.merges);
    all.set_some(TEMPLATE, text.chat_template.as_ref());
    if let Some(template) = &text.tool_template {
        all.set(TOOL_TEMPLATE, template);
        all.set("tokenizer.chat_templates", vec!["tool_use"]);
    }
}
