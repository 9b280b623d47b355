//! `reprise batch`: a file of requests, in OpenAI's batch format.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use reprise::{Engine, EngineOptions};
use reprise_server::{Options, Tally};

use crate::flags::{DiskCache, ModelFlags, Runtime, SamplingFlags, parse};
use crate::{input, output, progress};

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Batch {
    #[command(flatten)]
    model: ModelFlags,
    /// A JSON Lines file with custom_id, method, url and body on each line
    requests: PathBuf,
    /// The file that gets a line for each request. Requests that it already answers are skipped
    results: PathBuf,
    /// Requests that run together. The answers stay the same
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = parse::count(1..=512))]
    parallel: usize,
    /// Give each answer a receipt, which `reprise verify` checks, unless its request says otherwise
    #[arg(long)]
    receipts: bool,
    #[command(flatten)]
    runtime: Runtime,
    #[command(flatten)]
    disk_cache: DiskCache,
    #[command(flatten)]
    sampling: SamplingFlags,
}

impl Batch {
    pub fn execute(self) -> Result<()> {
        let is_named = [&self.requests, &self.results].iter().all(|&path| path != Path::new("-"));
        ensure!(is_named, "a batch resumes from its files, so it takes no -; name two files");
        let input = input::read_lines(&self.requests, "write one request on each line")?;
        let name = self.model.model.to_string_lossy().into_owned();
        let batch = reprise_server::Batch::open(&input, &self.results, &name)?;
        drop(input);
        let mut tally = batch.tally();
        let earlier = tally.answered;
        if earlier < tally.total {
            let mut options = EngineOptions::default();
            options.disk_cache = self.disk_cache.place()?;
            let model;
            (model, options.context) = self.runtime.load(&self.model)?;
            options.disk_cache.take_if(|_| !model.info().generates && !self.disk_cache.is_given());
            let engine = Engine::new(&model, &options)?;
            let sampling = self.sampling.over(&model)?;
            let options =
                Options { name, sampling, returns_receipts: self.receipts, ..Options::default() };
            let bar = progress::items(earlier, tally.total, "requests");
            let show = |tally: Tally| bar.set_position((tally.answered + tally.failed) as u64);
            tally = batch.run(engine, &options, self.parallel, show)?;
        }
        let Tally { total, answered, failed } = tally;
        ensure!(
            failed == 0,
            "{failed} of {total} requests failed; see the errors in '{}', correct those lines and run this again",
            self.results.display()
        );
        output::note(format_args!("[requests: {answered}, of which answered earlier: {earlier}]"));
        Ok(())
    }
}
