//! The file of `--config`: a table for each model, whose keys are that model's flags.
//!
//! A table is turned into arguments and parsed as they are, so a key takes just the values that its flag does.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Arg, Args, Command, FromArgMatches};
use toml::{Table, Value};

use super::source::Settings;
use crate::flags::flag_name;
use crate::flags::given::{Given, is_switch, word};
use crate::input;

/// A model to offer.
pub struct Entry {
    pub name: String,
    pub aliases: Vec<String>,
    pub model: PathBuf,
    pub settings: Arc<Settings>,
}

/// What is `given` holds for every model whose table does not say otherwise.
pub fn read(path: &Path, given: &Given) -> Result<Vec<Entry>> {
    let text = input::read_file(path)?.replace("\r\n", "\n");
    let folder = path.parent().unwrap_or(path);
    parse(&text, folder, given).map_err(|cause| anyhow!("{}: {cause:#}", path.display()))
}

fn parse(text: &str, folder: &Path, given: &Given) -> Result<Vec<Entry>> {
    let mut file: Table = text.parse().map_err(|cause: toml::de::Error| {
        let line = cause.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
        anyhow!("line {line} is not valid TOML ({}); correct it", cause.message())
    })?;
    let models = file.remove("models");
    if let Some(key) = file.keys().next() {
        bail!(
            "`{key}` stands outside the tables [models.NAME]; give what all models share as a flag"
        );
    }
    let Some(Value::Table(models)) =
        models.filter(|it| it.as_table().is_some_and(|it| !it.is_empty()))
    else {
        bail!("it names no model; add a table like [models.chat] with model = \"owner/repo\"");
    };
    let entry = |(name, table): (String, Value)| {
        entry(&name, table, folder, given).with_context(|| format!("in [models.{name}]"))
    };
    models.into_iter().map(entry).collect()
}

fn entry(name: &str, table: Value, folder: &Path, given: &Given) -> Result<Entry> {
    let Value::Table(mut table) = table else {
        bail!("it must be a table, with model = \"owner/repo\"")
    };
    let model = table.remove("model").map_or(Ok(name.into()), Value::try_into::<String>);
    let model = located(folder, &model.map_err(|_| anyhow!("`model` must be a string"))?);
    let aliases = table.remove("aliases").map_or(Ok(Vec::new()), Value::try_into);
    let aliases = aliases.map_err(|_| anyhow!("`aliases` must be a list of strings"))?;

    let mut command =
        Settings::augment_args(Command::new("models").no_binary_name(true).disable_help_flag(true));
    command.build();
    let (mut words, mut own) = (Vec::new(), HashSet::new());
    for (key, value) in table {
        ensure!(key != "threads", "the models share their threads; give --threads as a flag");
        let long = flag_name(&key);
        let flag = command.get_arguments().find(|flag| flag.get_long() == Some(&long));
        let flag = flag.ok_or_else(|| match value {
            Value::Table(_) => anyhow!(
                "`{key}` is a table; put a name that has dots in quotes, as in [models.\"a.b\"]"
            ),
            _ => {
                anyhow!("`{key}` is not one of a model's flags; `reprise serve --help` lists them")
            }
        })?;
        let values = values(flag, value, folder).with_context(|| format!("`{key}`"))?;
        words.extend(values.iter().map(|it| word(flag, it)));
        // A key also overrides the flags that it conflicts with, as `no_mmproj` does --image-tokens.
        let rivals = command.get_arguments().filter(|other| conflict(&command, flag, other));
        own.extend(rivals.filter(|_| !values.is_empty()).chain([flag]).map(Arg::get_id));
    }
    let is_cap_shared = !own.iter().any(|&id| id == "image_tokens");
    let others = command.get_arguments().filter(|flag| !own.contains(flag.get_id()));
    words.extend(others.flat_map(|flag| given.words(flag)));
    let settings = command
        .try_get_matches_from(words)
        .and_then(|matches| Settings::from_arg_matches(&matches));
    let mut settings = settings.map_err(|error| anyhow!(crate::one_line(&error)))?;
    settings.runtime.vision.is_cap_shared = is_cap_shared;
    Ok(Entry { name: name.into(), aliases, model, settings: Arc::new(settings) })
}

/// Only one flag of the two declares it.
fn conflict(command: &Command, one: &Arg, other: &Arg) -> bool {
    let declares = |flag, rival| command.get_arg_conflicts_with(flag).contains(&rival);
    declares(one, other) || declares(other, one)
}

/// What a flag is given for a key's value, once for each time that it is repeated.
fn values(flag: &Arg, value: Value, folder: &Path) -> Result<Vec<String>> {
    let located = |path: &str| located(folder, path).to_string_lossy().into_owned();
    let resolve = |text: String| match (flag.get_id().as_str(), text.split_once('=')) {
        ("lora", Some((name, path))) => format!("{name}={}", located(path)),
        ("chat_template" | "draft" | "draft_head" | "mmproj", _) => located(&text),
        _ => text,
    };
    let plain = |value: Value| match value {
        Value::String(text) => Ok(text),
        Value::Integer(_) | Value::Float(_) => Ok(value.to_string()),
        _ => Err(anyhow!("it must be a string or a number")),
    };
    let values = match value {
        Value::Boolean(is_on) if is_switch(flag) => Ok(vec![String::new(); is_on.into()]),
        _ if is_switch(flag) => bail!("it must be true or false"),
        Value::Array(items) => items.into_iter().map(plain).collect(),
        Value::Table(pairs) => {
            pairs.into_iter().map(|(key, value)| Ok(format!("{key}={}", plain(value)?))).collect()
        }
        value => Ok(vec![plain(value)?]),
    };
    values.map(|values: Vec<String>| values.into_iter().map(resolve).collect())
}

/// A path in the file counts from the file's folder. What is not there may be a hub id, and stays as it is.
fn located(folder: &Path, name: &str) -> PathBuf {
    if let Some((home, rest)) = std::env::home_dir().zip(name.strip_prefix("~/")) {
        return home.join(rest);
    }
    let without_suffix = name.rsplit_once(':').map_or(name, |(source, _)| source);
    let is_here = [name, without_suffix].iter().any(|name| folder.join(name).exists());
    if is_here { folder.join(name) } else { name.into() }
}

/// Refuses a name that a request could not use.
pub fn check_names(entries: &[Entry]) -> Result<()> {
    let mut seen = HashSet::new();
    for Entry { name, aliases, settings, .. } in entries {
        for name in [name].into_iter().chain(aliases).chain(settings.lora.iter().map(|it| &it.name))
        {
            ensure!(!name.is_empty(), "a model's name is empty; give it one");
            ensure!(seen.insert(name), "{name} is the name of two models; give each its own");
        }
    }
    Ok(())
}
