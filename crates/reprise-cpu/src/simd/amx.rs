//! Intel's AMX: AVX-512 with VNNI, and eight registers that each hold a matrix.

use std::arch::x86_64::__cpuid_count;

use super::avx512::Avx512;
use super::{Kernel, Simd};

/// Only `detect` makes one.
#[derive(Clone, Copy, Debug)]
pub struct Amx(Avx512<true>);

impl Amx {
    pub const PANELS: usize = Avx512::<true>::PANELS;

    pub fn detect() -> Option<Self> {
        const TILE_AND_INT8: u32 = 0b11 << 24;
        let vectors = Avx512::detect()?;
        let present = __cpuid_count(7, 0).edx & TILE_AND_INT8 == TILE_AND_INT8;
        (present && ask_permission()).then_some(Self(vectors.gathering()))
    }

    pub fn run(self, kernel: impl Kernel) {
        self.0.run(kernel);
    }
}

/// Linux saves the registers only for a process that has asked.
fn ask_permission() -> bool {
    #[cfg(target_os = "linux")]
    {
        const ARCH_REQ_XCOMP_PERM: usize = 0x1023;
        const XFEATURE_XTILEDATA: usize = 18;
        // SAFETY: this request takes no pointers.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
    }
    #[cfg(not(target_os = "linux"))]
    false
}
