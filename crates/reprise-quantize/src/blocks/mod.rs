//! Writes values in the layouts that [`DType`] describes.

mod k_quants;
mod lanes;
mod search;
mod small;
#[cfg(test)]
mod tests;

use std::array;

use half::f16;
use reprise_formats::DType;

use lanes::byte;

/// The largest magnitude that can be encoded, as scales and minima are f16.
pub(crate) const LIMIT: f32 = f16::MAX.to_f32_const();

/// Encodes whole blocks of values that are within [`LIMIT`].
pub(crate) fn encode(dtype: DType, values: &[f32]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(values.len() / dtype.block_len() * dtype.block_bytes());
    let out = &mut bytes;
    let (short, long) = (values.as_chunks().0.iter(), values.as_chunks().0.iter());
    match dtype {
        DType::F16 => values.iter().for_each(|&value| put_half(value, out)),
        DType::Q8_0 => short.for_each(|block| small::q8_0(block, out)),
        DType::Q4_0 => short.for_each(|block| small::symmetric::<4>(block, out)),
        DType::Q5_0 => short.for_each(|block| small::symmetric::<5>(block, out)),
        DType::Q5_1 => short.for_each(|block| small::q5_1(block, out)),
        DType::Q4K => long.for_each(|block| k_quants::shifted::<4>(block, out)),
        DType::Q5K => long.for_each(|block| k_quants::shifted::<5>(block, out)),
        DType::Q6K => long.for_each(|block| k_quants::q6_k(block, out)),
        _ => unreachable!("no scheme converts to {dtype}"),
    }
    bytes
}

#[inline]
fn put_half(value: f32, out: &mut Vec<u8>) {
    out.extend_from_slice(&f16::from_f32(value).to_le_bytes());
}

/// Each value's `code` as a byte.
#[inline(never)] // Alone, its loop is vectorised.
fn codes<const N: usize>(values: &[f32; N], code: impl Fn(f32) -> f32) -> [u8; N] {
    let mut codes = [0; N];
    for (place, &value) in codes.iter_mut().zip(values) {
        *place = byte(code(value));
    }
    codes
}

/// Writes `width` bits of each code, from bit `from`. `N` codes fill the lowest bits of `N` bytes, the next `N` the
/// bits above those, and so on until the bytes are full.
#[inline(always)]
fn pack<const N: usize>(codes: &[u8], from: usize, width: usize, out: &mut Vec<u8>) {
    let bits = |code: u8| code >> from & ((1 << width) - 1);
    for rows in codes.as_chunks::<N>().0.chunks(8 / width) {
        let mut bytes = [0; N];
        for (n, row) in rows.iter().enumerate() {
            bytes = array::from_fn(|i| bytes[i] | bits(row[i]) << (n * width));
        }
        out.extend_from_slice(&bytes);
    }
}
