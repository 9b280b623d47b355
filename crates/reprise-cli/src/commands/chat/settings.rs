//! `/set`. A setting is turned into a flag and parsed as one, so it takes just the values that the flag does.

use std::ffi::OsString;

use anyhow::{Result, anyhow, bail, ensure};
use clap::{Arg, ArgAction, Args, Command, FromArgMatches};
use reprise_surface::options::{Group, SamplingOptions, StopOptions};

use super::command::first_word;
use crate::flags::given::{Given, is_switch, word};
use crate::flags::{AnswerFlags, flag_name};

/// Each of these says whether the model reasons, so a new one takes the place of the others.
const REASONING_SWITCHES: [&str; 3] = ["thinking", "think", "reasoning-effort"];

pub struct Settings {
    pub flags: AnswerFlags,
    /// The arguments that `flags` were parsed from, each after its flag's name.
    words: Vec<(String, OsString)>,
}

fn command() -> Command {
    let command = Command::new("/set").no_binary_name(true).disable_help_flag(true);
    let mut command = AnswerFlags::augment_args(command);
    command.build();
    command
}

fn long(flag: &Arg) -> &str {
    flag.get_long().unwrap_or_default()
}

impl Settings {
    pub fn new(given: &Given, flags: AnswerFlags) -> Self {
        let mut words = Vec::new();
        for flag in command().get_arguments() {
            words.extend(given.words(flag).into_iter().map(|word| (long(flag).into(), word)));
        }
        Self { flags, words }
    }

    /// These settings, with the change in `text`: a name and its value.
    pub fn with(&self, text: &str) -> Result<Self> {
        // Ollama's spellings.
        let (name, value) = match first_word(text) {
            ("parameter", rest) => first_word(rest),
            ("think", "") => ("thinking", "on"),
            ("nothink", "") => ("thinking", "off"),
            other => other,
        };
        let command = command();
        let flag = find(&command, name)?;
        let is_replaced = |own: &str| {
            own == long(flag) || [own, long(flag)].iter().all(|it| REASONING_SWITCHES.contains(it))
        };
        let mut words =
            Vec::from_iter(self.words.iter().filter(|(own, _)| !is_replaced(own)).cloned());
        words.extend(values(flag, value)?.iter().map(|it| (long(flag).into(), word(flag, it))));
        let matches = command.clone().try_get_matches_from(words.iter().map(|(_, word)| word));
        let flags = matches.and_then(|matches| AnswerFlags::from_arg_matches(&matches));
        Ok(Self { flags: flags.map_err(|error| anyhow!(crate::one_line(&error)))?, words })
    }

    /// Whether a setting names tokens by their ids, which hold for only one vocabulary.
    pub fn has_token_ids(&self) -> bool {
        self.words.iter().any(|(flag, _)| ["logit-bias", "stop-token-id"].contains(&flag.as_str()))
    }

    pub fn describe(&self) -> String {
        let spell = |(_, word): &(String, OsString)| {
            word.to_string_lossy().trim_start_matches('-').replacen('=', " ", 1)
        };
        match Vec::from_iter(self.words.iter().map(spell)).join(" | ") {
            list if list.is_empty() => {
                "[all settings are the model's own; change one as in /set temperature 0.7]".into()
            }
            list => format!("[{list}]"),
        }
    }
}

/// The flag that `name` stands for, with dashes or underscores, or as another server calls it.
fn find<'a>(command: &'a Command, name: &str) -> Result<&'a Arg> {
    let plain = name.trim_start_matches('-').replace('-', "_").replace("num_predict", "max_tokens");
    let mut options = SamplingOptions::OPTIONS.iter().chain(StopOptions::OPTIONS);
    let option = options.find(|option| option.aliases.contains(&plain.as_str()));
    let wanted = flag_name(option.map_or(&plain, |option| option.name));
    let is_wanted = |flag: &&Arg| {
        long(flag) == wanted
            || flag.get_all_aliases().is_some_and(|it| it.contains(&wanted.as_str()))
    };
    command.get_arguments().find(is_wanted).ok_or_else(|| {
        let names = Vec::from_iter(command.get_arguments().map(long)).join(", ");
        anyhow!("'{name}' is not a setting of a running chat, so a flag such as --context needs a restart; the settings are {names}")
    })
}

/// What the flag is given, once for each time that it is repeated.
fn values(flag: &Arg, value: &str) -> Result<Vec<String>> {
    let name = long(flag);
    match value {
        "default" => Ok(Vec::new()),
        "" | "on" | "true" if is_switch(flag) => Ok(vec![String::new()]),
        "off" | "false" if is_switch(flag) => Ok(Vec::new()),
        _ if is_switch(flag) => bail!("{name} is on or off"),
        "" => bail!("/set {name} needs a value, or `default`"),
        _ => {
            // Without quotes, a shell's other marks are text, as in `/set stop ###`.
            let values = match value.contains(['"', '\'']) {
                true => {
                    shlex::split(value).ok_or_else(|| anyhow!("a quote is not closed; close it"))?
                }
                false => value.split_whitespace().map(String::from).collect(),
            };
            let is_list = matches!(flag.get_action(), ArgAction::Append);
            ensure!(
                values.len() == 1 || is_list && !values.is_empty(),
                "{name} takes one value; put it in quotes"
            );
            Ok(values)
        }
    }
}
