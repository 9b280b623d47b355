//! Blocks of 256 values, whose scales are small multiples of an f16.

use bytemuck::{Pod, Zeroable};

use super::{Block, centred, field, half, number, spread};
use crate::kernels::inputs::Biased;
use crate::simd::{Halves, Simd, Words};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q2K {
    scale: Halves,
    min: Halves,
    /// A nibble for `scale` and one for `min`, for every 16 codes.
    multipliers: [Words; 4],
    pairs: [Words; 16],
}

impl Block for Q2K {
    type Input = Biased;
    const RUNS: usize = 8;
    const SCALES: usize = 2;
    const HAS_MIN: bool = true;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        spread(&mut self.multipliers, lane, file);
        spread(&mut self.pairs, lane, &file[16..]);
        (self.scale[lane], self.min[lane]) = (half(&file[80..]), half(&file[82..]));
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        field(s, &self.pairs[run / 4 * 8 + quad], run % 4 * 2, 2, 0)
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, run: usize, part: usize) -> S::F {
        let multiplier = number(s, &self.multipliers[run / 2], run % 2 * 16 + part * 8, 4);
        s.mul(s.load_f16(&self.scale), s.to_float(multiplier))
    }

    #[inline(always)]
    fn min<S: Simd>(&self, s: S, run: usize, part: usize) -> S::F {
        let multiplier = number(s, &self.multipliers[run / 2], run % 2 * 16 + part * 8 + 4, 4);
        s.mul(s.sub(s.splat(0.0), s.load_f16(&self.min)), s.to_float(multiplier))
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q3K {
    scale: Halves,
    /// Six bits, less 32, for every 16 codes.
    multipliers: Sixes,
    third_bits: [Words; 8],
    pairs: [Words; 16],
}

impl Block for Q3K {
    type Input = Biased;
    const RUNS: usize = 8;
    const SCALES: usize = 2;
    const BIAS: i16 = 4;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        spread(&mut self.third_bits, lane, file);
        spread(&mut self.pairs, lane, &file[32..]);
        self.multipliers.pack(lane, |i| {
            (file[96 + i % 8] >> (i / 8 * 4) & 15) | (file[104 + i % 4] >> (i / 4 * 2) & 3) << 4
        });
        self.scale[lane] = half(&file[108..]);
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        let low = field(s, &self.pairs[run / 4 * 8 + quad], run % 4 * 2, 2, 0);
        s.or(low, field(s, &self.third_bits[quad], run, 1, 2))
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, run: usize, part: usize) -> S::F {
        s.mul(
            s.load_f16(&self.scale),
            s.sub(self.multipliers.get(s, 2 * run + part), s.splat(32.0)),
        )
    }
}

/// The 4- and 5-bit K-quants: `FIFTH` is 8 where there are fifth bits.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Large<const FIFTH: usize> {
    scale: Halves,
    min: Halves,
    /// Each run's 6-bit multipliers of `scale` and of `min`.
    multipliers: Sixes,
    fifth_bits: [Words; FIFTH],
    nibbles: [Words; 32],
}

pub type Q4K = Large<0>;
pub type Q5K = Large<8>;

// SAFETY: the fields are arrays of integers whose sizes are multiples of 32, so there is no padding.
unsafe impl<const FIFTH: usize> Zeroable for Large<FIFTH> {}
// SAFETY: as above.
unsafe impl<const FIFTH: usize> Pod for Large<FIFTH> {}

impl<const FIFTH: usize> Block for Large<FIFTH> {
    type Input = Biased;
    const RUNS: usize = 8;
    const BIAS: i16 = if FIFTH == 0 { 0 } else { 16 };
    const HAS_MIN: bool = true;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        (self.scale[lane], self.min[lane]) = (half(file), half(&file[2..]));
        self.multipliers.pack(lane, |index| {
            let (run, is_min) = (index / 2, index % 2);
            let first = file[4 + 4 * is_min + run % 4];
            let rest = (file[12 + run % 4] >> (4 * is_min) & 15) | (first >> 6 << 4);
            if run < 4 { first & 63 } else { rest }
        });
        spread(&mut self.fifth_bits, lane, &file[16..]);
        spread(&mut self.nibbles, lane, &file[16 + 4 * FIFTH..]);
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        let low = field(s, &self.nibbles[run / 2 * 8 + quad], run % 2 * 4, 4, 0);
        match self.fifth_bits.get(quad) {
            Some(bits) => s.or(low, field(s, bits, run, 1, 4)),
            None => low,
        }
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, run: usize, _part: usize) -> S::F {
        s.mul(s.load_f16(&self.scale), self.multipliers.get(s, 2 * run))
    }

    #[inline(always)]
    fn min<S: Simd>(&self, s: S, run: usize, _part: usize) -> S::F {
        let unit = s.sub(s.splat(0.0), s.load_f16(&self.min));
        centred(s, self, run, s.mul(unit, self.multipliers.get(s, 2 * run + 1)))
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q6K {
    scale: Halves,
    /// A signed byte for every 16 codes.
    multipliers: [Words; 4],
    high_bits: [Words; 16],
    nibbles: [Words; 32],
}

impl Block for Q6K {
    type Input = Biased;
    const RUNS: usize = 8;
    const SCALES: usize = 2;
    const BIAS: i16 = 32;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        spread(&mut self.nibbles, lane, file);
        spread(&mut self.high_bits, lane, &file[128..]);
        spread(&mut self.multipliers, lane, &file[192..]);
        self.scale[lane] = half(&file[208..]);
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        let (half, quarter) = (run / 4, run % 4);
        let low =
            field(s, &self.nibbles[half * 16 + quarter % 2 * 8 + quad], quarter / 2 * 4, 4, 0);
        s.or(low, field(s, &self.high_bits[half * 8 + quad], 2 * quarter, 2, 4))
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, run: usize, part: usize) -> S::F {
        let index = 2 * run + part;
        let top = s.shl(s.load_words(&self.multipliers[index / 4]), 24 - 8 * (index % 4) as u32);
        s.mul(s.load_f16(&self.scale), s.to_float(s.shr_signed(top, 24)))
    }
}

/// Sixteen 6-bit numbers in each lane: five to a word, and the last in the words' top bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
struct Sixes([Words; 3]);

impl Sixes {
    #[inline(always)]
    fn pack(&mut self, lane: usize, number: impl Fn(usize) -> u8) {
        for (w, word) in self.0.iter_mut().enumerate() {
            let five: u32 = (0..5).map(|i| u32::from(number(5 * w + i)) << (6 * i)).sum();
            word[lane] = five | (u32::from(number(15)) >> (4 - 2 * w) << 30);
        }
    }

    #[inline(always)]
    fn get<S: Simd>(&self, s: S, index: usize) -> S::F {
        if index < 15 {
            return s.to_float(number(s, &self.0[index / 5], 6 * (index % 5), 6));
        }
        let mut bits = s.splat_word(0);
        for word in &self.0 {
            bits = s.or(s.shl(bits, 2), s.shr(s.load_words(word), 30));
        }
        s.to_float(bits)
    }
}
