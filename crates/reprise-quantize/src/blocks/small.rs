//! The types with blocks of 32 values.
//!
//! Their scale follows from the block's extremes, as in any other file of these types. A search would take a few
//! percent off the error, but several times as long, and would move a model's perplexity either way.

use super::lanes::Lanes;
use super::{codes, pack, put_half};

type Block = [f32; 32];

pub(super) fn q8_0(block: &Block, out: &mut Vec<u8>) {
    let step = put_half(peak(block).abs() / 127.0, out);
    out.extend_from_slice(&codes(block, (step, 0.0), (-127.0, 127.0), 0));
}

/// Q4_0 and Q5_0. They have one more negative code than positive, so the peak takes that end.
pub(super) fn symmetric<const BITS: u8>(block: &Block, out: &mut Vec<u8>) {
    let bias = 1 << (BITS - 1);
    let lowest = -f32::from(bias);
    let step = put_half(peak(block) / lowest, out);
    put_codes::<BITS>(codes(block, (step, 0.0), (lowest, -lowest - 1.0), bias), out);
}

pub(super) fn q5_1(block: &Block, out: &mut Vec<u8>) {
    let (low, high) = extremes(block);
    let grid = (put_half((high - low) / 31.0, out), put_half(low, out));
    put_codes::<5>(codes(block, grid, (0.0, 31.0), 0), out);
}

#[inline(always)]
fn put_codes<const BITS: u8>(codes: [u8; 32], out: &mut Vec<u8>) {
    if BITS == 5 {
        let fifth = codes.iter().rev().fold(0, |bits, &code| bits << 1 | u32::from(code >> 4));
        out.extend_from_slice(&fifth.to_le_bytes());
    }
    pack::<16>(&codes, 0, 4, out);
}

/// The value of the largest magnitude.
#[inline(always)]
fn peak(block: &Block) -> f32 {
    let (low, high) = extremes(block);
    if high < -low { low } else { high }
}

#[inline(always)]
fn extremes(block: &Block) -> (f32, f32) {
    let rows = block.as_chunks().0;
    let [a, b, c, d] = [Lanes(rows[0]), Lanes(rows[1]), Lanes(rows[2]), Lanes(rows[3])];
    (a.min(b).min(c.min(d)).across(Lanes::min), a.max(b).max(c.max(d)).across(Lanes::max))
}
