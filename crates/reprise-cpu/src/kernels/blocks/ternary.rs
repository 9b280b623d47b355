//! Blocks whose weights are -1, 0 or 1 times an f16 scale. Two bits also have room for 2.

use bytemuck::{Pod, Zeroable};

use super::{Block, Tuning, bits_by_quad, field, half, spread, word};
use crate::kernels::inputs::Biased;
use crate::simd::{Halves, Simd, Words};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q1_0 {
    scale: Halves,
    /// For each run. Bit `quad` of byte `i` belongs to code `4 * quad + i`.
    bits: [Words; 4],
}

impl Block for Q1_0 {
    type Input = Biased;
    const RUNS: usize = 4;
    const BIAS: i16 = 1;
    const TUNING: Tuning = Tuning::Unrolled;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        self.scale[lane] = half(file);
        for (bits, stored) in self.bits.iter_mut().zip(file[2..].chunks_exact(4)) {
            bits[lane] = bits_by_quad(word(stored));
        }
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        field(s, &self.bits[run], quad, 1, 1)
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, _run: usize, _part: usize) -> S::F {
        s.load_f16(&self.scale)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q2_0 {
    scale: Halves,
    /// Pair `quad` of byte `i` belongs to code `4 * quad + i` of sixteen.
    pairs: [Words; 4],
}

impl Block for Q2_0 {
    type Input = Biased;
    const RUNS: usize = 2;
    const BIAS: i16 = 1;
    const TUNING: Tuning = Tuning::Unrolled;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        self.scale[lane] = half(file);
        for (pairs, stored) in self.pairs.iter_mut().zip(file[2..].chunks_exact(4)) {
            // Two swaps transpose the word as four by four pairs.
            let swap = |bits: u32, mask: u32, distance: u32| {
                let difference = (bits ^ bits >> distance) & mask;
                bits ^ difference ^ difference << distance
            };
            pairs[lane] = swap(swap(word(stored), 0x00cc_00cc, 6), 0x0000_f0f0, 12);
        }
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        field(s, &self.pairs[2 * run + quad / 4], quad % 4 * 2, 2, 0)
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, _run: usize, _part: usize) -> S::F {
        s.load_f16(&self.scale)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TQ2_0 {
    scale: Halves,
    pairs: [Words; 16],
}

impl Block for TQ2_0 {
    type Input = Biased;
    const RUNS: usize = 8;
    const BIAS: i16 = 1;
    const TUNING: Tuning = Tuning::Unrolled;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        spread(&mut self.pairs, lane, file);
        self.scale[lane] = half(&file[64..]);
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        field(s, &self.pairs[run / 4 * 8 + quad], run % 4 * 2, 2, 0)
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, _run: usize, _part: usize) -> S::F {
        s.load_f16(&self.scale)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TQ1_0 {
    scale: Halves,
    /// Each byte is a fraction in base 3, less one half. Tripling it drops a digit, and keeps that form.
    fractions: [Words; 13],
}

impl Block for TQ1_0 {
    type Input = Biased;
    const RUNS: usize = 8;
    const BIAS: i16 = 1;
    const TUNING: Tuning = Tuning::Unrolled;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        spread(&mut self.fractions, lane, file);
        self.fractions.iter_mut().for_each(|fractions| fractions[lane] ^= 0x8080_8080);
        self.scale[lane] = half(&file[52..]);
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        let (index, digit) = match 8 * run + quad {
            ..40 => (quad, run),
            place @ 40..60 => (8 + place % 4, place / 4 - 10),
            place => (12, place - 60),
        };
        let mut rest = s.load_words(&self.fractions[index]);
        for _ in 0..digit {
            rest = s.add_bytes(s.add_bytes(rest, rest), rest);
        }
        s.thirds(rest)
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, _run: usize, _part: usize) -> S::F {
        s.load_f16(&self.scale)
    }
}
