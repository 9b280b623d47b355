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
    /// Leave out the vision encoder of a model that reads pictures
    #[arg(long)]
    no_mmproj: bool,
    #[command(flatten)]
    threads: Threads,
}

impl Pull {
    pub fn execute(self) -> Result<()> {
        super::for_each(&self.models, |model| {
            let loader = self.threads.loader(model);
            let path = if self.no_mmproj { loader.no_mmproj() } else { loader }.fetch()?;
            Ok(output::print(&format!("{}\n", path.display()))?)
        })
    }
}
