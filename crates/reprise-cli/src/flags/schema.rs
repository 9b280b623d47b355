//! Flags that are made from the options schema: `top_k` becomes `--top-k`, with its help and its values.

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgGroup, ArgMatches, Command};
use reprise::Sampling;
use reprise_surface::options::{
    Declaration, EmbedOptions, Group, GuidanceOptions, Invalid, LogprobOptions, OptionValue,
    SamplingOptions, Shape, Source, StopOptions,
};

/// A group of options, as the flags of a command.
pub struct Flags<G>(pub G);

/// What the command line adds to a group.
pub trait FlagGroup: Group {
    /// Its heading in the help.
    const HEADING: Option<&str> = None;

    /// Finds the mistakes that need no model, so that they show before one is downloaded.
    fn check_early(&self) -> Result<(), Invalid> {
        Ok(())
    }
}

impl FlagGroup for SamplingOptions {
    const HEADING: Option<&str> =
        Some("Sampling (over the model's defaults, which `reprise info` shows)");

    fn check_early(&self) -> Result<(), Invalid> {
        self.over(Sampling::default()).map(drop)
    }
}

impl FlagGroup for StopOptions {
    const HEADING: Option<&str> = Some("Stopping");
}

impl FlagGroup for GuidanceOptions {
    fn check_early(&self) -> Result<(), Invalid> {
        self.check()
    }
}

impl FlagGroup for LogprobOptions {}

impl FlagGroup for EmbedOptions {}

/// An option's flag, without its dashes.
pub fn flag_name(option: &str) -> String {
    match option {
        "repeat_last_n" => "penalty-window".into(),
        "dry_sequence_breakers" => "dry-breaker".into(),
        "stop_token_ids" => "stop-token-id".into(),
        _ => option.replace('_', "-"),
    }
}

fn add_flag(command: Command, option: &Declaration, heading: Option<&'static str>) -> Command {
    let help = option.help.trim_end_matches('.');
    let arg = Arg::new(option.name).long(flag_name(option.name)).help(help).help_heading(heading);
    let arg = match option.shape {
        Shape::Switch => arg.action(ArgAction::Set).num_args(0).default_missing_value("true"),
        Shape::Single(value) => arg.value_name(value),
        Shape::Repeated(value) => {
            arg.value_name(value).action(ArgAction::Append).help(format!("{help}. May be repeated"))
        }
    };
    match option.name {
        "temperature" => command.arg(arg.visible_alias("temp")),
        "max_tokens" => command.arg(arg.short('n')),
        "stop" => command.arg(arg.allow_hyphen_values(true)),
        "mirostat_tau" => command.arg(arg.help(format!("{help}. Implies --mirostat 2"))),
        "mirostat_eta" => {
            let switches = ArgGroup::new("mirostat_switch").args(["mirostat", "mirostat_tau"]);
            command.group(switches.multiple(true)).arg(arg.requires("mirostat_switch"))
        }
        _ => command.arg(arg),
    }
}

impl<G: FlagGroup> clap::Args for Flags<G> {
    fn augment_args(command: Command) -> Command {
        G::OPTIONS.iter().fold(command, |command, option| add_flag(command, option, G::HEADING))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<G: FlagGroup> clap::FromArgMatches for Flags<G> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let refuse = |invalid| clap::Error::raw(ErrorKind::ValueValidation, with_flags(invalid));
        let group = G::read(&mut Arguments(matches)).map_err(refuse)?;
        group.check_early().map_err(refuse)?;
        Ok(Self(group))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// The schema's message, with a flag in the place of each option's name in backticks.
pub fn with_flags(invalid: Invalid) -> String {
    let spell = |(index, part): (usize, &str)| match index % 2 {
        0 => part.to_owned(),
        _ => format!("--{}", flag_name(part)),
    };
    invalid.to_string().split('`').enumerate().map(spell).collect()
}

struct Arguments<'a>(&'a ArgMatches);

impl Source for Arguments<'_> {
    fn value<T: OptionValue>(
        &mut self,
        name: &'static str,
        _aliases: &[&'static str],
    ) -> Result<Option<T>, Invalid> {
        let words: Vec<&str> = match self.0.get_many::<String>(name) {
            Some(words) => words.map(String::as_str).collect(),
            None if name == "mirostat" && self.0.contains_id("mirostat_tau") => vec!["2"],
            None => return Ok(None),
        };
        let invalid = || Invalid::new(name, format!("must be {}", T::EXPECTED_WORD));
        T::from_words(&words).ok_or_else(invalid).map(Some)
    }
}
