//! The choice of instruction set, made at run time.

use reprise_backend::Error;

use super::{Kernel, scalar::Scalar};
#[cfg(target_arch = "x86_64")]
use super::{avx2::Avx2, avx512::Avx512};

const NAMES: [&str; 3] = ["scalar", "avx2", "avx512"];

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub struct Isa(Set);

#[derive(Clone, Copy, Debug)]
enum Set {
    Scalar,
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
}

impl Isa {
    /// Plain Rust, which runs anywhere.
    pub const SCALAR: Self = Self(Set::Scalar);

    /// The sets that this CPU has, fastest first.
    pub fn available() -> Vec<Self> {
        let sets = [
            #[cfg(target_arch = "x86_64")]
            Avx512::detect().map(Set::Avx512),
            #[cfg(target_arch = "x86_64")]
            Avx2::detect().map(Set::Avx2),
            Some(Set::Scalar),
        ];
        sets.into_iter().flatten().map(Self).collect()
    }

    /// The set with this name, if the CPU has it.
    pub fn named(name: &str) -> Result<Self, Error> {
        let available = Self::available();
        available.iter().copied().find(|isa| isa.name() == name).ok_or_else(|| {
            let problem = if NAMES.contains(&name) { "not on this CPU" } else { "unknown" };
            let choices: Vec<_> = available.iter().map(|isa| isa.name()).collect();
            Error::Device(format!(
                "the instruction set {name:?} is {problem}; unset REPRISE_ISA or choose from {}",
                choices.join(", ")
            ))
        })
    }

    /// The name that `REPRISE_ISA` uses.
    pub fn name(self) -> &'static str {
        match self.0 {
            Set::Scalar => NAMES[0],
            #[cfg(target_arch = "x86_64")]
            Set::Avx2(_) => NAMES[1],
            #[cfg(target_arch = "x86_64")]
            Set::Avx512(_) => NAMES[2],
        }
    }

    /// Whether the test suite is known to have run on this set.
    pub(crate) fn is_proven(self) -> bool {
        matches!(self.name(), "scalar" | "avx2")
    }

    #[inline]
    pub(crate) fn run(self, kernel: impl Kernel) {
        #[inline(never)]
        fn scalar(kernel: impl Kernel) {
            kernel.run(Scalar);
        }
        match self.0 {
            Set::Scalar => scalar(kernel),
            #[cfg(target_arch = "x86_64")]
            Set::Avx2(set) => set.run(kernel),
            #[cfg(target_arch = "x86_64")]
            Set::Avx512(set) => set.run(kernel),
        }
    }
}
