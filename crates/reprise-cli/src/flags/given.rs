//! Flags as words again, to be parsed anew together with those of a config file or of `/set`.

use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

/// A command's own arguments. As its first field, this sees them before the other fields take them.
pub struct Given(ArgMatches);

impl Args for Given {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

impl FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}

impl Given {
    /// The arguments that gave `flag` its values.
    pub fn words(&self, flag: &Arg) -> Vec<OsString> {
        let id = flag.get_id().as_str();
        let is_given = self.0.value_source(id) == Some(ValueSource::CommandLine);
        self.0
            .get_raw(id)
            .filter(|_| is_given)
            .into_iter()
            .flatten()
            .map(|value| word(flag, value))
            .collect()
    }
}

pub fn is_switch(flag: &Arg) -> bool {
    flag.get_num_args().is_some_and(|count| !count.takes_values())
}

/// The argument that gives `flag` this value.
pub fn word(flag: &Arg, value: impl Into<OsString>) -> OsString {
    let mut word = OsString::from(format!("--{}", flag.get_long().unwrap_or_default()));
    if !is_switch(flag) {
        word.extend(["=".into(), value.into()]);
    }
    word
}
