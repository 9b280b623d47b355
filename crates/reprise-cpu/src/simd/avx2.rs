//! AVX2 with FMA and F16C: sixteen lanes are two registers.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Floats, Halves, Kernel, LANES, Simd, Words};

/// Only [`Avx2::detect`] makes one.
#[derive(Clone, Copy, Debug)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        present.then_some(Self(()))
    }

    pub fn run(self, kernel: impl Kernel) {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled(s: Avx2, kernel: impl Kernel) {
            kernel.run(s);
        }
        // SAFETY: `self` proves that the features are present.
        unsafe { enabled(self, kernel) }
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

impl Simd for Avx2 {
    type F = F;
    type I = I;

    both_halves! {
        fn splat(value: f32) -> F = |_i| _mm256_set1_ps(value);
        fn load(values: &Floats) -> F = |i| cast::<_, F>(*values)[i];
        fn load_f16(values: &Halves) -> F = |i| _mm256_cvtph_ps(cast::<_, [__m128i; 2]>(*values)[i]);
        fn load_bf16(values: &Halves) -> F =
            |i| _mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(cast::<_, [__m128i; 2]>(*values)[i]));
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
        fn shl(a: I, bits: u32) -> I = |i| _mm256_sll_epi32(a[i], _mm_cvtsi32_si128(bits as i32));
        fn shr(a: I, bits: u32) -> I = |i| _mm256_srl_epi32(a[i], _mm_cvtsi32_si128(bits as i32));
        fn shr_signed(a: I, bits: u32) -> I =
            |i| _mm256_sra_epi32(a[i], _mm_cvtsi32_si128(bits as i32));

        fn round(a: F) -> I = |i| _mm256_cvtps_epi32(a[i]);
        fn to_float(a: I) -> F = |i| _mm256_cvtepi32_ps(a[i]);
        fn reinterpret(a: I) -> F = |i| a[i];

        // A lane is two 16-bit sums. They may wrap on the way, since the results fit.
        fn dot_start(bias: i16, debts: [i16; 2]) -> I =
            |_i| _mm256_mullo_epi16(_mm256_set1_epi32(cast(debts)), _mm256_set1_epi16(bias));
        fn dot(sum: I, codes: I, inputs: u32) -> I = |i| {
            let products = _mm256_maddubs_epi16(codes[i], _mm256_set1_epi32(inputs as i32));
            pin(_mm256_add_epi16(sum[i], products))
        };
        fn dot_end(sum: I) -> I = |i| _mm256_madd_epi16(sum[i], _mm256_set1_epi16(1));

        // `vpmaddubsw` wants one side unsigned, so the codes hand their signs to the inputs.
        fn signed_dot_start(_debts: [i16; 2]) -> I = |_i| _mm256_setzero_si256();
        fn signed_dot(sum: I, codes: I, inputs: u32) -> I = |i| {
            let inputs = _mm256_sign_epi8(_mm256_set1_epi32(inputs as i32), codes[i]);
            let products = _mm256_maddubs_epi16(_mm256_abs_epi8(codes[i]), inputs);
            pin(_mm256_add_epi32(sum[i], _mm256_madd_epi16(products, _mm256_set1_epi16(1))))
        };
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
