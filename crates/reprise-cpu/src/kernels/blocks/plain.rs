//! Blocks of 32 values with an f16 scale.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};

use super::{Block, bits_by_quad, centred, field, half, spread, word};
use crate::kernels::inputs::{Biased, Signed};
use crate::kernels::packing;
use crate::simd::{Halves, Isa, Kernel, LANES, Simd, Words};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q8_0 {
    scale: Halves,
    codes: [Words; 8],
}

impl Block for Q8_0 {
    type Input = Signed;
    const IS_UNPACKED: bool = true;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        self.scale[lane] = half(file);
        spread(&mut self.codes, lane, &file[2..]);
    }

    fn pack_panel(isa: Isa, file: &[u8], panel: &mut [Self]) {
        if file.len() == size_of_val(panel) {
            isa.run(PackBytes { file, panel });
        } else {
            packing::by_lanes(file, panel, Self::pack);
        }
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

/// Packs 16 rows of Q8_0.
struct PackBytes<'a> {
    file: &'a [u8],
    panel: &'a mut [Q8_0],
}

impl Kernel for PackBytes<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let (stored, len) = (self.file.as_chunks::<34>().0, self.panel.len());
        let rows: [_; LANES] = from_fn(|lane| &stored[lane * len..][..len]);
        for (index, block) in self.panel.iter_mut().enumerate() {
            let mut codes = [&[0; 32]; LANES];
            for lane in 0..LANES {
                let [low, high, rest @ ..] = &rows[lane][index];
                (block.scale[lane], codes[lane]) = (u16::from_le_bytes([*low, *high]), rest);
            }
            let quads = s.transpose(codes);
            for quad in 0..8 {
                block.codes[quad] = s.words(quads[quad]);
            }
        }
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
