//! AVX2 with FMA and F16C, and with AVX-VNNI or without: sixteen lanes are two registers.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Floats, Halves, Kernel, LANES, Signs, Simd, Words};

/// Only `detect` makes one. With `VNNI`, a dot product is one instruction.
#[derive(Clone, Copy, Debug)]
pub struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && (!VNNI || is_x86_feature_detected!("avxvnni"));
        present.then_some(Self(()))
    }

    /// # Safety
    /// The instructions must be present.
    #[inline(always)]
    pub unsafe fn assume() -> Self {
        Self(())
    }

    pub fn run<K: Kernel>(self, kernel: K) {
        if const { VNNI && K::USES_DOTS } {
            run_with!("avx2,fma,f16c,avxvnni", self, kernel)
        } else {
            run_with!("avx2,fma,f16c", Avx2::<false>(()), kernel)
        }
    }
}

/// Defines operations from what they do to register `i` of the two.
macro_rules! both_halves {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $out:ty = |$i:ident| $half:expr;)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        fn $name(self, $($arg: $type),*) -> $out {
            // SAFETY: `self` proves that the instructions are present, and none of them touches memory.
            cast(unsafe { [{ let $i = 0; $half }, { let $i = 1; $half }] })
        }
    )*};
}

type F = [__m256; 2];
type I = [__m256i; 2];

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type F = F;
    type I = I;

    const SIGNS: Signs = if VNNI { Signs::Raised } else { Signs::Opposed };
    // Without VNNI, each product needs a register on its way to the sum.
    const TOKENS: usize = if VNNI { 6 } else { 4 };

    both_halves! {
        fn splat(value: f32) -> F = |_i| _mm256_set1_ps(value);
        fn load(values: &Floats) -> F = |i| cast::<_, F>(*values)[i];
        fn load_f16(values: &Halves) -> F = |i| _mm256_cvtph_ps(cast::<_, [__m128i; 2]>(*values)[i]);
        fn load_bf16(values: &Halves) -> F =
            |i| _mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(cast::<_, [__m128i; 2]>(*values)[i]));
        fn load_i8(values: &[i8; LANES]) -> F = |i| {
            let eight = _mm_cvtsi64_si128(cast::<_, [i64; 2]>(*values)[i]);
            _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(eight))
        };
        fn load_fp8(values: &[u8; LANES]) -> F = |i| {
            let shifted = _mm256_slli_epi16::<7>(_mm256_cvtepi8_epi16(cast(*values)));
            let halves = _mm256_and_si256(shifted, _mm256_set1_epi16(!0x4000));
            _mm256_cvtph_ps(cast::<_, [__m128i; 2]>(halves)[i])
        };
        fn floats(a: F) -> Floats = |i| a[i];
        fn halves(a: F) -> Halves = |i| _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a[i]);

        fn add(a: F, b: F) -> F = |i| _mm256_add_ps(a[i], b[i]);
        fn sub(a: F, b: F) -> F = |i| _mm256_sub_ps(a[i], b[i]);
        fn mul(a: F, b: F) -> F = |i| _mm256_mul_ps(a[i], b[i]);
        fn div(a: F, b: F) -> F = |i| _mm256_div_ps(a[i], b[i]);
        fn fma(a: F, b: F, c: F) -> F = |i| _mm256_fmadd_ps(a[i], b[i], c[i]);
        fn max(a: F, b: F) -> F = |i| _mm256_max_ps(a[i], b[i]);
        fn min(a: F, b: F) -> F = |i| _mm256_min_ps(a[i], b[i]);
        fn swap(a: F, distance: usize) -> F = |i| match distance {
            1 => _mm256_permute_ps::<0b10_11_00_01>(a[i]),
            2 => _mm256_permute_ps::<0b01_00_11_10>(a[i]),
            4 => _mm256_permute2f128_ps::<1>(a[i], a[i]),
            _ => a[1 - i],
        };

        fn splat_word(word: u32) -> I = |_i| _mm256_set1_epi32(word as i32);
        fn load_words(words: &Words) -> I = |i| cast::<_, I>(*words)[i];
        fn words(a: I) -> Words = |i| a[i];
        fn add_words(a: I, b: I) -> I = |i| _mm256_add_epi32(a[i], b[i]);
        fn and(a: I, b: I) -> I = |i| _mm256_and_si256(a[i], b[i]);
        fn or(a: I, b: I) -> I = |i| _mm256_or_si256(a[i], b[i]);
        fn xor(a: I, b: I) -> I = |i| _mm256_xor_si256(a[i], b[i]);
        fn add_bytes(a: I, b: I) -> I = |i| _mm256_add_epi8(a[i], b[i]);
        fn thirds(a: I) -> I = |i| {
            let second = _mm256_cmpgt_epi8(a[i], _mm256_set1_epi8(-43));
            _mm256_abs_epi8(_mm256_add_epi8(second, _mm256_cmpgt_epi8(a[i], _mm256_set1_epi8(42))))
        };
        fn shl(a: I, bits: u32) -> I = |i| _mm256_sll_epi32(a[i], _mm_cvtsi32_si128(bits as i32));
        fn shr(a: I, bits: u32) -> I = |i| _mm256_srl_epi32(a[i], _mm_cvtsi32_si128(bits as i32));
        fn shr_signed(a: I, bits: u32) -> I =
            |i| _mm256_sra_epi32(a[i], _mm_cvtsi32_si128(bits as i32));
        fn look_up(table: [i8; 16], a: I) -> I = |i| _mm256_shuffle_epi8(cast([table; 2]), a[i]);

        fn round(a: F) -> I = |i| _mm256_cvtps_epi32(a[i]);
        fn to_float(a: I) -> F = |i| _mm256_cvtepi32_ps(a[i]);
        fn reinterpret(a: I) -> F = |i| a[i];

        // Without VNNI a lane is two 16-bit sums. They may wrap on the way, since the results fit.
        fn dot_start(bias: i16, compensation: [i16; 2]) -> I = |_i| {
            let (compensation, bias) = (_mm256_set1_epi32(cast(compensation)), _mm256_set1_epi16(bias));
            if VNNI { _mm256_madd_epi16(compensation, bias) } else { _mm256_mullo_epi16(compensation, bias) }
        };
        fn dot(sum: I, codes: I, inputs: u32) -> I = |i| {
            let inputs = _mm256_set1_epi32(inputs as i32);
            if const { VNNI } {
                _mm256_dpbusd_avx_epi32(sum[i], codes[i], inputs)
            } else {
                pin(_mm256_add_epi16(sum[i], _mm256_maddubs_epi16(codes[i], inputs)))
            }
        };
        fn dot_end(sum: I) -> I =
            |i| if VNNI { sum[i] } else { _mm256_madd_epi16(sum[i], _mm256_set1_epi16(1)) };
        fn wide_dot(sum: I, codes: I, inputs: u32) -> I = |i| {
            let inputs = _mm256_set1_epi32(inputs as i32);
            if const { VNNI } {
                _mm256_dpbusd_avx_epi32(sum[i], codes[i], inputs)
            } else {
                let products = _mm256_maddubs_epi16(codes[i], inputs);
                pin(_mm256_add_epi32(sum[i], _mm256_madd_epi16(products, _mm256_set1_epi16(1))))
            }
        };
    }

    #[inline(always)]
    fn gather<const N: usize>(self, table: &'static [u32; N], indices: [usize; LANES]) -> I {
        let halves: [[usize; 8]; 2] = cast(indices);
        // SAFETY: `self` proves that the instructions are present.
        unsafe { [gather_eight(table, halves[0]), gather_eight(table, halves[1])] }
    }

    #[inline(always)]
    fn transpose(self, rows: [&[u8; 32]; LANES]) -> [I; 8] {
        let mut columns = [self.splat_word(0); 8];
        for (half, rows) in rows.as_chunks::<8>().0.iter().enumerate() {
            for side in 0..2 {
                let four = |row: usize| cast::<_, [__m128i; 2]>(*rows[row])[side];
                // SAFETY: `self` proves that the instructions are present.
                let turned = unsafe {
                    let (a, b) =
                        (_mm256_set_m128i(four(4), four(0)), _mm256_set_m128i(four(5), four(1)));
                    let (c, d) =
                        (_mm256_set_m128i(four(6), four(2)), _mm256_set_m128i(four(7), four(3)));
                    let low = [_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d)];
                    let high = [_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d)];
                    [
                        _mm256_unpacklo_epi64(low[0], low[1]),
                        _mm256_unpackhi_epi64(low[0], low[1]),
                        _mm256_unpacklo_epi64(high[0], high[1]),
                        _mm256_unpackhi_epi64(high[0], high[1]),
                    ]
                };
                for (i, words) in turned.into_iter().enumerate() {
                    columns[4 * side + i][half] = words;
                }
            }
        }
        columns
    }

    #[inline(always)]
    fn bytes(self, a: I) -> [i8; LANES] {
        // SAFETY: `self` proves that the instructions are present.
        cast(unsafe {
            let shorts = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi32(a[0], a[1]));
            _mm_packs_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256::<1>(shorts))
        })
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}

/// Hides a running sum from the optimiser, which would regroup the additions and spill their terms.
#[inline]
#[target_feature(enable = "avx2")]
fn pin(mut sum: __m256i) -> __m256i {
    // SAFETY: the template is empty.
    unsafe {
        std::arch::asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags));
    }
    sum
}

/// Single loads are faster than the instruction for this on AMD, and on Intel with the microcode against Downfall.
///
/// # Safety
/// AVX2 must be present.
#[inline(always)]
unsafe fn gather_eight<const N: usize>(table: &'static [u32; N], indices: [usize; 8]) -> __m256i {
    // SAFETY: the caller vouches for the instructions.
    unsafe {
        let mut words = broadcast(table, indices[0]);
        macro_rules! blend {
            ($($lane:literal)*) => {
                $(words = _mm256_blend_epi32::<{ 1 << $lane }>(words, broadcast(table, indices[$lane]));)*
            };
        }
        blend!(1 2 3 4 5 6 7);
        words
    }
}

/// Hides the entry from the optimiser, which would turn a broadcast and a blend into an insertion, which is slower.
#[inline]
#[target_feature(enable = "avx2")]
fn broadcast<const N: usize>(table: &'static [u32; N], index: usize) -> __m256i {
    let mut entry = _mm256_set1_epi32(table[index % N] as i32);
    // SAFETY: the template is empty.
    unsafe {
        std::arch::asm!("/* {0} */", inout(ymm_reg) entry, options(pure, nomem, nostack, preserves_flags));
    }
    entry
}
