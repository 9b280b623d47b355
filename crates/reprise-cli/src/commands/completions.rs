//! `reprise completions`: a script that completes commands and flags.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Command, output};

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that is to run the script
    shell: Shell,
}

impl Completions {
    pub fn execute(self) -> Result<()> {
        // Not straight to stdout, where a closed pipe would make the generator panic.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Command::command(), "reprise", &mut script);
        Ok(output::print(&String::from_utf8(script)?)?)
    }
}
