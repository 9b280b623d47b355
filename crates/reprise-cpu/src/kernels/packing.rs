//! Packs whole panels of the largest types with vector instructions, since a model's first token waits for it.

use std::array::from_fn;

use super::blocks::Q8_0;
use crate::simd::{Halves, Kernel, LANES, Simd};

/// Packs 16 rows of Q8_0.
pub struct PackBytes<'a> {
    pub file: &'a [u8],
    pub panel: &'a mut [Q8_0],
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

/// Packs 16 rows of 16-bit values, each a multiple of 16 long.
pub struct PackHalves<'a> {
    pub file: &'a [u8],
    pub panel: &'a mut [Halves],
}

impl Kernel for PackHalves<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let (stored, squares) =
            (self.file.as_chunks::<32>().0, self.panel.as_chunks_mut::<LANES>().0);
        let rows: [_; LANES] = from_fn(|lane| &stored[lane * squares.len()..][..squares.len()]);
        for (index, columns) in squares.iter_mut().enumerate() {
            let mut values = [&[0; 32]; LANES];
            for lane in 0..LANES {
                values[lane] = &rows[lane][index];
            }
            let pairs = s.transpose(values);
            for pair in 0..8 {
                let words = s.words(pairs[pair]);
                columns[2 * pair] = words.map(|word| word as u16);
                columns[2 * pair + 1] = words.map(|word| (word >> 16) as u16);
            }
        }
    }
}
