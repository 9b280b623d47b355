//! Plain Rust, one lane at a time: the oracle that the vector sets must equal.

use std::array::from_fn;

use half::f16;

use super::{Floats, Halves, Kernel, LANES, Signs, Simd, Words};

#[derive(Clone, Copy, Debug)]
pub struct Scalar;

impl Scalar {
    pub fn detect() -> Option<Self> {
        Some(Self)
    }

    #[inline(never)]
    pub fn run(self, kernel: impl Kernel) {
        kernel.run(self);
    }
}

/// Defines operations from what they do to lane `i`.
macro_rules! each_lane {
    (#[$inline:meta] $(fn $name:ident($($arg:ident: $type:ty),*) -> $out:ty = |$i:ident| $lane:expr;)*) => {$(
        #[$inline]
        fn $name(self, $($arg: $type),*) -> $out {
            from_fn(|$i| $lane)
        }
    )*};
}

impl Simd for Scalar {
    type F = Floats;
    type I = Words;

    const SIGNS: Signs = Signs::Plain;
    // Unrolling a tile would only slow the build.
    const TOKENS: usize = 1;

    each_lane! {
        #[inline]
        fn splat(value: f32) -> Floats = |_i| value;
        fn load(values: &Floats) -> Floats = |i| values[i];
        fn load_bf16(values: &Halves) -> Floats = |i| f32::from_bits(u32::from(values[i]) << 16);
        fn load_i8(values: &[i8; LANES]) -> Floats = |i| values[i].into();
        fn floats(a: Floats) -> Floats = |i| a[i];

        fn add(a: Floats, b: Floats) -> Floats = |i| a[i] + b[i];
        fn sub(a: Floats, b: Floats) -> Floats = |i| a[i] - b[i];
        fn mul(a: Floats, b: Floats) -> Floats = |i| a[i] * b[i];
        fn div(a: Floats, b: Floats) -> Floats = |i| a[i] / b[i];
        fn max(a: Floats, b: Floats) -> Floats = |i| if a[i] > b[i] { a[i] } else { b[i] };
        fn min(a: Floats, b: Floats) -> Floats = |i| if a[i] < b[i] { a[i] } else { b[i] };
        fn swap(a: Floats, distance: usize) -> Floats = |i| a[i ^ distance];

        fn splat_word(word: u32) -> Words = |_i| word;
        fn load_words(words: &Words) -> Words = |i| words[i];
        fn words(a: Words) -> Words = |i| a[i];
        fn bytes(a: Words) -> [i8; LANES] = |i| a[i] as i8;
        fn add_words(a: Words, b: Words) -> Words = |i| a[i].wrapping_add(b[i]);
        fn and(a: Words, b: Words) -> Words = |i| a[i] & b[i];
        fn or(a: Words, b: Words) -> Words = |i| a[i] | b[i];
        fn xor(a: Words, b: Words) -> Words = |i| a[i] ^ b[i];
        fn shl(a: Words, bits: u32) -> Words = |i| a[i] << bits;
        fn shr(a: Words, bits: u32) -> Words = |i| a[i] >> bits;
        fn shr_signed(a: Words, bits: u32) -> Words = |i| (a[i] as i32 >> bits) as u32;

        fn to_float(a: Words) -> Floats = |i| a[i] as i32 as f32;
        fn reinterpret(a: Words) -> Floats = |i| f32::from_bits(a[i]);

        fn dot_start(bias: i16, compensation: [i16; 2]) -> Words =
            |_i| (i32::from(bias) * (i32::from(compensation[0]) + i32::from(compensation[1]))) as u32;
        fn dot(sum: Words, codes: Words, inputs: u32) -> Words = |i| dot(sum[i], codes[i], inputs);
        fn dot_end(sum: Words) -> Words = |i| sum[i];
    }

    // On x86 these take many instructions for each lane. Inlined into every unrolled kernel, they would be most
    // of this crate's machine code, and of its build. Arm has single instructions for several of them.
    each_lane! {
        #[cfg_attr(target_arch = "x86_64", inline(never))]
        fn load_f16(values: &Halves) -> Floats = |i| f16::from_bits(values[i]).to_f32_const();
        fn load_fp8(values: &[u8; LANES]) -> Floats =
            |i| f16::from_bits(u16::from(values[i] & 0x80) << 8 | u16::from(values[i] & 0x7f) << 7).to_f32_const();
        fn add_bytes(a: Words, b: Words) -> Words =
            |i| u32::from_le_bytes(from_fn(|j| a[i].to_le_bytes()[j].wrapping_add(b[i].to_le_bytes()[j])));
        fn thirds(a: Words) -> Words =
            |i| u32::from_le_bytes(a[i].to_le_bytes().map(|byte| u8::from(byte as i8 > -43) + u8::from(byte as i8 > 42)));
        fn halves(a: Floats) -> Halves = |i| f16::from_f32_const(a[i]).to_bits();
        fn fma(a: Floats, b: Floats, c: Floats) -> Floats = |i| a[i].mul_add(b[i], c[i]);
        fn look_up(table: [i8; 16], a: Words) -> Words =
            |i| u32::from_le_bytes(a[i].to_le_bytes().map(|byte| table[usize::from(byte & 15)] as u8));
        fn round(a: Floats) -> Words = |i| a[i].round_ties_even() as i32 as u32;
        fn wide_dot(sum: Words, codes: Words, inputs: u32) -> Words = |i| dot(sum[i], codes[i], inputs);
    }

    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}
}

#[inline(always)]
fn dot(sum: u32, codes: u32, inputs: u32) -> u32 {
    let byte = |word: u32, i: u32| i32::from((word >> (8 * i)) as i8);
    let product = |i| byte(codes, i).wrapping_mul(byte(inputs, i)) as u32;
    (0..4).map(product).fold(sum, u32::wrapping_add)
}
