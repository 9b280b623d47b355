//! What published GGUF vocabularies leave out or have wrong.

use reprise_formats::{GgufVocabulary, TokenKind};

use crate::encoder::alphabet::fallback_byte;

/// Tokens that end a turn. A GGUF file seldom lists them all, so llama.cpp knows them by name.
#[rustfmt::skip]
const END_OF_TURN: &[&str] = &[
    "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|ifm|im_end|>", "<|eot_id|>", "<|eom_id|>",
    "<|eot|>", "<|end|>", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<end_of_turn>",
    "<end_of_utterance>", "<eos>", "<turn|>", "<|tool_response>", "<EOT>", "_<EOT>", "[EOT]", "[EOS]",
    "[e~[", "<｜end▁of▁sentence｜>",
];

/// Tokens that a model for code writes when it has filled a gap, or come to the end of a file.
#[rustfmt::skip]
const END_OF_CODE: &[&str] = &[
    "<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<|fim_repo|>", "<fim-repo>", "<|repo_name|>", "<reponame>",
    "<|file_sep|>",
];

/// Tokens that mark the parts of a prompt for filling a gap in code.
#[rustfmt::skip]
const GAP_MARKERS: &[&str] = &[
    "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<fim_prefix>", "<fim_suffix>", "<fim_middle>",
    "<fim-prefix>", "<fim-suffix>", "<fim-middle>",
];

/// The pre-tokenizers of files that name none, each with a token that marks its vocabulary.
const PRE_TOKENIZERS: [(&str, usize, &str); 6] = [
    ("llama-bpe", 128_009, "<|eot_id|>"),
    ("qwen2", 151_645, "<|im_end|>"),
    ("gpt-4o", 200_002, "<|return|>"),
    ("gpt-4o", 200_020, "<|end|>"),
    ("smollm", 16, "<empty_output>"),
    ("tekken", 3, "[INST]"),
];

pub(super) fn correct(vocabulary: &mut GgufVocabulary, end_tokens: &[u32]) {
    let GgufVocabulary { model, pre, tokens, kinds, .. } = vocabulary;
    // Older converters leave these as ordinary tokens.
    end_tokens.iter().for_each(|&id| kinds[id as usize] = TokenKind::Control);
    for (kind, spelling) in kinds.iter_mut().zip(&*tokens) {
        if spelling.is_empty() {
            // It would be found everywhere.
            *kind = TokenKind::Unused;
        } else if *kind == TokenKind::Normal && GAP_MARKERS.contains(&spelling.as_str()) {
            // No merge leads to it, so a prompt would spell it in pieces.
            *kind = TokenKind::Control;
        }
    }

    if model == "gpt2" && matches!(pre.as_deref(), None | Some("" | "default")) {
        let is_marked = |id: usize, mark: &str| tokens.get(id).is_some_and(|token| token == mark);
        let known = PRE_TOKENIZERS.into_iter().find(|&(_, id, mark)| is_marked(id, mark));
        *pre = known.map(|(name, ..)| name.into());
    }
    // Ollama says so only in the pre-tokenizer's name.
    if pre.as_deref() == Some("gemma4") && !vocabulary.merges.is_empty() {
        *model = "gemma4".into();
    }
    if model == "gemma4" {
        // The converter relabels the channel and tool markers so that llama.cpp prints them.
        let markers = kinds.iter_mut().filter(|kind| **kind == TokenKind::UserDefined);
        markers.for_each(|kind| *kind = TokenKind::Control);
        // Ollama labels the tokens that stand for a byte as text.
        let bytes = kinds.iter_mut().zip(&*tokens).filter(|(_, it)| fallback_byte(it).is_some());
        bytes.for_each(|(kind, _)| *kind = TokenKind::Byte);
        // The first files say false by mistake, and the model writes nonsense without it.
        vocabulary.add_bos = Some(true);
    }
    // Older files do not say so.
    vocabulary.nfc |= vocabulary.pre.as_deref() == Some("modern-bert");
    if vocabulary.model == "bert" {
        name_berts_tokens(vocabulary);
    }
}

/// Converters have named these in several ways, or not at all. A text ends with the separator.
fn name_berts_tokens(vocabulary: &mut GgufVocabulary) {
    let GgufVocabulary { tokens, kinds, bos, eos, unknown, separator, .. } = vocabulary;
    for (role, spelling) in [(bos, "[CLS]"), (unknown, "[UNK]"), (&mut *separator, "[SEP]")] {
        *role = tokens.iter().position(|it| it == spelling).map(|id| id as u32).or(*role);
        if let Some(kind) = role.and_then(|id| kinds.get_mut(id as usize)) {
            *kind = TokenKind::Control;
        }
    }
    *eos = separator.or(*eos);
    // llama.cpp adds both, whatever a file says.
    (vocabulary.add_bos, vocabulary.add_eos) = (Some(true), Some(true));
}

pub(super) fn end_tokens(vocabulary: &GgufVocabulary) -> Vec<u32> {
    let mut ends: Vec<(u32, &str)> = (0..)
        .zip(vocabulary.tokens.iter().map(String::as_str))
        .filter(|&(id, spelling)| match spelling {
            // Also an HTML tag, which some vocabularies have as text.
            "</s>" => matches!(vocabulary.kinds[id as usize], TokenKind::Control),
            _ => END_OF_TURN.contains(&spelling) || END_OF_CODE.contains(&spelling),
        })
        .collect();
    // In these formats `<|end|>` closes one message of a turn that goes on.
    let has = |name| ends.iter().any(|&(_, spelling)| spelling == name);
    if (has("<|call|>") || has("<|calls|>")) && (has("<|return|>") || has("<|flush|>")) {
        ends.retain(|&(_, spelling)| spelling != "<|end|>");
    }
    ends.into_iter().map(|(id, _)| id).collect()
}
