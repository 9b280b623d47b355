//! Internal to reprise: checks and times a device's kernels on random weights, and reports that in Markdown.

mod benchmark;
mod exactness;
mod layer;

use std::io;

use reprise_backend::conformance::{Case, Part};
use reprise_backend::{Backend, Error, KvGroup, KvType};
use reprise_cpu::{Cpu, Isa};
use reprise_formats::{BothWays, DType};
use reprise_gpu::Gpu;
use sysinfo::{CpuRefreshKind, RefreshKind, System};

/// A device, or the CPU with one instruction set.
pub struct Subject {
    backend: Box<dyn Backend>,
    details: String,
    /// A back end whose numbers it must equal.
    reference: Option<Box<dyn Backend>>,
}

/// What a report covers.
pub struct Scope {
    /// The types of weights that are checked.
    pub dtypes: Vec<DType>,
    /// Whether the kernels are timed too.
    pub has_benchmark: bool,
}

/// Is told of each check before it runs, so that a driver which hangs shows where.
pub type Progress<'a> = &'a dyn Fn(&str);

/// Takes the next lines of a report.
pub type Print<'a> = &'a dyn Fn(&str) -> io::Result<()>;

/// The report's first lines, on the program and the machine.
pub fn heading() -> String {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let cpu = system.cpus().first().map_or("an unknown CPU", |cpu| cpu.brand().trim());
    let os = System::long_os_version().unwrap_or_else(|| std::env::consts::OS.into());
    format!("# reprise {}\n\n{os}, {}, {cpu}\n", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH)
}

impl Subject {
    /// One for each instruction set that this CPU has, fastest first.
    pub fn cpus(threads: Option<usize>) -> Result<Vec<Self>, Error> {
        let threads = threads.unwrap_or_else(reprise_cpu::default_threads);
        let cpu = |isa| Ok::<Box<dyn Backend>, Error>(Box::new(Cpu::new(isa, threads)?));
        let subject = |isa: Isa| {
            let reference =
                (isa.name() != Isa::SCALAR.name()).then(|| cpu(Isa::SCALAR)).transpose()?;
            let details =
                reference.as_ref().map_or("", |_| "Its results must equal the scalar kernels'.");
            Ok(Self { backend: cpu(isa)?, details: details.into(), reference })
        };
        Isa::available().into_iter().map(subject).collect()
    }

    /// Number `index` of the GPUs.
    pub fn gpu(index: usize, threads: Option<usize>) -> Result<Self, Error> {
        Ok(Gpu::open(index, threads.unwrap_or_else(reprise_cpu::default_threads))?.into())
    }

    /// Writes its section of the report, and gives the number of checks that have failed.
    pub fn report(
        &self,
        scope: &Scope,
        progress: Progress<'_>,
        print: Print<'_>,
    ) -> io::Result<usize> {
        print(&format!("\n## {}\n\n", self.backend.describe()))?;
        if !self.details.is_empty() {
            print(&format!("{}\n\n", self.details))?;
        }
        let conformance = parts(scope).map(|(part, case)| {
            let name = format!(
                "{part:?} in a batch of {}, with heads of {}",
                case.tokens, case.attention.head_dim
            );
            progress(&name);
            self.conform(part, case).map_err(|error| format!("{name}: {error}"))
        });
        let mut failures = summarise("Conformance to the formulas", conformance, print)?;
        let exactness = scope.dtypes.iter().map(|&dtype| {
            progress(&format!("a layer of {dtype} in steps of several sizes"));
            exactness::check(self.backend.sibling(), dtype)
                .map_err(|error| format!("{dtype}: {error}"))
        });
        failures += summarise("Equal bits in any batch", exactness, print)?;
        if scope.has_benchmark
            && let Err(error) = benchmark::run(&*self.backend, &scope.dtypes, progress, print)
        {
            print(&format!("\n- **Failed:** the benchmark: {error}\n"))?;
            failures += 1;
        }
        Ok(failures)
    }

    fn conform(&self, part: Part, case: Case) -> Result<(), Error> {
        let results = part.run(self.backend.sibling(), case)?;
        match &self.reference {
            Some(reference) if part.run(reference.sibling(), case)? != results => {
                Err(Error::WrongResult("its bits differ from the scalar kernels'".into()))
            }
            _ => Ok(()),
        }
    }
}

impl From<Gpu> for Subject {
    fn from(gpu: Gpu) -> Self {
        Self { details: gpu.details(), backend: Box::new(gpu), reference: None }
    }
}

/// Every operation for one token, a few and many, and then the sizes of published models.
fn parts(scope: &Scope) -> impl Iterator<Item = (Part, Case)> {
    let case = |seed, tokens, head_dim, window| {
        let attention = KvGroup { layers: 2, heads: 6, kv_heads: 2, head_dim, window };
        Case { seed, tokens, depth: 260, outputs: 40, inputs: 2, attention }
    };
    let usual = [case(0, 1, 64, None), case(1, 5, 64, Some(140)), case(2, 70, 64, None)];
    let is_wanted = |part: &Part| !matches!(part, Part::Products(it) if !scope.dtypes.contains(it));
    let small = usual
        .into_iter()
        .flat_map(move |case| Part::all(case).filter(is_wanted).map(move |it| (it, case)));
    let large =
        [usual[0], usual[2]].into_iter().flat_map(|case| Part::LARGE.map(|part| (part, case)));
    let attention = Part::Attention(KvType::F16, BothWays::Never);
    small
        .chain(large)
        .chain([128, 256, 576].map(|head_dim| (attention, case(0, 10, head_dim, None))))
}

/// Prints the failures as they come, and then a summary. Gives their number.
fn summarise(
    title: &str,
    outcomes: impl Iterator<Item = Result<(), String>>,
    print: Print<'_>,
) -> io::Result<usize> {
    // A lost device fails all that follows in the same words.
    const SHOWN: usize = 20;
    let (mut all, mut failures) = (0, 0);
    for outcome in outcomes {
        (all, failures) = (all + 1, failures + usize::from(outcome.is_err()));
        if let (Err(failure), ..=SHOWN) = (outcome, failures) {
            print(&format!("- **Failed:** {failure}\n"))?;
        }
    }
    let more = if failures > SHOWN {
        format!("; only the first {SHOWN} failures are shown")
    } else {
        String::new()
    };
    print(&format!("- {title}: {} of {all} pass{more}\n", all - failures))?;
    Ok(failures)
}
