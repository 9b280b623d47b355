//! `reprise pull`: downloads and quantises ahead of time.

use std::path::PathBuf;

use anyhow::Result;

use crate::flags::Threads;
use crate::output;

#[derive(clap::Args)]
pub struct Pull {
    /// Hub ids (owner/repo) or URLs, or any models with a suffix like :Q4_K_M
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<PathBuf>,
    #[command(flatten)]
    threads: Threads,
}

impl Pull {
    pub fn execute(self) -> Result<()> {
        super::for_each(&self.models, |model| {
            let path = self.threads.loader(model).fetch()?;
            Ok(output::print(&format!("{}\n", path.display()))?)
        })
    }
}
