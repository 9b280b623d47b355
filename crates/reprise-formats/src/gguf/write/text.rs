//! A vocabulary and chat templates as GGUF metadata.

use super::keys::Keys;
use crate::gguf::spec::extras::SUPPRESSED_FIRST;
use crate::gguf::spec::text::{
    CHARSMAP, KINDS, KINDS_IN_ORDER, MERGES, ROLES, SCORES, SUPPRESSED, TEMPLATE, TOKENS,
    TOOL_TEMPLATE,
};
use crate::{GgufVocabulary, SuppressedTokens, TextAssets};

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
    keys.set_some("normalizer.lowercase", vocabulary.lowercase);
    keys.set_some("normalizer.strip_accents", vocabulary.strip_accents);
    keys.set_some("remove_extra_whitespaces", (vocabulary.model == "t5").then_some(true));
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
    all.set_some(CHARSMAP, Some(&vocabulary.charsmap).filter(|map| !map.is_empty()));
    let SuppressedTokens { always, first } = &text.suppressed;
    for (key, ids) in [(SUPPRESSED, always), (SUPPRESSED_FIRST, first)] {
        // llama.cpp takes only signed ids here.
        let ids: Vec<_> = ids.iter().filter_map(|&id| i32::try_from(id).ok()).collect();
        all.set_some(key, Some(ids).filter(|ids| !ids.is_empty()));
    }
    all.set_some(TEMPLATE, text.chat_template.as_ref());
    if let Some(template) = &text.tool_template {
        all.set(TOOL_TEMPLATE, template);
        all.set("tokenizer.chat_templates", vec!["tool_use"]);
    }
}
