//! Writes the [`reprise.*` keys](crate::gguf::spec::extras).

use serde_json::{Map, Value, json};

use super::keys::Keys;
use crate::gguf::spec::extras::{CONFIG, CURRENT_VERSION, POOLER, TEXT, VERSION, VISION};
use crate::settings::Settings;
use crate::{Pooler, TextAssets};

pub(crate) fn write_config(settings: &Settings, keys: &mut Keys) {
    keys.set(VERSION, CURRENT_VERSION);
    keys.set(CONFIG, worth_keeping(&settings.values).to_string());
}

pub(crate) fn write_vision(
    config: &Map<String, Value>,
    processor: &Map<String, Value>,
    keys: &mut Keys,
) {
    let mut outer = worth_keeping(config);
    for (key, inner) in config.iter().filter(|(key, _)| key.ends_with("_config")) {
        outer[key] = inner.as_object().map_or(Value::Null, worth_keeping);
    }
    keys.set(VISION, json!({ "config": outer, "processor": worth_keeping(processor) }).to_string());
}

pub(crate) fn write_pooler(pooler: &Pooler, keys: &mut Keys) {
    keys.set(POOLER, json!(pooler).to_string());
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
