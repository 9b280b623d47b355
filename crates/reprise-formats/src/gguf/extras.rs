//! The `reprise.*` keys, which make a file that was written from a folder read back as that folder does.
//!
//! llama.cpp's keys cannot say everything: some windows and scales, or how an added token treats whitespace. So the
//! folder's own settings go with them, as JSON. The tokens, merges and templates are stored once, under the usual keys.

use std::collections::BTreeMap;

use serde_json::value::to_raw_value;
use serde_json::{Map, Value, json};

use super::Keys;
use crate::families::Family;
use crate::settings::Settings;
use crate::{Config, Error, GgufVocabulary, Mixer, TextAssets, TokenKind, Vocabulary, hf};

const VERSION: (&str, usize) = ("reprise.version", 1);
/// The language model's part of config.json.
const CONFIG: &str = "reprise.config";
/// An object: `tokenizer` (less what the usual keys hold), `config`, `named_tokens` and `end_tokens`.
const TEXT: &str = "reprise.text";

pub(crate) fn write_config(settings: &Settings, keys: &mut Keys) {
    keys.set(VERSION.0, VERSION.1);
    keys.set(CONFIG, worth_keeping(&settings.values).to_string());
}

pub(crate) fn write_text(tokenizer: &Value, config: &Value, text: &TextAssets, keys: &mut Keys) {
    let all = json!({
        "tokenizer": tokenizer,
        "config": config.as_object().map(worth_keeping),
        "named_tokens": text.named_tokens,
        "end_tokens": text.end_tokens,
    });
    keys.set(TEXT, all.to_string());
}

/// Without the templates, and without the paths of someone's machine.
fn worth_keeping(values: &Map<String, Value>) -> Value {
    let is_kept = |key: &str| {
        !["chat_template", "name_or_path", "_file"].iter().any(|suffix| key.ends_with(suffix))
    };
    values.iter().filter(|(key, _)| is_kept(key)).map(|(key, it)| (key, it.clone())).collect()
}

fn object(metadata: &Settings, key: &str) -> Result<Option<Map<String, Value>>, Error> {
    metadata.refuse_unless(VERSION.0, &[VERSION.1.into()])?;
    let parse = |json| serde_json::from_str(json).map_err(|_| metadata.expected(key, "an object"));
    metadata.get(key)?.map(parse).transpose()
}

pub(super) fn read_config(metadata: &Settings) -> Result<Option<(&'static Family, Config)>, Error> {
    let Some(values) = object(metadata, CONFIG)? else { return Ok(None) };
    let (family, _, mut config) = hf::config::read(&Settings::new(&metadata.path, values))?;
    for layer in &mut config.layers {
        if let Mixer::Delta(delta) = &mut layer.mixer {
            delta.is_tiled = delta.key_heads != delta.value_heads;
        }
    }
    Ok(Some((family, config)))
}

/// Puts the folder's tokenizer in place of what the usual keys say, if the file has it.
pub(super) fn restore_text(metadata: &Settings, text: &mut TextAssets) -> Result<(), Error> {
    let (Some(all), Vocabulary::Gguf(lists)) = (object(metadata, TEXT)?, &text.vocabulary) else {
        return Ok(());
    };
    let invalid = || metadata.expected(TEXT, "a tokenizer's settings");
    let mut all = Value::from(all);
    let tokenizer = whole_tokenizer(all["tokenizer"].take(), lists).ok_or_else(invalid)?;
    text.named_tokens =
        serde_json::from_value(all["named_tokens"].take()).map_err(|_| invalid())?;
    text.end_tokens = serde_json::from_value(all["end_tokens"].take()).map_err(|_| invalid())?;
    text.vocabulary = Vocabulary::Json { tokenizer, config: all["config"].take() };
    Ok(())
}

/// The text of tokenizer.json.
fn whole_tokenizer(rest: Value, lists: &GgufVocabulary) -> Option<String> {
    let sections = |object: &Value| -> Option<BTreeMap<_, _>> {
        let raw = |(key, value): (&String, _)| Some((key.clone(), to_raw_value(value).ok()?));
        object.as_object()?.iter().map(raw).collect()
    };
    let (mut file, mut model) = (sections(&rest)?, sections(&rest["model"])?);
    // A Unigram model has a list, which is kept whole.
    if let Some(added) = rest["model"]["vocab"].as_object() {
        let plain = lists.tokens.iter().zip(0..).zip(&lists.kinds);
        let plain = plain.filter(|(_, kind)| matches!(kind, TokenKind::Normal | TokenKind::Byte));
        let added = added.iter().map(|(spelling, id)| Some((spelling, id.as_u64()?)));
        let ids: BTreeMap<_, _> = plain.map(|it| Some(it.0)).chain(added).collect::<Option<_>>()?;
        model.insert("vocab".into(), to_raw_value(&ids).ok()?);
        if !model.contains_key("merges") {
            let pairs = lists.merges.iter().map(|merge| merge.split_once(' '));
            model.insert("merges".into(), to_raw_value(&pairs.collect::<Option<Vec<_>>>()?).ok()?);
        }
    }
    file.insert("model".into(), to_raw_value(&model).ok()?);
    serde_json::to_string(&file).ok()
}
