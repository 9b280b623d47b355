//! AVX-512, with VNNI or without: sixteen lanes are one register.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::avx2::Avx2;
use super::{Floats, Halves, Kernel, LANES, Signs, Simd, Words};

/// Only `detect` makes one. With `VNNI`, a dot product is one instruction.
#[derive(Clone, Copy, Debug)]
pub struct Avx512<const VNNI: bool> {
    gathers_fast: bool,
}

impl<const VNNI: bool> Avx512<VNNI> {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && (!VNNI || is_x86_feature_detected!("avx512vnni"));
        present.then_some(Self { gathers_fast: false })
    }

    /// For CPUs whose gather instruction beats single loads.
    pub fn gathering(self) -> Self {
        Self { gathers_fast: true }
    }

    pub fn run<K: Kernel>(self, kernel: K) {
        if const { VNNI && K::USES_DOTS } {
            run_with!("avx512f,avx512bw,avx512vnni", self, kernel)
        } else {
            run_with!("avx512f,avx512bw", Avx512::<false> { gathers_fast: false }, kernel)
        }
    }
}

macro_rules! operations {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $out:ty = $value:expr;)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        fn $name(self, $($arg: $type),*) -> $out {
            // SAFETY: `self` proves that the instructions are present, and none of them can fault.
            unsafe { $value }
        }
    )*};
}

type F = __m512;
type I = __m512i;

impl<const VNNI: bool> Simd for Avx512<VNNI> {
    type F = F;
    type I = I;

    const SIGNS: Signs = if VNNI { Signs::Raised } else { Signs::Opposed };
    const TOKENS: usize = if VNNI { 6 } else { 4 };
    const PANELS: usize = 2;

    operations! {
        fn splat(value: f32) -> F = _mm512_set1_ps(value);
        fn load(values: &Floats) -> F = cast(*values);
        // `_mm512_cvtph_ps` suppresses exceptions, and that form of the instruction cannot read from memory.
        fn load_f16(values: &Halves) -> F = _mm512_cvt_roundph_ps::<_MM_FROUND_CUR_DIRECTION>(cast(*values));
        fn load_bf16(values: &Halves) -> F =
            cast(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(cast(*values))));
        fn load_i8(values: &[i8; LANES]) -> F = _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(cast(*values)));
        fn load_fp8(values: &[u8; LANES]) -> F = {
            let shifted = _mm256_slli_epi16::<7>(_mm256_cvtepi8_epi16(cast(*values)));
            _mm512_cvtph_ps(_mm256_and_si256(shifted, _mm256_set1_epi16(!0x4000)))
        };
        fn floats(a: F) -> Floats = cast(a);
        fn halves(a: F) -> Halves = cast(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a));

        fn add(a: F, b: F) -> F = _mm512_add_ps(a, b);
        fn sub(a: F, b: F) -> F = _mm512_sub_ps(a, b);
        fn mul(a: F, b: F) -> F = _mm512_mul_ps(a, b);
        fn div(a: F, b: F) -> F = _mm512_div_ps(a, b);
        fn fma(a: F, b: F, c: F) -> F = _mm512_fmadd_ps(a, b, c);
        fn max(a: F, b: F) -> F = _mm512_max_ps(a, b);
        fn min(a: F, b: F) -> F = _mm512_min_ps(a, b);
        fn swap(a: F, distance: usize) -> F = {
            let lanes: Words = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
            _mm512_permutexvar_ps(_mm512_xor_si512(cast(lanes), _mm512_set1_epi32(distance as i32)), a)
        };

        fn splat_word(word: u32) -> I = _mm512_set1_epi32(word as i32);
        fn load_words(words: &Words) -> I = cast(*words);
        fn words(a: I) -> Words = cast(a);
        fn bytes(a: I) -> [i8; LANES] = cast(_mm512_cvtsepi32_epi8(a));
        fn add_words(a: I, b: I) -> I = _mm512_add_epi32(a, b);
        fn and(a: I, b: I) -> I = _mm512_and_si512(a, b);
        fn or(a: I, b: I) -> I = _mm512_or_si512(a, b);
        fn xor(a: I, b: I) -> I = _mm512_xor_si512(a, b);
        fn add_bytes(a: I, b: I) -> I = _mm512_add_epi8(a, b);
        fn thirds(a: I) -> I = {
            let second = _mm512_maskz_set1_epi8(_mm512_cmpgt_epi8_mask(a, _mm512_set1_epi8(-43)), 1);
            _mm512_mask_add_epi8(second, _mm512_cmpgt_epi8_mask(a, _mm512_set1_epi8(42)), second, second)
        };
        fn shl(a: I, bits: u32) -> I = _mm512_sll_epi32(a, _mm_cvtsi32_si128(bits as i32));
        fn shr(a: I, bits: u32) -> I = _mm512_srl_epi32(a, _mm_cvtsi32_si128(bits as i32));
        fn shr_signed(a: I, bits: u32) -> I = _mm512_sra_epi32(a, _mm_cvtsi32_si128(bits as i32));
        fn look_up(table: [i8; 16], a: I) -> I = _mm512_shuffle_epi8(cast([table; 4]), a);

        fn round(a: F) -> I = _mm512_cvtps_epi32(a);
        fn to_float(a: I) -> F = _mm512_cvtepi32_ps(a);
        fn reinterpret(a: I) -> F = cast(a);

        // Without VNNI a lane is two 16-bit sums. They may wrap on the way, since the results fit.
        fn dot_start(bias: i16, compensation: [i16; 2]) -> I = {
            let (compensation, bias) = (_mm512_set1_epi32(cast(compensation)), _mm512_set1_epi16(bias));
            if VNNI { _mm512_madd_epi16(compensation, bias) } else { _mm512_mullo_epi16(compensation, bias) }
        };
        fn dot(sum: I, codes: I, inputs: u32) -> I = {
            let inputs = _mm512_set1_epi32(inputs as i32);
            if const { VNNI } {
                _mm512_dpbusd_epi32(sum, codes, inputs)
            } else {
                pin(_mm512_add_epi16(sum, _mm512_maddubs_epi16(codes, inputs)))
            }
        };
        fn dot_end(sum: I) -> I = if VNNI { sum } else { _mm512_madd_epi16(sum, _mm512_set1_epi16(1)) };
        fn wide_dot(sum: I, codes: I, inputs: u32) -> I = {
            let inputs = _mm512_set1_epi32(inputs as i32);
            if const { VNNI } {
                _mm512_dpbusd_epi32(sum, codes, inputs)
            } else {
                let products = _mm512_maddubs_epi16(codes, inputs);
                pin(_mm512_add_epi32(sum, _mm512_madd_epi16(products, _mm512_set1_epi16(1))))
            }
        };

        fn prefetch(address: *const u8) -> () = _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }

    #[inline(always)]
    fn transpose(self, rows: [&[u8; 32]; LANES]) -> [I; 8] {
        // SAFETY: whatever has AVX-512 has AVX2.
        cast(unsafe { Avx2::<false>::assume() }.transpose(rows))
    }

    #[inline(always)]
    fn gather<const N: usize>(self, table: &'static [u32; N], indices: [usize; LANES]) -> I {
        // SAFETY: whatever has AVX-512 has AVX2.
        cast(unsafe { Avx2::<false>::assume() }.gather(table, indices))
    }

    #[inline(always)]
    fn gather_at_once<const BITS: usize, const N: usize>(
        self,
        table: &'static [u32; N],
        indices: &[[u8; BITS]; 2],
    ) -> Option<I> {
        if !VNNI || !self.gathers_fast {
            return None;
        }
        // Each lane takes the two 16-bit words in which its index lies, and shifts it down.
        let (pairs, shifts) = const {
            let (mut pairs, mut shifts, mut lane) = ([[0_u16; 2]; LANES], [0_u32; LANES], 0);
            while lane < LANES {
                let word = (lane * BITS / 16) as u16;
                (pairs[lane], shifts[lane]) = ([word, word + 1], (lane * BITS % 16) as u32);
                lane += 1;
            }
            (pairs, shifts)
        };
        // SAFETY: `self` proves that the instructions are present. The masks keep to `indices` and to `table`.
        Some(unsafe {
            let packed = _mm512_maskz_loadu_epi8((1 << (2 * BITS)) - 1, indices.as_ptr().cast());
            let lanes =
                _mm512_srlv_epi32(_mm512_permutexvar_epi16(cast(pairs), packed), cast(shifts));
            let lanes = self.and(lanes, self.splat_word(N as u32 - 1));
            _mm512_i32gather_epi32::<4>(lanes, table.as_ptr().cast())
        })
    }
}

/// Hides a running sum from the optimiser, which would regroup the additions and spill their terms.
#[inline]
#[target_feature(enable = "avx512f")]
fn pin(mut sum: I) -> I {
    // SAFETY: the template is empty.
    unsafe {
        std::arch::asm!("/* {0} */", inout(zmm_reg) sum, options(nomem, nostack, preserves_flags));
    }
    sum
}
