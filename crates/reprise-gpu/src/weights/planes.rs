//! Codes as bit planes. A block starts with a word for each of a panel's rows, if its type has *wide* scales. Each of its runs
//! then has, for those rows, the planes that make up its bits (bytes, or nibbles, pairs and single bits) and 16 bits of *narrow*
//! scales. shaders/products/planes.wgsl reads them.

use std::array::from_fn;

use reprise_formats::DType;

use crate::kernels::shared::{Format, PANEL_ROWS};

/// Puts one of the `file`'s blocks in a lane of a block of zeros.
pub fn pack(dtype: DType, format: Format, file: &[u8], lane: usize, block: &mut [u32]) {
    let (wide_words, runs) = block.split_at_mut(format.wide_words);
    wide_words.get_mut(lane).into_iter().for_each(|word| *word = wide(dtype, file));
    for (run, planes) in runs.chunks_exact_mut(format.run_words).enumerate() {
        let (planes, narrow_words) = planes.split_at_mut(PANEL_ROWS * format.bits);
        spread(codes(dtype, file, run), format.bits, lane, planes);
        if let Some(pair) = narrow_words.get_mut(lane / 2) {
            *pair |= u32::from(u16::from_le_bytes(narrow(dtype, file, run))) << (lane % 2 * 16);
        }
    }
}

fn spread(quads: Quads, bits: usize, lane: usize, mut planes: &mut [u32]) {
    let mut put = |words: &[u32]| {
        let plane = planes.split_off_mut(..PANEL_ROWS * words.len()).expect("a plane fits");
        plane[lane * words.len()..][..words.len()].copy_from_slice(words);
    };
    if bits == 8 {
        quads.chunks(4).for_each(&mut put);
    }
    if bits & 4 != 0 {
        put(&from_fn::<_, 4, _>(|i| field(quads[i], 0, 4) | field(quads[i + 4], 0, 4) << 4));
    }
    if bits & 2 != 0 {
        let pairs =
            |first: usize| (0..4).map(|i| field(quads[first + i], bits & 4, 2) << (2 * i)).sum();
        put(&[pairs(0), pairs(4)]);
    }
    if bits & 1 != 0 {
        put(&[(0..8).map(|i| field(quads[i], bits & 6, 1) << i).sum()]);
    }
}

/// A run's codes, in order.
fn codes(dtype: DType, file: &[u8], run: usize) -> Quads {
    let bits = |at: usize, from, width| from_fn(|i| field(word(file, at + 4 * i), from, width));
    let nibbles = |at: usize| from_fn(|i| field(word(file, at + i % 4 * 4), i / 4 * 4, 4));
    let join = |low: Quads, high: Quads, to: usize| from_fn(|i| low[i] | high[i] << to);
    // The product moves a nibble's four bits to the bottoms of four bytes.
    let fifth_bits = |at| from_fn(|i| field((word(file, at) >> (4 * i) & 15) * 0x0020_4081, 0, 1));
    let pairs = |at: usize| bits(at + run / 4 * 32, run % 4 * 2, 2);
    match dtype {
        DType::Q4_0 | DType::IQ4NL => nibbles(2),
        DType::Q4_1 => nibbles(4),
        DType::Q5_0 => join(nibbles(6), fifth_bits(2), 4),
        DType::Q5_1 => join(nibbles(8), fifth_bits(4), 4),
        DType::MXFP4 => nibbles(1),
        DType::IQ4XS => nibbles(8 + 16 * run),
        DType::Q2K => pairs(16),
        DType::Q3K => join(pairs(32), bits(0, run, 1), 2),
        DType::Q4K => bits(16 + run / 2 * 32, run % 2 * 4, 4),
        DType::Q5K => join(bits(48 + run / 2 * 32, run % 2 * 4, 4), bits(16, run, 1), 4),
        DType::Q6K => join(bits(run / 4 * 64 + run % 2 * 32, run % 4 / 2 * 4, 4), pairs(128), 4),
        DType::Q8_0 => bits(2, 0, 8),
        dtype => unreachable!("{dtype} has no layout of codes"),
    }
}

fn wide(dtype: DType, file: &[u8]) -> u32 {
    match dtype {
        DType::Q2K => word(file, 80),
        DType::Q3K | DType::Q6K => word(file, file.len() - 4) >> 16,
        DType::IQ4XS => word(file, 0) & 0xffff,
        _ => word(file, 0),
    }
}

fn narrow(dtype: DType, file: &[u8], run: usize) -> [u8; 2] {
    let six_bits = |low: u8, high: u8| (low & 15 | (high & 3) << 4).wrapping_sub(32);
    from_fn(|half| {
        let i = 2 * run + half;
        match dtype {
            DType::Q2K => file[i],
            DType::Q3K => {
                six_bits(file[96 + i % 8] >> (i / 8 * 4), file[104 + i % 4] >> (i / 4 * 2))
            }
            DType::Q4K | DType::Q5K if run < 4 => file[4 + 4 * half + run] & 63,
            DType::Q4K | DType::Q5K => {
                file[8 + run] >> (4 * half) & 15 | file[4 * half + run] >> 6 << 4
            }
            DType::Q6K => file[192 + i],
            DType::IQ4XS => {
                six_bits(file[4 + run / 2] >> (run % 2 * 4), file[2 + run / 4] >> (run % 4 * 2))
            }
            _ => file[half],
        }
    })
}

/// 32 codes, a byte each.
type Quads = [u32; 8];

#[inline]
fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(*bytes[at..].first_chunk().expect("a block is whole"))
}

/// `width` bits of each byte, from bit `from`.
#[inline]
fn field(word: u32, from: usize, width: usize) -> u32 {
    (word >> from) & (((1 << width) - 1) * 0x0101_0101)
}
