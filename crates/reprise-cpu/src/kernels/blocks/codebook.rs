//! Blocks whose values come four or eight at a time from a codebook, as a nibble each.
//!
//! The nibble's top bit is free for the value's sign, and one table then gives its code. A run's signs lie in one word:
//! that of value `i` of group `g`, which has eight values, is bit `g` of the nibble that an entry has for `i`.

use bytemuck::{Pod, Zeroable};
use reprise_formats::codebooks::*;

use super::indices::Indices;
use super::{Block, Tuning, biased, bit_to_each_byte, field_of, half, number, spread, word};
use crate::kernels::inputs::Biased;
use crate::simd::{Halves, Simd, Words};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct IQ1S {
    scale: Halves,
    /// A nibble for each run: a multiplier of three bits, and the sign of the offset.
    extras: Words,
    indices: [Indices<11>; 32],
}

impl Block for IQ1S {
    type Input = Biased;
    const RUNS: usize = 8;
    const BIAS: i16 = 1;
    const HAS_MIN: bool = true;
    const TUNING: Tuning = Tuning::Compact;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        let extra = |run: usize| u32::from(half(&file[34 + 2 * run..]));
        self.scale[lane] = half(file);
        self.extras[lane] = (0..8).map(|run| extra(run) >> 12 << (4 * run)).sum();
        Indices::pack(&mut self.indices, lane, |i| {
            u32::from(file[2 + i]) | (extra(i / 4) >> (i % 4 * 3) & 7) << 8
        });
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        field_of(s, self.indices[4 * run + quad / 2].gather(s, &IQ1_S), quad % 2 * 4, 4, 0)
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, run: usize, _part: usize) -> S::F {
        odd_multiple(s, &self.scale, number(s, &self.extras, 4 * run, 3), 1.0)
    }

    #[inline(always)]
    fn min<S: Simd>(&self, s: S, run: usize, part: usize) -> S::F {
        let is_negative = s.to_float(number(s, &self.extras, 4 * run + 3, 1));
        s.mul(self.scale(s, run, part), s.fma(is_negative, s.splat(-0.25), s.splat(0.125)))
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct IQ1M {
    scale: Halves,
    /// With `low_bits`, a multiplier of three bits for every 16 codes.
    high_bits: Halves,
    low_bits: Words,
    /// The sign of each entry's offset.
    offsets: Words,
    indices: [Indices<11>; 32],
}

impl Block for IQ1M {
    type Input = Biased;
    const RUNS: usize = 8;
    const SCALES: usize = 2;
    const BIAS: i16 = 9;
    const TUNING: Tuning = Tuning::Compact;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        let extra = |i: usize| u32::from(file[32 + i / 2] >> (i % 2 * 4) & 15);
        self.offsets[lane] = (0..32).map(|i| extra(i) >> 3 << i).sum();
        Indices::pack(&mut self.indices, lane, |i| u32::from(file[i]) | (extra(i) & 7) << 8);
        let part = |i: usize| half(&file[48 + 2 * i..]);
        let multiplier = |i: usize| part(i / 4) >> (i % 4 * 3) & 7;
        self.scale[lane] = (0..4).map(|i| part(i) >> 12 << (4 * i)).sum();
        self.high_bits[lane] = (0..16).map(|i| multiplier(i) >> 2 << i).sum();
        self.low_bits[lane] = (0..16).map(|i| u32::from(multiplier(i) & 3) << (2 * i)).sum();
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        // In eighths, with the offset added or taken away.
        const TABLE: [i8; 16] = [-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7, 0, 0, 0, 0, 0];
        let group = 4 * run + quad / 2;
        let is_negative = s.shr_signed(s.shl(s.load_words(&self.offsets), 31 - group as u32), 31);
        let entry =
            s.or(self.indices[group].gather(s, &IQ1_S), s.and(is_negative, s.splat_word(TOP_BITS)));
        s.look_up(const { biased(TABLE, Self::BIAS) }, field_of(s, entry, quad % 2 * 4, 4, 0))
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, run: usize, part: usize) -> S::F {
        let high = number(s, &self.high_bits.map(u32::from), 2 * run + part, 1);
        let multiplier = s.or(number(s, &self.low_bits, 4 * run + 2 * part, 2), s.shl(high, 2));
        odd_multiple(s, &self.scale, multiplier, 0.125)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct IQ2XXS {
    scale: Halves,
    /// The top nibble is a multiplier, in place of the signs that parity gives.
    signs: [Words; 8],
    indices: [Indices<8>; 32],
}

impl Block for IQ2XXS {
    type Input = Biased;
    const RUNS: usize = 8;
    const BIAS: i16 = 64;
    const IS_WIDE: bool = true;
    const TUNING: Tuning = Tuning::Compact;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        self.scale[lane] = half(file);
        for (signs, stored) in self.signs.iter_mut().zip(file[2..].chunks_exact(8)) {
            signs[lane] = spread_sevens(word(&stored[4..]));
        }
        Indices::pack(&mut self.indices, lane, |i| file[2 + i / 4 * 8 + i % 4].into());
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        let entry = self.indices[4 * run + quad / 2].gather(s, &IQ2_XXS);
        eight_signed(
            s,
            const { signed(&IQ2_XXS_LEVELS, Self::BIAS) },
            entry,
            with_parity(s, &self.signs[run]),
            quad,
        )
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, run: usize, _part: usize) -> S::F {
        odd_multiple(s, &self.scale, number(s, &self.signs[run], 28, 4), 0.125)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct IQ2XS {
    scale: Halves,
    /// For the second half of each run.
    multipliers: Words,
    /// The top nibble is the first half's multiplier, in place of the signs that parity gives.
    signs: [Words; 8],
    indices: [Indices<9>; 32],
}

impl Block for IQ2XS {
    type Input = Biased;
    const RUNS: usize = 8;
    const SCALES: usize = 2;
    const BIAS: i16 = 64;
    const IS_WIDE: bool = true;
    const TUNING: Tuning = Tuning::Compact;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        let group = |i: usize| u32::from(half(&file[2 + 2 * i..]));
        self.scale[lane] = half(file);
        self.multipliers[lane] =
            (0..8).map(|run| u32::from(file[66 + run] >> 4) << (4 * run)).sum();
        for (run, signs) in self.signs.iter_mut().enumerate() {
            let sevens: u32 = (0..4).map(|i| group(4 * run + i) >> 9 << (7 * i)).sum();
            signs[lane] = spread_sevens(sevens | u32::from(file[66 + run]) << 28);
        }
        Indices::pack(&mut self.indices, lane, |i| group(i) & 511);
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        let entry = self.indices[4 * run + quad / 2].gather(s, &IQ2_XS);
        eight_signed(
            s,
            const { signed(&IQ2_XS_LEVELS, Self::BIAS) },
            entry,
            with_parity(s, &self.signs[run]),
            quad,
        )
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, run: usize, part: usize) -> S::F {
        let (words, from) =
            if part == 0 { (&self.signs[run], 28) } else { (&self.multipliers, 4 * run) };
        odd_multiple(s, &self.scale, number(s, words, from, 4), 0.125)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct IQ2S {
    scale: Halves,
    multipliers: [Words; 2],
    signs: [Words; 8],
    indices: [Indices<10>; 32],
}

impl Block for IQ2S {
    type Input = Biased;
    const RUNS: usize = 8;
    const SCALES: usize = 2;
    const BIAS: i16 = 64;
    const IS_WIDE: bool = true;
    const TUNING: Tuning = Tuning::Compact;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        self.scale[lane] = half(file);
        spread_signs(&mut self.signs, lane, &file[34..]);
        spread(&mut self.multipliers, lane, &file[74..]);
        let high = |i: usize| u32::from(file[66 + i / 4] >> (i % 4 * 2) & 3);
        Indices::pack(&mut self.indices, lane, |i| u32::from(file[2 + i]) | high(i) << 8);
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        let entry = self.indices[4 * run + quad / 2].gather(s, &IQ2_S);
        eight_signed(
            s,
            const { signed(&IQ2_S_LEVELS, Self::BIAS) },
            entry,
            s.load_words(&self.signs[run]),
            quad,
        )
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, run: usize, part: usize) -> S::F {
        odd_multiple(
            s,
            &self.scale,
            number(s, &self.multipliers[run / 4], run % 4 * 8 + 4 * part, 4),
            0.125,
        )
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct IQ3XXS {
    scale: Halves,
    /// The top nibble is a multiplier, in place of the signs that parity gives.
    signs: [Words; 8],
    indices: [Indices<8>; 64],
}

impl Block for IQ3XXS {
    type Input = Biased;
    const RUNS: usize = 8;
    const BIAS: i16 = 64;
    const IS_WIDE: bool = true;
    const TUNING: Tuning = Tuning::Compact;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        self.scale[lane] = half(file);
        for (signs, stored) in self.signs.iter_mut().zip(file[66..].chunks_exact(4)) {
            signs[lane] = spread_sevens(word(stored));
        }
        Indices::pack(&mut self.indices, lane, |i| file[2 + i].into());
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        let entry = self.indices[8 * run + quad].gather(s, &IQ3_XXS);
        four_signed(
            s,
            const { signed(&IQ3_XXS_LEVELS, Self::BIAS) },
            entry,
            with_parity(s, &self.signs[run]),
            quad,
        )
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, run: usize, _part: usize) -> S::F {
        odd_multiple(s, &self.scale, number(s, &self.signs[run], 28, 4), 0.25)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct IQ3S {
    scale: Halves,
    multipliers: Words,
    signs: [Words; 8],
    indices: [Indices<9>; 64],
}

impl Block for IQ3S {
    type Input = Biased;
    const RUNS: usize = 8;
    const BIAS: i16 = 16;
    const TUNING: Tuning = Tuning::Compact;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        self.scale[lane] = half(file);
        spread_signs(&mut self.signs, lane, &file[74..]);
        self.multipliers[lane] = word(&file[106..]);
        let high = |i: usize| u32::from(file[66 + i / 8] >> (i % 8) & 1);
        Indices::pack(&mut self.indices, lane, |i| u32::from(file[2 + i]) | high(i) << 8);
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        let entry = self.indices[8 * run + quad].gather(s, &IQ3_S);
        four_signed(
            s,
            const { signed(&IQ3_S_LEVELS, Self::BIAS) },
            entry,
            s.load_words(&self.signs[run]),
            quad,
        )
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, run: usize, _part: usize) -> S::F {
        odd_multiple(s, &self.scale, number(s, &self.multipliers, 4 * run, 4), 1.0)
    }
}

/// The top bit of every nibble.
const TOP_BITS: u32 = 0x8888_8888;

/// `scale * (2 * multiplier + 1) * unit`.
#[inline(always)]
fn odd_multiple<S: Simd>(s: S, scale: &Halves, multiplier: S::I, unit: f32) -> S::F {
    s.mul(s.load_f16(scale), s.fma(s.to_float(multiplier), s.splat(2.0 * unit), s.splat(unit)))
}

/// A quad's codes, from an entry of eight values.
#[inline(always)]
fn eight_signed<S: Simd>(s: S, table: [i8; 16], entry: S::I, signs: S::I, quad: usize) -> S::I {
    let signs = s.and(s.shl(signs, 3 - quad as u32 / 2), s.splat_word(TOP_BITS));
    s.look_up(table, field_of(s, s.or(entry, signs), quad % 2 * 4, 4, 0))
}

/// A quad's codes, from an entry of its own.
#[inline(always)]
fn four_signed<S: Simd>(s: S, table: [i8; 16], entry: S::I, signs: S::I, quad: usize) -> S::I {
    s.look_up(table, s.or(entry, field_of(s, signs, quad % 2 * 4 + quad / 2, 1, 3)))
}

/// Replaces the top nibble with the signs that make each group's number of negative ones even.
#[inline(always)]
fn with_parity<S: Simd>(s: S, signs: &Words) -> S::I {
    let stored = number(s, signs, 0, 28);
    let mut parity = stored;
    for distance in [16, 8, 4] {
        parity = s.xor(parity, s.shl(parity, distance));
    }
    s.or(stored, s.and(parity, s.splat_word(0xf000_0000)))
}

/// The levels from nibble 0 on, and their negatives from nibble 8 on.
const fn signed(levels: &[i8], bias: i16) -> [i8; 16] {
    let (mut table, mut i) = ([0; 16], 0);
    while i < levels.len() {
        (table[i], table[8 + i]) = (levels[i], -levels[i]);
        i += 1;
    }
    biased(table, bias)
}

/// Moves a group's signs to the lowest bits of its entry's nibbles.
#[inline(always)]
fn to_nibbles(signs: u32) -> u32 {
    bit_to_each_byte(signs) | bit_to_each_byte(signs >> 4) << 4
}

/// Packs a byte of signs for each group.
#[inline(always)]
fn spread_signs(signs: &mut [Words; 8], lane: usize, file: &[u8]) {
    for (signs, stored) in signs.iter_mut().zip(file.chunks_exact(4)) {
        signs[lane] = (0..4).map(|group| to_nibbles(stored[group].into()) << group).sum();
    }
}

/// Packs seven signs for each group, and keeps the top nibble.
#[inline(always)]
fn spread_sevens(stored: u32) -> u32 {
    let signs: u32 = (0..4).map(|group| to_nibbles(stored >> (7 * group) & 127) << group).sum();
    signs | stored & 0xf000_0000
}
