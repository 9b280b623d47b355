//! Reads the [`reprise.*` keys](crate::gguf::spec::extras).

use std::collections::BTreeMap;

use serde_json::value::to_raw_value;
use serde_json::{Map, Value};

use crate::gguf::spec::extras::{CONFIG, CURRENT_VERSION, POOLER, TEXT, VERSION, VISION};
use crate::settings::Settings;
use crate::{Error, GgufVocabulary, Pooler, TextAssets, TokenKind, Vocabulary};

fn object(metadata: &Settings, key: &str) -> Result<Option<Map<String, Value>>, Error> {
    metadata.refuse_unless(VERSION, &[CURRENT_VERSION.into()])?;
    let parse = |json| serde_json::from_str(json).map_err(|_| metadata.expected(key, "an object"));
    metadata.get(key)?.map(parse).transpose()
}

/// The config.json of the folder that the file was written from, if reprise wrote it.
pub(crate) fn folder_config(metadata: &Settings) -> Result<Option<Settings>, Error> {
    Ok(object(metadata, CONFIG)?.map(|values| Settings::new(&metadata.path, values)))
}

/// For an mmproj file, all of that config.json, and the image processor's settings.
pub(crate) fn vision_settings(metadata: &Settings) -> Result<Option<[Settings; 2]>, Error> {
    let Some(mut all) = object(metadata, VISION)? else { return Ok(None) };
    match ["config", "processor"].map(|key| all.remove(key)) {
        [Some(Value::Object(config)), Some(Value::Object(processor))] => {
            Ok(Some([config, processor].map(|values| Settings::new(&metadata.path, values))))
        }
        _ => Err(metadata.expected(VISION, "a vision encoder's settings")),
    }
}

/// That folder's pooler, if it had one.
pub(crate) fn pooler(metadata: &Settings) -> Result<Option<Pooler>, Error> {
    let parse = |values: Map<_, _>| {
        serde_json::from_value(values.into()).map_err(|_| metadata.expected(POOLER, "a pooler"))
    };
    object(metadata, POOLER)?.map(parse).transpose()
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
    // The vocabulary of a Unigram model, which is a list, and that of WordPiece are kept whole.
    if let Some(added) = rest["model"]["vocab"].as_object().filter(|_| lists.model != "bert") {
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
