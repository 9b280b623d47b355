//! The tokenizer files and chat templates of a folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::Value;

use super::{TOKENIZER, suppression};
use crate::file::{self, read_text};
use crate::settings::{Setting, Settings};
use crate::{Error, TextAssets, Vocabulary};

/// `configs` are config.json, its language model's part, and generation_config.json. Each may name end tokens.
pub(crate) fn read(folder: &Path, configs: &[&Settings; 3]) -> Result<TextAssets, Error> {
    let path = folder.join(TOKENIZER);
    file::require(
        &path,
        "download it, or write it with transformers' AutoTokenizer and save_pretrained",
    )?;
    let mut config = Settings::read(&folder.join("tokenizer_config.json"))?;
    // transformers chooses the tokenizer's class by the family too.
    if let Some(family) = configs.iter().find_map(|config| config.value("model_type")) {
        config.values.insert("model_type".into(), family.clone());
    }
    let [chat_template, tool_template] = templates(folder, &config)?;
    let (&[outer, _, generation], end_tokens) = (configs, end_tokens(configs)?);
    Ok(TextAssets {
        modelfile: None,
        chat_template,
        tool_template,
        named_tokens: named_tokens(folder, &config)?,
        suppressed: suppression::read(suppression::source(generation, outer), &end_tokens)?,
        end_tokens,
        vocabulary: Vocabulary::Json {
            tokenizer: read_text(&path)?,
            config: if config.values.is_empty() { Value::Null } else { config.values.into() },
        },
    })
}

/// The default and `tool_use` templates, both from the first source that has either.
fn templates(folder: &Path, config: &Settings) -> Result<[Option<String>; 2], Error> {
    let jinja = |name: &str| {
        let path = folder.join(name);
        // transformers reads these in text mode, which turns CRLF into LF.
        path.exists().then(|| read_text(&path).map(|text| text.replace("\r\n", "\n"))).transpose()
    };
    let mut found =
        [jinja("chat_template.jinja")?, jinja("additional_chat_templates/tool_use.jinja")?];
    if found == [None, None] {
        found = templates_in(&Settings::read(&folder.join("chat_template.json"))?)?;
    }
    if found == [None, None] {
        found = templates_in(config)?;
    }
    Ok(found)
}

fn templates_in(settings: &Settings) -> Result<[Option<String>; 2], Error> {
    let named = |name: &str| {
        let template = match settings.value("chat_template") {
            None => None,
            Some(template @ Value::String(_)) => (name == "default").then_some(template),
            Some(Value::Array(list)) => {
                list.iter().rfind(|entry| entry["name"] == name).map(|entry| &entry["template"])
            }
            Some(Value::Object(map)) => map.get(name),
            other => other,
        };
        let invalid =
            || settings.expected("chat_template", "a string or a list of named templates");
        template
            .map(|template| template.as_str().map(str::to_owned).ok_or_else(invalid))
            .transpose()
    };
    Ok([named("default")?, named("tool_use")?])
}

fn named_tokens(folder: &Path, config: &Settings) -> Result<BTreeMap<String, String>, Error> {
    // The older special_tokens_map.json counts, and wins, only if the config predates `added_tokens_decoder`.
    let older = match config.value("added_tokens_decoder") {
        Some(_) => None,
        None => Some(Settings::read(&folder.join("special_tokens_map.json"))?),
    };
    let mut tokens = BTreeMap::new();
    for settings in std::iter::once(config).chain(&older) {
        let standard = settings.values.iter().filter(|(key, _)| key.ends_with("_token"));
        let extra =
            settings.value("extra_special_tokens").and_then(Value::as_object).into_iter().flatten();
        for (name, token) in standard.chain(extra) {
            if let Some(spelling) = token.as_str().or(token["content"].as_str()) {
                tokens.insert(name.clone(), spelling.to_owned());
            }
        }
    }
    Ok(tokens)
}

fn end_tokens(configs: &[&Settings]) -> Result<Vec<u32>, Error> {
    let mut ids = BTreeSet::new();
    for config in configs {
        let Some(value) = config.value("eos_token_id") else { continue };
        for id in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            let id = i64::parse(id)
                .ok_or_else(|| config.expected("eos_token_id", "a token id or a list of them"))?;
            // -1 is written for none.
            ids.extend(u32::try_from(id));
        }
    }
    Ok(ids.into_iter().collect())
}
