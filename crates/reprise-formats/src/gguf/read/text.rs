//! The vocabulary and chat templates of a GGUF file.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::extras;
use super::header::{Array, Header};
use crate::gguf::spec::extras::SUPPRESSED_FIRST;
use crate::gguf::spec::text::{
    CHARSMAP, END_TOKENS, KINDS, KINDS_IN_ORDER, MERGES, ROLES, SCORES, SUPPRESSED, TEMPLATE,
    TOKENS, TOOL_TEMPLATE,
};
use crate::settings::Settings;
use crate::{Error, GgufVocabulary, SuppressedTokens, TextAssets, TokenKind, Vocabulary};

/// The roles whose tokens end an answer. The last three end the text that fills a gap in code.
const END_ROLES: [&str; 6] = ["eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"];

/// The roles of the tokens for infill, each with its older name.
const INFILL_ROLES: [(&str, Option<&str>); 6] = [
    ("fim_pre", Some("prefix")),
    ("fim_suf", Some("suffix")),
    ("fim_mid", Some("middle")),
    ("fim_pad", None),
    ("fim_rep", None),
    ("fim_sep", None),
];

/// Moves the vocabulary out of the header.
pub(crate) fn take(header: &mut Header) -> Result<TextAssets, Error> {
    let lists = take_lists(header)?;
    let suppressed =
        SuppressedTokens::new(ids(header, SUPPRESSED)?, ids(header, SUPPRESSED_FIRST)?);
    let listed_ends = ids(header, END_TOKENS)?;
    let charsmap = ids(header, CHARSMAP)?.into_iter().map(|byte| byte as u8).collect();
    let (metadata, tokens) = (&header.metadata, &lists.tokens);
    let keys = metadata.with_prefix("tokenizer.ggml.");
    refuse_unread(&keys)?;
    // Converters write -1 for a role that no token has.
    let id = |role: &str| -> Result<Option<u32>, Error> {
        let id = keys.get::<i64>(&format!("{role}_token_id"))?;
        Ok(id.and_then(|id| u32::try_from(id).ok()).filter(|&id| (id as usize) < tokens.len()))
    };
    let mut named_tokens = BTreeMap::new();
    for (name, role) in ROLES {
        named_tokens.extend(id(role)?.map(|id| (name.to_owned(), tokens[id as usize].clone())));
    }
    for (role, older) in INFILL_ROLES {
        let id = id(role)?.or(older.map(id).transpose()?.flatten());
        named_tokens.extend(id.map(|id| (format!("{role}_token"), tokens[id as usize].clone())));
    }
    let mut end_tokens: BTreeSet<u32> =
        listed_ends.into_iter().filter_map(|id| id.try_into().ok()).collect();
    for role in END_ROLES {
        end_tokens.extend(id(role)?);
    }
    let string = |key| metadata.get(key).map(|text| text.map(str::to_owned));
    let mut text = TextAssets {
        modelfile: None,
        chat_template: string(TEMPLATE)?,
        tool_template: string(TOOL_TEMPLATE)?,
        named_tokens,
        end_tokens: end_tokens.into_iter().collect(),
        suppressed,
        vocabulary: Vocabulary::Gguf(GgufVocabulary {
            model: keys.require::<&str>("model")?.into(),
            pre: string("tokenizer.ggml.pre")?,
            bos: id("bos")?.or(id("cls")?),
            eos: id("eos")?,
            unknown: id("unknown")?,
            separator: id("seperator")?,
            add_bos: keys.get("add_bos_token")?,
            add_eos: keys.get("add_eos_token")?,
            add_space_prefix: keys.get("add_space_prefix")?,
            nfc: keys.get("normalizer.nfc")?.unwrap_or(false),
            lowercase: keys.get("normalizer.lowercase")?,
            strip_accents: keys.get("normalizer.strip_accents")?,
            charsmap,
            ..lists
        }),
    };
    extras::restore_text(metadata, &mut text)?;
    Ok(text)
}

/// Drops the tokens that the model has no embedding for.
pub(crate) fn truncate(text: &mut TextAssets, vocab_size: usize) {
    if let Vocabulary::Gguf(vocabulary) = &mut text.vocabulary {
        vocabulary.tokens.truncate(vocab_size);
        vocabulary.scores.truncate(vocab_size);
        vocabulary.kinds.truncate(vocab_size);
    }
}

/// A vocabulary with only its four lists. Scores and kinds may go on after the last token, as llama.cpp allows.
fn take_lists(Header { metadata, arrays, .. }: &mut Header) -> Result<GgufVocabulary, Error> {
    let invalid = |key: &str, what: &str| {
        Error::malformed(&metadata.path, format!("`{key}` must hold {what}"))
    };
    let tokens = match arrays.remove(TOKENS) {
        Some(Array::Strings(tokens)) if !tokens.is_empty() => tokens,
        _ => return Err(invalid(TOKENS, "the vocabulary")),
    };
    let len = tokens.len();
    let scores = match arrays.remove(SCORES) {
        None => Some(Vec::new()),
        Some(Array::Floats(scores)) => scores.get(..len).map(Vec::from),
        Some(Array::Integers(scores)) => {
            scores.get(..len).map(|scores| scores.iter().map(|&score| score as f32).collect())
        }
        Some(Array::Strings(_)) => None,
    };
    let scores = scores.filter(|scores| !scores.iter().any(|score| score.is_nan()));
    let scores = scores.ok_or_else(|| invalid(SCORES, "one number per token"))?;
    let kinds = match arrays.remove(KINDS) {
        None => Some(vec![TokenKind::Normal; len]),
        Some(Array::Integers(kinds)) if kinds.len() >= len => {
            kinds.into_iter().take(len).map(kind).collect()
        }
        Some(_) => None,
    };
    let kinds = kinds.ok_or_else(|| invalid(KINDS, "one known kind per token"))?;
    // Without its merges, BPE would spell every text byte by byte.
    let needs_merges = matches!(metadata.get("tokenizer.ggml.model")?, Some("gpt2" | "gemma4"));
    let merges = match arrays.remove(MERGES) {
        None if !needs_merges => Vec::new(),
        Some(Array::Strings(merges)) => merges,
        _ => return Err(invalid(MERGES, "the pairs of tokens to merge")),
    };
    Ok(GgufVocabulary { tokens, scores, kinds, merges, ..Default::default() })
}

/// The list of token ids under `key`, which may be absent.
fn ids(header: &mut Header, key: &str) -> Result<Vec<i64>, Error> {
    match header.arrays.remove(key) {
        Some(Array::Integers(ids)) => Ok(ids),
        None if header.metadata.value(key).is_none() => Ok(Vec::new()),
        _ => Err(header.metadata.expected(key, "a list of token ids")),
    }
}

/// Refuses the keys that would change a text's tokens.
fn refuse_unread(keys: &Settings) -> Result<(), Error> {
    let model = keys.get("model")?;
    if model != Some("bert") {
        keys.refuse_unless("normalizer.lowercase", &[json!(false)])?;
        keys.refuse_unless("normalizer.strip_accents", &[json!(false)])?;
    }
    // SentencePiece says the same in `add_space_prefix`.
    if !matches!(model, Some("llama" | "t5")) {
        keys.refuse_unless("metaspace.prepend_scheme", &[json!("never")])?;
    }
    Ok(())
}

fn kind(id: i64) -> Option<TokenKind> {
    if id == 0 {
        return Some(TokenKind::Unused);
    }
    KINDS_IN_ORDER.into_iter().zip(1..).find(|&(_, number)| number == id).map(|(kind, _)| kind)
}
