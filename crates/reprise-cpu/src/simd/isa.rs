//! The choice of instruction set, made at run time.

use reprise_backend::Error;

use super::{Kernel, Simd};

/// Lists the sets, fastest first: where each exists, its name in `REPRISE_ISA`, and its type.
macro_rules! sets {
    ($($variant:ident, cfg($exists:meta), $name:literal, $type:ty;)*) => {
        const NAMES: &[&str] = &[$($name),*];

        #[derive(Clone, Copy, Debug)]
        enum Set {
            $(#[cfg($exists)] $variant($type),)*
        }

        impl Isa {
            fn detect(name: &str) -> Option<Self> {
                match name {
                    $(#[cfg($exists)] $name => <$type>::detect().map(Set::$variant).map(Self),)*
                    _ => None,
                }
            }

            /// The name that `REPRISE_ISA` uses.
            pub fn name(self) -> &'static str {
                match self.0 {
                    $(#[cfg($exists)] Set::$variant(_) => $name,)*
                }
            }

            /// The set's [`Simd::PANELS`].
            pub(crate) fn panels(self) -> usize {
                match self.0 {
                    $(#[cfg($exists)] Set::$variant(_) => <$type>::PANELS,)*
                }
            }

            #[inline]
            pub(crate) fn run(self, kernel: impl Kernel) {
                match self.0 {
                    $(#[cfg($exists)] Set::$variant(set) => set.run(kernel),)*
                }
            }
        }
    };
}

sets! {
    Amx, cfg(target_arch = "x86_64"), "amx", super::Amx;
    Avx512, cfg(target_arch = "x86_64"), "avx512", super::avx512::Avx512<true>;
    Avx512Bw, cfg(target_arch = "x86_64"), "avx512bw", super::avx512::Avx512<false>;
    AvxVnni, cfg(target_arch = "x86_64"), "avxvnni", super::avx2::Avx2<true>;
    Avx2, cfg(target_arch = "x86_64"), "avx2", super::avx2::Avx2<false>;
    I8mm, cfg(target_arch = "aarch64"), "i8mm", super::neon::Neon<true>;
    Neon, cfg(target_arch = "aarch64"), "neon", super::neon::Neon<false>;
    Scalar, cfg(target_endian = "little"), "scalar", super::scalar::Scalar;
}

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub struct Isa(Set);

impl Isa {
    /// Plain Rust, which runs anywhere.
    pub const SCALAR: Self = Self(Set::Scalar(super::scalar::Scalar));

    /// The sets that this CPU has, fastest first.
    pub fn available() -> Vec<Self> {
        NAMES.iter().copied().filter_map(Self::detect).collect()
    }

    /// The set with this name, if the CPU has it. No other is tried, since finding AMX changes the process.
    pub fn named(name: &str) -> Result<Self, Error> {
        Self::detect(name).ok_or_else(|| {
            let problem = if NAMES.contains(&name) { "not available here" } else { "unknown" };
            let choices: Vec<_> = Self::available().into_iter().map(Self::name).collect();
            Error::Unavailable(format!(
                "the instruction set {name:?} is {problem}; unset REPRISE_ISA or choose from {}",
                choices.join(", ")
            ))
        })
    }

    /// The set, if it is AMX.
    #[cfg(target_arch = "x86_64")]
    pub(crate) fn amx(self) -> Option<super::Amx> {
        if let Set::Amx(amx) = self.0 { Some(amx) } else { None }
    }

    /// Whether the test suite is known to have run on real hardware with this set.
    pub(crate) fn is_proven(self) -> bool {
        matches!(self.name(), "scalar" | "avx2" | "avxvnni" | "avx512bw" | "avx512" | "amx")
    }
}
