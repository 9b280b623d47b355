//! Blocks of 32 values with an f16 scale.

use bytemuck::{Pod, Zeroable};

use super::{Block, bits_by_quad, centred, field, half, spread, word};
use crate::kernels::inputs::{Biased, Signed};
use crate::simd::{Halves, Simd, Words};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q8_0 {
    pub scale: Halves,
    pub codes: [Words; 8],
}

impl Block for Q8_0 {
    type Input = Signed;
    const IS_UNPACKED: bool = true;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        self.scale[lane] = half(file);
        spread(&mut self.codes, lane, &file[2..]);
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, _run: usize, quad: usize) -> S::I {
        s.load_words(&self.codes[quad])
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, _run: usize, _part: usize) -> S::F {
        s.load_f16(&self.scale)
    }
}

/// The 4- and 5-bit types with 32 values: `MIN` and `FIFTH` say which fields there are.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Small<const MIN: usize, const FIFTH: usize> {
    scale: Halves,
    min: [Halves; MIN],
    /// Bit `quad` of byte `i` belongs to code `4 * quad + i`.
    fifth_bits: [Words; FIFTH],
    nibbles: [Words; 4],
}

pub type Q4_0 = Small<0, 0>;
pub type Q4_1 = Small<1, 0>;
pub type Q5_0 = Small<0, 1>;
pub type Q5_1 = Small<1, 1>;

// SAFETY: the fields are arrays of integers whose sizes are multiples of 32, so there is no padding.
unsafe impl<const MIN: usize, const FIFTH: usize> Zeroable for Small<MIN, FIFTH> {}
// SAFETY: as above.
unsafe impl<const MIN: usize, const FIFTH: usize> Pod for Small<MIN, FIFTH> {}

impl<const MIN: usize, const FIFTH: usize> Block for Small<MIN, FIFTH> {
    type Input = Biased;
    const BIAS: i16 = match (MIN, FIFTH) {
        (_, 1) => 16,
        (0, _) => 8,
        _ => 0,
    };
    const HAS_MIN: bool = MIN == 1;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        self.scale[lane] = half(file);
        if let Some(min) = self.min.first_mut() {
            min[lane] = half(&file[2..]);
        }
        let file = &file[2 + 2 * MIN..];
        if let Some(fifth_bits) = self.fifth_bits.first_mut() {
            fifth_bits[lane] = bits_by_quad(word(file));
        }
        spread(&mut self.nibbles, lane, &file[4 * FIFTH..]);
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, _run: usize, quad: usize) -> S::I {
        let low = field(s, &self.nibbles[quad % 4], quad / 4 * 4, 4, 0);
        match self.fifth_bits.first() {
            Some(bits) => s.or(low, field(s, bits, quad, 1, 4)),
            None => low,
        }
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, _run: usize, _part: usize) -> S::F {
        s.load_f16(&self.scale)
    }

    #[inline(always)]
    fn min<S: Simd>(&self, s: S, run: usize, _part: usize) -> S::F {
        match self.min.first() {
            Some(min) => centred(s, self, run, s.load_f16(min)),
            None => s.splat(0.0),
        }
    }
}
