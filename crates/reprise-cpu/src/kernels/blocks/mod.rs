//! Each quantised type's block for 16 rows, as large as in the file but with a row in each lane.
//!
//! To the kernels every type is the same: runs of 32 integer codes, with `weight = (code - BIAS) * scale + min`.

mod codebook;
mod indices;
mod k_quants;
mod plain;
mod tabled;
mod ternary;

use bytemuck::Pod;

pub use self::codebook::{IQ1M, IQ1S, IQ2S, IQ2XS, IQ2XXS, IQ3S, IQ3XXS};
pub use self::k_quants::{Q2K, Q3K, Q4K, Q5K, Q6K};
pub use self::plain::{Q4_0, Q4_1, Q5_0, Q5_1, Q8_0};
pub use self::tabled::{IQ4NL, IQ4XS, MXFP4, NVFP4};
pub use self::ternary::{Q1_0, Q2_0, TQ1_0, TQ2_0};
use super::inputs::Input;
use super::packing;
use crate::simd::{Isa, Simd, Words};

/// How much machine code a type gets, on each instruction set. Each has a loop for one token and one for any number.
pub enum Tuning {
    /// There are also loops for two, three and four tokens.
    Full,
    /// The loop for one token is unrolled over a block's runs.
    Unrolled,
    /// Unpacking takes most of the time, so nothing more would pay.
    Compact,
}

/// A block of 16 rows.
pub trait Block: Pod {
    /// The form of the inputs that its codes meet.
    type Input: Input;
    /// Runs of 32 codes in the block.
    const RUNS: usize = 1;
    /// Parts of a run, each with a scale and a minimum of its own.
    const SCALES: usize = 1;
    /// Centres the codes, so that half of a scale's products fit 16 bits.
    const BIAS: i16 = 0;
    /// Its codes are bytes already.
    const IS_UNPACKED: bool = false;
    const HAS_MIN: bool = false;
    /// Its codes have seven bits, so their products need 32-bit sums. Its bias is a power of two.
    const IS_WIDE: bool = false;
    const TUNING: Tuning = Tuning::Full;

    /// Fills one lane from a block as the file stores it.
    fn pack(&mut self, lane: usize, file: &[u8]);
    /// Fills a panel from up to 16 rows.
    fn pack_panel(_isa: Isa, file: &[u8], panel: &mut [Self]) {
        packing::by_lanes(file, panel, Self::pack);
    }
    /// Codes `4 * quad..4 * quad + 4` of a run, one to a byte.
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I;
    /// In a sound file it is at most 2^104, with at most 22 significant bits. Anchored sums rely on that.
    fn scale<S: Simd>(&self, s: S, run: usize, part: usize) -> S::F;
    #[inline(always)]
    fn min<S: Simd>(&self, s: S, _run: usize, _part: usize) -> S::F {
        s.splat(0.0)
    }
}

/// Moves `width` bits of every byte from bit `from` to bit `to`, and clears the rest.
#[inline(always)]
fn field<S: Simd>(s: S, words: &Words, from: usize, width: usize, to: usize) -> S::I {
    field_of(s, s.load_words(words), from, width, to)
}

#[inline(always)]
fn field_of<S: Simd>(s: S, words: S::I, from: usize, width: usize, to: usize) -> S::I {
    let moved = if from >= to {
        s.shr(words, (from - to) as u32)
    } else {
        s.shl(words, (to - from) as u32)
    };
    s.and(moved, s.splat_word((((1 << width) - 1) << to) * 0x0101_0101))
}

/// Bits `from..from + width` of every word, as a number.
#[inline(always)]
fn number<S: Simd>(s: S, words: &Words, from: usize, width: usize) -> S::I {
    s.and(s.shr(s.load_words(words), from as u32), s.splat_word((1 << width) - 1))
}

/// The minimum that goes with codes less their bias.
#[inline(always)]
fn centred<S: Simd, B: Block>(s: S, block: &B, run: usize, min: S::F) -> S::F {
    match B::BIAS {
        0 => min,
        bias => s.fma(block.scale(s, run, 0), s.splat(bias.into()), min),
    }
}

#[inline(always)]
fn spread<const N: usize>(words: &mut [Words; N], lane: usize, file: &[u8]) {
    for (words, bytes) in words.iter_mut().zip(file[..4 * N].chunks_exact(4)) {
        words[lane] = word(bytes);
    }
}

#[inline(always)]
fn half(bytes: &[u8]) -> u16 {
    u16::from_le_bytes([bytes[0], bytes[1]])
}

#[inline(always)]
fn word(bytes: &[u8]) -> u32 {
    u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
}

/// Moves bit `4 * quad + i` to bit `quad` of byte `i`.
#[inline(always)]
fn bits_by_quad(bits: u32) -> u32 {
    (0..8).map(|quad| bit_to_each_byte(bits >> (4 * quad)) << quad).sum()
}

/// Moves the lowest four bits to the bottoms of four bytes.
#[inline(always)]
fn bit_to_each_byte(bits: u32) -> u32 {
    ((bits & 15) * 0x0020_4081) & 0x0101_0101
}

/// A table for [`Simd::look_up`] whose entries are raised by `bias`.
const fn biased(mut table: [i8; 16], bias: i16) -> [i8; 16] {
    let mut i = 0;
    while i < 16 {
        table[i] += bias as i8;
        i += 1;
    }
    table
}
