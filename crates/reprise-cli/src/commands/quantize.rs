//! `reprise quantize`: writes a quantised GGUF file.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::HumanBytes;
use reprise_formats::own_mmproj;

use crate::flags::{Encoder, Threads};
use crate::output;

#[derive(clap::Args)]
pub struct Quantize {
    /// A hub id, a folder or a 16-bit .gguf file, with :Q8_0, :Q6_K, :Q5_K_M, :Q4_K_M or :Q4_0 after it
    model: PathBuf,
    /// The GGUF file to write. One that exists is replaced. A vision encoder goes beside it, with mmproj-for- before the name
    out: PathBuf,
    #[command(flatten)]
    encoder: Encoder,
    #[command(flatten)]
    threads: Threads,
}

impl Quantize {
    pub fn execute(self) -> Result<()> {
        self.encoder.apply(self.threads.loader(&self.model)).save(&self.out)?;
        let mmproj = Some(own_mmproj(&self.out)).filter(|file| file.exists());
        for file in [self.out].into_iter().chain(mmproj) {
            let size = HumanBytes(file.metadata()?.len());
            output::note(format_args!("wrote {} ({size})", file.display()));
        }
        Ok(())
    }
}
