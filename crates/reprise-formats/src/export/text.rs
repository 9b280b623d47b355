//! A folder's tokenizer and chat templates as GGUF metadata.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

use super::vocabulary::{SPACE_MARK, Tokens};
use crate::gguf::write::keys::Keys;
use crate::gguf::write::{self, extras};
use crate::settings::Settings;
use crate::{Error, GgufVocabulary, PreTokenizer, TextAssets, Vocabulary, hf};

/// llama.cpp lets added tokens swallow whitespace only in a model of this name, which must then have these tokens.
const PHI3: (&str, [&str; 4]) = ("Phi-3", ["<unk>", "<s>", "</s>", "<|endoftext|>"]);

/// llama.cpp treats the tokenizers of some architectures in ways of their own, so `architecture` is its name for this one.
pub(super) fn write(
    text: TextAssets,
    architecture: &str,
    vocab_size: usize,
    settings: &Settings,
    keys: &mut Keys,
) -> Result<(), Error> {
    let Vocabulary::Json { tokenizer, config } = &text.vocabulary else {
        unreachable!("a folder's vocabulary is JSON")
    };
    let path = settings.path.with_file_name(hf::TOKENIZER);
    let mut tokens = Tokens::read(tokenizer, config, &text.named_tokens, vocab_size)
        .map_err(|problem| Error::malformed(&path, problem))?;
    let (model, pre, add_space_prefix) = scheme(&tokens.rest, config, architecture)?;
    let scores = if matches!(model, "llama" | "t5") { tokens.scores() } else { Vec::new() };
    match model {
        "gpt2" => {}
        "bert" => tokens.respell_for_word_piece(),
        _ => tokens.respell_for_sentence_piece(),
    }
    if steps(&tokens.rest["added_tokens"], "").iter().any(|token| token["rstrip"] == true)
        && architecture == "phi3"
        && PHI3.1.iter().all(|spelling| tokens.id(spelling).is_some())
    {
        keys.set("general.name", PHI3.0);
    }

    let named = |role: &str| tokens.id(text.named_tokens.get(role)?);
    let [first, last] = affixes(&tokens.rest["post_processor"]).map(|it| tokens.id(it?));
    let configured = settings.value("bos_token_id").and_then(Value::as_u64);
    let configured = configured.filter(|&id| id < vocab_size as u64).map(|id| id as u32);
    let eos = last.or(named("eos_token")).or(text.end_tokens.first().copied());
    // Without one, llama.cpp would take an ordinary token for it.
    let bos = first.or(named("bos_token")).or(configured).or(eos);
    let unknown = tokens.rest["model"]["unk_token"].as_str().and_then(|it| tokens.id(it));
    let unknown = named("unk_token").or(unknown);

    let normalizers = steps(&tokens.rest["normalizer"], "normalizers");
    let setting = |key: &str| normalizers.iter().map(|step| &step[key]).find(|it| !it.is_null());
    let [lowercase, strip_accents] =
        ["lowercase", "strip_accents"].map(|it| setting(it)?.as_bool());
    let charsmap = setting("precompiled_charsmap").and_then(Value::as_str).unwrap_or_default();
    let charsmap = BASE64_STANDARD.decode(charsmap).map_err(|it| Error::malformed(&path, it))?;

    extras::write_text(&tokens.rest, config, &text, keys);
    let vocabulary = GgufVocabulary {
        model: model.into(),
        pre: Some(pre.into()),
        tokens: tokens.spellings,
        scores,
        kinds: tokens.kinds,
        merges: tokens.merges,
        bos,
        eos,
        unknown,
        // It is written with the other tokens that have a role.
        separator: None,
        add_bos: Some(first.is_some()),
        add_eos: Some(last.is_some()),
        add_space_prefix,
        // The name of the pre-tokenizer says so.
        nfc: false,
        lowercase,
        strip_accents,
        charsmap,
    };
    write::text::write(&vocabulary, &text, keys);
    Ok(())
}

/// llama.cpp's names for the algorithm and the pre-tokenizer, and whether a space is put before the text.
fn scheme(
    file: &Value,
    config: &Value,
    architecture: &str,
) -> Result<(&'static str, &'static str, Option<bool>), Error> {
    let normalizers = steps(&file["normalizer"], "normalizers");
    let splits = steps(&file["pre_tokenizer"], "pretokenizers");
    let refuse = |section: &str| Error::NotForGguf {
        what: format!("the tokenizer's {section} {:.400}", file[section].to_string()),
    };
    let is_only = |steps: &[&Value], kind: &str| matches!(steps, [step] if step["type"] == kind);
    if file["model"]["continuing_subword_prefix"] == "##" {
        return match (is_only(&normalizers, "BertNormalizer"), is_only(&splits, "BertPreTokenizer"))
        {
            (true, true) => Ok(("bert", "default", None)),
            (false, _) => Err(refuse("normalizer")),
            (_, false) => Err(refuse("pre_tokenizer")),
        };
    }
    if file["model"]["vocab"].is_array() && normalizers.iter().any(|it| it["type"] == "Precompiled")
    {
        return Ok(("t5", "default", Some(true)));
    }
    if splits.iter().any(|step| step["type"] == "ByteLevel") {
        if normalizers.iter().any(|step| step["type"] != "NFC") {
            return Err(refuse("normalizer"));
        }
        let whole_words = file["model"]["ignore_merges"] == true;
        let pre = PreTokenizer::name_for(&splits, whole_words, !normalizers.is_empty());
        return Ok(("gpt2", pre.ok_or_else(|| refuse("pre_tokenizer"))?, None));
    }

    let replaces = |step: &Value| step["pattern"]["String"] == " " && step["content"] == SPACE_MARK;
    let prepends = |step: &Value| step["prepend"] == SPACE_MARK;
    if !normalizers.iter().all(|step| replaces(step) || prepends(step)) {
        return Err(refuse("normalizer"));
    }
    let marks = |step: &Value| step["replacement"] == SPACE_MARK;
    // Gemma splits at spaces, once it has replaced them all.
    let is_idle = |step: &Value| step["pattern"]["String"] == " " && !normalizers.is_empty();
    if !splits.iter().all(|step| marks(step) || is_idle(step))
        || normalizers.is_empty() && splits.is_empty()
    {
        return Err(refuse("pre_tokenizer"));
    }
    let leads = |step: &Value| {
        marks(step) && step["prepend_scheme"] != "never" && step["add_prefix_space"] != false
    };
    let adds_space = config["add_prefix_space"] != false
        && normalizers.iter().chain(&splits).any(|step| prepends(step) || leads(step));
    Ok(if architecture == "gemma4" && !adds_space {
        ("gemma4", "gemma4", Some(false))
    } else {
        ("llama", "default", Some(adds_space))
    })
}

/// The steps of a section, out of any nested sequences, whose list is called `key`.
fn steps<'a>(section: &'a Value, key: &str) -> Vec<&'a Value> {
    match section.as_array().or(section[key].as_array()) {
        Some(inner) => inner.iter().flat_map(|step| steps(step, key)).collect(),
        None => Vec::from_iter(Some(section).filter(|step| !step.is_null())),
    }
}

/// The tokens that are put before and after a text.
fn affixes(post_processor: &Value) -> [Option<&str>; 2] {
    let all = steps(post_processor, "processors");
    if let Some(step) = all.iter().find(|step| step["cls"].is_array()) {
        return ["cls", "sep"].map(|role| step[role][0].as_str());
    }
    let pieces = all.iter().find_map(|step| step["single"].as_array());
    let pieces = pieces.map_or(&[][..], Vec::as_slice);
    [pieces.first(), pieces.last()].map(|piece| piece?["SpecialToken"]["id"].as_str())
}
