//! NEON with the dot product extension, and with i8mm or without: sixteen lanes are four registers.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::cast;

use super::{Floats, Halves, Kernel, LANES, Signs, Simd, Words};

/// Only `detect` makes one. With `I8MM`, one instruction takes two tokens and two rows over eight codes.
#[derive(Clone, Copy, Debug)]
pub struct Neon<const I8MM: bool>(());

impl<const I8MM: bool> Neon<I8MM> {
    pub fn detect() -> Option<Self> {
        let present = is_aarch64_feature_detected!("dotprod")
            && (!I8MM || is_aarch64_feature_detected!("i8mm"));
        present.then_some(Self(()))
    }

    pub fn run<K: Kernel>(self, kernel: K) {
        if const { I8MM && K::USES_DOTS } {
            run_with!("neon,dotprod,i8mm", self, kernel)
        } else {
            run_with!("neon,dotprod", Neon::<false>(()), kernel)
        }
    }
}

/// Defines operations from what they do to register `i` of the four.
macro_rules! all_quarters {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $out:ty = |$i:ident| $quarter:expr;)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        fn $name(self, $($arg: $type),*) -> $out {
            // SAFETY: `self` proves that the instructions are present, and none of them touches memory.
            cast(unsafe {
                [{ let $i = 0; $quarter }, { let $i = 1; $quarter }, { let $i = 2; $quarter }, { let $i = 3; $quarter }]
            })
        }
    )*};
}

type F = [float32x4_t; 4];
type I = [uint32x4_t; 4];

impl<const I8MM: bool> Simd for Neon<I8MM> {
    type F = F;
    type I = I;

    const SIGNS: Signs = Signs::Plain;
    const TOKENS: usize = 4;
    const HAS_MATRIX_DOT: bool = I8MM;

    all_quarters! {
        fn splat(value: f32) -> F = |_i| vdupq_n_f32(value);
        fn load(values: &Floats) -> F = |i| cast::<_, F>(*values)[i];
        fn load_f16(values: &Halves) -> F = |i| widen(cast::<_, [uint16x4_t; 4]>(*values)[i]);
        fn load_bf16(values: &Halves) -> F = |i| vshll_n_u16::<16>(cast::<_, [uint16x4_t; 4]>(*values)[i]);
        fn load_i8(values: &[i8; LANES]) -> F = |i| {
            let eight = vmovl_s8(cast::<_, [int8x8_t; 2]>(*values)[i / 2]);
            vcvtq_f32_s32(if i % 2 == 0 { vmovl_s16(vget_low_s16(eight)) } else { vmovl_high_s16(eight) })
        };
        fn load_fp8(values: &[u8; LANES]) -> F = |i| {
            let shifted = vshll_n_s8::<7>(cast::<_, [int8x8_t; 2]>(*values)[i / 2]);
            widen(cast::<_, [uint16x4_t; 2]>(vandq_s16(shifted, vdupq_n_s16(!0x4000)))[i % 2])
        };
        fn floats(a: F) -> Floats = |i| a[i];
        fn halves(a: F) -> Halves = |i| narrow(a[i]);

        fn add(a: F, b: F) -> F = |i| vaddq_f32(a[i], b[i]);
        fn sub(a: F, b: F) -> F = |i| vsubq_f32(a[i], b[i]);
        fn mul(a: F, b: F) -> F = |i| vmulq_f32(a[i], b[i]);
        fn div(a: F, b: F) -> F = |i| vdivq_f32(a[i], b[i]);
        fn fma(a: F, b: F, c: F) -> F = |i| vfmaq_f32(c[i], a[i], b[i]);
        // `fmax` and `fmin` treat NaN and the zeros in another way.
        fn max(a: F, b: F) -> F = |i| vbslq_f32(vcgtq_f32(a[i], b[i]), a[i], b[i]);
        fn min(a: F, b: F) -> F = |i| vbslq_f32(vcltq_f32(a[i], b[i]), a[i], b[i]);
        fn swap(a: F, distance: usize) -> F = |i| match distance {
            1 => vrev64q_f32(a[i]),
            2 => vextq_f32::<2>(a[i], a[i]),
            _ => a[i ^ (distance / 4)],
        };

        fn splat_word(word: u32) -> I = |_i| vdupq_n_u32(word);
        fn load_words(words: &Words) -> I = |i| cast::<_, I>(*words)[i];
        fn words(a: I) -> Words = |i| a[i];
        fn add_words(a: I, b: I) -> I = |i| vaddq_u32(a[i], b[i]);
        fn and(a: I, b: I) -> I = |i| vandq_u32(a[i], b[i]);
        fn or(a: I, b: I) -> I = |i| vorrq_u32(a[i], b[i]);
        fn xor(a: I, b: I) -> I = |i| veorq_u32(a[i], b[i]);
        fn add_bytes(a: I, b: I) -> I = |i| vaddq_u8(cast(a[i]), cast(b[i]));
        fn thirds(a: I) -> I = |i| {
            let second = vshrq_n_u8::<7>(vcgtq_s8(cast(a[i]), vdupq_n_s8(-43)));
            vsubq_u8(second, vcgtq_s8(cast(a[i]), vdupq_n_s8(42)))
        };
        fn shl(a: I, bits: u32) -> I = |i| vshlq_u32(a[i], vdupq_n_s32(bits as i32));
        fn shr(a: I, bits: u32) -> I = |i| vshlq_u32(a[i], vdupq_n_s32(-(bits as i32)));
        fn shr_signed(a: I, bits: u32) -> I = |i| vshlq_s32(cast(a[i]), vdupq_n_s32(-(bits as i32)));
        fn look_up(table: [i8; 16], a: I) -> I = |i| vqtbl1q_s8(cast(table), cast(a[i]));

        fn round(a: F) -> I = |i| vcvtnq_s32_f32(a[i]);
        fn to_float(a: I) -> F = |i| vcvtq_f32_s32(cast(a[i]));
        fn reinterpret(a: I) -> F = |i| a[i];

        fn dot_start(bias: i16, compensation: [i16; 2]) -> I =
            |_i| vdupq_n_s32(i32::from(bias) * (i32::from(compensation[0]) + i32::from(compensation[1])));
        fn dot(sum: I, codes: I, inputs: u32) -> I = |i| sdot(sum[i], codes[i], inputs);
        fn dot_end(sum: I) -> I = |i| sum[i];
        fn wide_dot(sum: I, codes: I, inputs: u32) -> I = |i| sdot(sum[i], codes[i], inputs);
    }

    /// Of each two quads, the first gets all eight codes of two rows in four, and the second those of the others.
    #[inline(always)]
    fn arrange(self, mut codes: [I; 8]) -> [I; 8] {
        if const { I8MM } {
            for [first, second] in codes.as_chunks_mut().0 {
                for (a, b) in first.iter_mut().zip(second) {
                    // SAFETY: `self` proves that the instructions are present.
                    (*a, *b) = unsafe { (vzip1q_u32(*a, *b), vzip2q_u32(*a, *b)) };
                }
            }
        }
        codes
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn matrix_dot<const P: usize, const T: usize>(
        self,
        sums: &mut [[I; P]; T],
        codes: &[[I; P]],
        inputs: [&[u32]; T],
    ) {
        assert!(I8MM);
        // A token that has no partner is its own.
        let mut pairs = [[[self.splat_word(0); 2]; P]; T];
        let partner = |t: usize| (t + 1).min(T - 1);
        for t in (0..T).step_by(2) {
            for p in 0..P {
                pairs[t][p] = swap_corners([sums[t][p], sums[partner(t)][p]]);
            }
        }
        unrolled!(for step in 0..4 => {
            if let Some(codes) = codes.as_chunks::<2>().0.get(step) {
                for t in (0..T).step_by(2) {
                    let eight = |t: usize| inputs[t].as_chunks::<2>().0[step];
                    let both = cast([eight(t), eight(partner(t))]);
                    for p in 0..P {
                        for i in 0..8 {
                            let sum = &mut pairs[t][p][i % 2][i / 2];
                            // SAFETY: `self` proves that the instruction is present.
                            *sum = unsafe { smmla(*sum, both, codes[i % 2][p][i / 2]) };
                        }
                    }
                }
            }
        });
        for t in (0..T).step_by(2) {
            for p in 0..P {
                [sums[t][p], sums[partner(t)][p]] = swap_corners(pairs[t][p]);
            }
        }
    }

    #[inline(always)]
    fn bytes(self, a: I) -> [i8; LANES] {
        // SAFETY: `self` proves that the instructions are present.
        cast(unsafe {
            let shorts = [vuzp1q_u16(cast(a[0]), cast(a[1])), vuzp1q_u16(cast(a[2]), cast(a[3]))];
            vuzp1q_u8(cast(shorts[0]), cast(shorts[1]))
        })
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch never faults.
        unsafe {
            asm!("prfm pldl1keep, [{0}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
        }
    }
}

/// Turns two tokens' sums for four rows into two squares of two tokens by two rows, and back.
#[inline(always)]
fn swap_corners([mut first, mut second]: [I; 2]) -> [I; 2] {
    for (a, b) in first.iter_mut().zip(&mut second) {
        let (x, y) = (cast(*a), cast(*b));
        // SAFETY: every 64-bit Arm CPU has these.
        (*a, *b) = unsafe { (cast(vzip1q_u64(x, y)), cast(vzip2q_u64(x, y))) };
    }
    [first, second]
}

// These four have no stable intrinsic on integer registers. The products are not marked `pure`, or the optimiser
// would regroup them and spill their sums.

#[inline]
#[target_feature(enable = "neon,i8mm")]
fn smmla(mut square: uint32x4_t, inputs: uint32x4_t, codes: uint32x4_t) -> uint32x4_t {
    // SAFETY: it works on registers alone.
    unsafe {
        asm!(
            "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) square, in(vreg) inputs, in(vreg) codes,
            options(nomem, nostack, preserves_flags),
        );
    }
    square
}

#[inline]
#[target_feature(enable = "neon,dotprod")]
fn sdot(mut sum: uint32x4_t, codes: uint32x4_t, inputs: u32) -> uint32x4_t {
    // SAFETY: it works on registers alone.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[0]",
            inout(vreg) sum, in(vreg) codes, in(vreg) f32::from_bits(inputs),
            options(nomem, nostack, preserves_flags),
        );
    }
    sum
}

#[inline(always)]
fn widen(halves: uint16x4_t) -> float32x4_t {
    let floats;
    // SAFETY: it works on registers alone, and every 64-bit Arm CPU has it.
    unsafe {
        asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack));
    }
    floats
}

#[inline(always)]
fn narrow(floats: float32x4_t) -> uint16x4_t {
    let halves;
    // SAFETY: it works on registers alone, and every 64-bit Arm CPU has it.
    unsafe {
        asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) halves, in(vreg) floats, options(pure, nomem, nostack));
    }
    halves
}
