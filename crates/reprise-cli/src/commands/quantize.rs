//! `reprise quantize`: writes a quantised GGUF file.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::HumanBytes;

use crate::flags::Threads;
use crate::output;

#[derive(clap::Args)]
pub struct Quantize {
    /// A hub id, a folder or a 16-bit .gguf file, with :Q8_0, :Q6_K, :Q5_K_M, :Q4_K_M or :Q4_0 after it
    model: PathBuf,
    /// The GGUF file to write. One that exists is replaced
    out: PathBuf,
    #[command(flatten)]
    threads: Threads,
}

impl Quantize {
    pub fn execute(self) -> Result<()> {
        self.threads.loader(&self.model).save(&self.out)?;
        let size = HumanBytes(self.out.metadata()?.len());
        output::note(format_args!("wrote {} ({size})", self.out.display()));
        Ok(())
    }
}
