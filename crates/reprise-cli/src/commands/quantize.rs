//! `reprise quantize`: writes a quantised GGUF file.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::HumanBytes;
use reprise_formats::own_mmproj;

use crate::flags::Threads;
use crate::output;

#[derive(clap::Args)]
pub struct Quantize {
    /// A hub id, a folder or a 16-bit .gguf file, with :Q8_0, :Q6_K, :Q5_K_M, :Q4_K_M or :Q4_0 after it
    model: PathBuf,
    /// The GGUF file to write. One that exists is replaced. A vision encoder goes beside it, with mmproj-for- before the name
    out: PathBuf,
    /// The GGUF file with the model's vision encoder [default: the model's own]
    #[arg(long, value_name = "FILE")]
    mmproj: Option<PathBuf>,
    /// Write no vision encoder
    #[arg(long, conflicts_with = "mmproj")]
    no_mmproj: bool,
    #[command(flatten)]
    threads: Threads,
}

impl Quantize {
    pub fn execute(self) -> Result<()> {
        let loader = self.threads.loader(&self.model);
        let loader = match &self.mmproj {
            Some(file) => loader.mmproj(file),
            None if self.no_mmproj => loader.no_mmproj(),
            None => loader,
        };
        loader.save(&self.out)?;
        let mmproj = Some(own_mmproj(&self.out)).filter(|file| file.exists());
        for file in [self.out].into_iter().chain(mmproj) {
            let size = HumanBytes(file.metadata()?.len());
            output::note(format_args!("wrote {} ({size})", file.display()));
        }
        Ok(())
    }
}
