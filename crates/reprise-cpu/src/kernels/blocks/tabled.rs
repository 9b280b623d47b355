//! Blocks whose nibbles choose from a table of unevenly spaced values.

use bytemuck::{Pod, Zeroable};
use reprise_formats::{IQ4_VALUES, MXFP4_VALUES};

use super::{Block, Tuning, biased, field, half, number, spread, word};
use crate::kernels::inputs::{Biased, Signed};
use crate::simd::{FP8_UNIT, Halves, Simd, Words};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct IQ4NL {
    scale: Halves,
    nibbles: [Words; 4],
}

impl Block for IQ4NL {
    type Input = Signed;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        self.scale[lane] = half(file);
        spread(&mut self.nibbles, lane, &file[2..]);
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, _run: usize, quad: usize) -> S::I {
        s.look_up(IQ4_VALUES, field(s, &self.nibbles[quad % 4], quad / 4 * 4, 4, 0))
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, _run: usize, _part: usize) -> S::F {
        s.load_f16(&self.scale)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct IQ4XS {
    scale: Halves,
    /// With `low_bits`, each run's 6-bit multiplier plus 32.
    high_bits: Halves,
    low_bits: Words,
    nibbles: [Words; 32],
}

impl Block for IQ4XS {
    type Input = Signed;
    const RUNS: usize = 8;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        self.scale[lane] = half(file);
        self.high_bits[lane] = half(&file[2..]);
        self.low_bits[lane] = word(&file[4..]);
        spread(&mut self.nibbles, lane, &file[8..]);
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        s.look_up(IQ4_VALUES, field(s, &self.nibbles[run * 4 + quad % 4], quad / 4 * 4, 4, 0))
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, run: usize, _part: usize) -> S::F {
        let high = number(s, &self.high_bits.map(u32::from), 2 * run, 2);
        let multiplier = s.to_float(s.or(number(s, &self.low_bits, 4 * run, 4), s.shl(high, 4)));
        s.mul(s.load_f16(&self.scale), s.sub(multiplier, s.splat(32.0)))
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct MXFP4 {
    exponents: [u8; 16],
    nibbles: [Words; 4],
}

impl Block for MXFP4 {
    type Input = Biased;
    const BIAS: i16 = 12;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        self.exponents[lane] = file[0];
        spread(&mut self.nibbles, lane, &file[1..]);
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, _run: usize, quad: usize) -> S::I {
        let table = const { biased(MXFP4_VALUES, Self::BIAS) };
        s.look_up(table, field(s, &self.nibbles[quad % 4], quad / 4 * 4, 4, 0))
    }

    /// `2^(exponent - 128)`. The exponent 0 gives 0, which is off by less than 10^-38.
    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, _run: usize, _part: usize) -> S::F {
        let doubled = s.shl(s.load_words(&self.exponents.map(u32::from)), 23);
        s.mul(s.reinterpret(doubled), s.splat(0.5))
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct NVFP4 {
    /// In FP8, for every 16 codes.
    scales: [[u8; 16]; 4],
    nibbles: [Words; 8],
}

impl Block for NVFP4 {
    type Input = Biased;
    const RUNS: usize = 2;
    const SCALES: usize = 2;
    const BIAS: i16 = 12;
    const TUNING: Tuning = Tuning::Unrolled;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        for (scales, &scale) in self.scales.iter_mut().zip(file) {
            // FP8's NaN stands for 0, and there is no sign.
            scales[lane] = if scale == 0x7f { 0 } else { scale & 0x7f };
        }
        spread(&mut self.nibbles, lane, &file[4..]);
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        let nibbles = &self.nibbles[run * 4 + quad / 4 * 2 + quad % 2];
        s.look_up(
            const { biased(MXFP4_VALUES, Self::BIAS) },
            field(s, nibbles, quad / 2 % 2 * 4, 4, 0),
        )
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, run: usize, part: usize) -> S::F {
        s.mul(s.load_fp8(&self.scales[2 * run + part]), s.splat(FP8_UNIT / 2.0))
    }
}
