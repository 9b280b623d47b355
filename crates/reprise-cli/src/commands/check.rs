//! `reprise check`: whether a device's kernels are right and exact, and how long each takes.

use anyhow::{Result, ensure};
use reprise::Device;
use reprise_check::{Scope, Subject};
use reprise_formats::DType;

use crate::flags::Threads;
use crate::{output, progress};

#[derive(clap::Args)]
pub struct Check {
    /// What to check: gpu or gpu:N, or cpu for each of its instruction sets [default: REPRISE_DEVICE, or cpu]
    #[arg(long)]
    device: Option<Device>,
    /// The types of weights to check, such as Q4_K,F16 [default: all]
    #[arg(long, value_name = "TYPE,...", value_delimiter = ',', value_parser = dtype)]
    types: Vec<DType>,
    /// Leave out the benchmark
    #[arg(long)]
    no_benchmark: bool,
    #[command(flatten)]
    threads: Threads,
}

fn dtype(name: &str) -> Result<DType, String> {
    let found = DType::ALL.into_iter().find(|dtype| dtype.name().eq_ignore_ascii_case(name));
    found.ok_or_else(|| format!("must be one of {}", DType::ALL.map(DType::name).join(", ")))
}

impl Check {
    pub fn execute(self) -> Result<()> {
        let subjects = match self.device.map_or_else(Device::from_environment, Ok)? {
            Device::Gpu(index) => vec![Subject::gpu(index, self.threads.threads)?],
            _ => Subject::cpus(self.threads.threads)?,
        };
        let is_wanted = |dtype: &DType| self.types.is_empty() || self.types.contains(dtype);
        let dtypes = DType::ALL.into_iter().filter(is_wanted).collect();
        let (scope, mut failures) = (Scope { dtypes, has_benchmark: !self.no_benchmark }, 0);
        let bar = progress::waiting("");
        let print = |text: &str| bar.suspend(|| output::print(text));
        let show = |name: &str| match bar.is_hidden() {
            true => output::note(name),
            false => bar.set_message(name.to_owned()),
        };
        print(&reprise_check::heading())?;
        for subject in subjects {
            failures += subject.report(&scope, &show, &print)?;
        }
        ensure!(
            failures == 0,
            "{failures} of the checks failed; please send this report to the project's bug tracker"
        );
        Ok(())
    }
}
