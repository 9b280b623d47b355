//! The types with blocks of 32 values.
//!
//! Their scale follows from the block's extremes, and halves round as in llama.cpp, so the weights equal those of its
//! files. A search would take 5% off the error, but several times as long, and would move perplexity either way.

use super::lanes::{Lanes, clamp, floor, inverse};
use super::{codes, pack, put_half};

type Block = [f32; 32];

pub(super) fn q8_0(block: &Block, out: &mut Vec<u8>) {
    let step = peak(block).abs() / 127.0;
    let inverse = inverse(step);
    put_half(step, out);
    out.extend_from_slice(&codes(block, |it| floor(it.abs() * inverse + 0.5).copysign(it)));
}

/// Q4_0 and Q5_0. They have one more negative code than positive, so the peak takes that end.
pub(super) fn symmetric<const BITS: u8>(block: &Block, out: &mut Vec<u8>) {
    let zero = f32::from(1_u8 << (BITS - 1));
    let step = peak(block) / -zero;
    let inverse = inverse(step);
    put_half(step, out);
    put_codes::<BITS>(block, |value| value * inverse + (zero + 0.5), out);
}

pub(super) fn q5_1(block: &Block, out: &mut Vec<u8>) {
    let (low, high) = extremes(block);
    let step = (high - low) / 31.0;
    let inverse = inverse(step);
    put_half(step, out);
    put_half(low, out);
    put_codes::<5>(block, |value| (value - low) * inverse + 0.5, out);
}

/// A value's code is the whole part of its `place`.
#[inline(always)]
fn put_codes<const BITS: u8>(block: &Block, place: impl Fn(f32) -> f32, out: &mut Vec<u8>) {
    let codes =
        codes(block, |value| floor(clamp(place(value), (0.0, f32::from((1_u8 << BITS) - 1)))));
    if BITS == 5 {
        let fifth = codes.iter().rev().fold(0, |bits, &code| bits << 1 | u32::from(code >> 4));
        out.extend_from_slice(&fifth.to_le_bytes());
    }
    pack::<16>(&codes, 0, 4, out);
}

/// The first value of the largest magnitude.
#[inline(always)]
fn peak(block: &Block) -> f32 {
    let (low, high) = extremes(block);
    if high == -low {
        return block.iter().copied().find(|value| value.abs() == high).unwrap_or(high);
    }
    if high < -low { low } else { high }
}

#[inline(always)]
fn extremes(block: &Block) -> (f32, f32) {
    let rows = block.as_chunks().0;
    let [a, b, c, d] = [Lanes(rows[0]), Lanes(rows[1]), Lanes(rows[2]), Lanes(rows[3])];
    (a.min(b).min(c.min(d)).across(Lanes::min), a.max(b).max(c.max(d)).across(Lanes::max))
}
